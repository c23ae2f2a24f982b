"""Advice in the terms of the library that was used, with numbers where the evidence gives them."""

from __future__ import annotations

import math

from dask_vitals.common.text import size
from dask_vitals.model import CUTTERS, Contents, Library, MiB, Role

GENERAL_DATA = (
    "Load the data on the workers, with `dd.read_parquet`, `da.from_zarr` or a task that reads it, "
    "instead of passing it in from the client."
)
UNPICKLABLE = "A function or an argument cannot be pickled. Open connections, locks and files inside the task instead."
MAIN_GUARD = 'Put the script\'s work under `if __name__ == "__main__":`, since each new process imports it.'
_SCATTER_ONCE = "or send it once with `client.scatter(obj, direct=True)` and pass that future"
_INPUTS: dict[str | None, str] = {
    Library.XARRAY: (
        "Open the data with `xr.open_zarr` or `xr.open_dataset(..., "
        "chunks=...)` instead of calling `.chunk()` on loaded data."
    ),
    Library.ARRAY: (
        "Read the array on the workers, with `da.from_zarr` or `da.from_delayed`, "
        "instead of `da.from_array` on loaded data."
    ),
    Library.DATAFRAME: (
        "Read the table on the workers, with `dd.read_parquet` or `dd.from_map`, instead of `dd.from_pandas`."
    ),
    Library.BAG: "Give `db.from_sequence` paths rather than data and load them in a `map`, or use `db.read_text`.",
}
_RESULTS: dict[str | None, str] = {
    Library.XARRAY: "Select or reduce before `.compute()`, `.load()` or `.values`, or write it with `.to_zarr()`.",
    Library.ARRAY: "Reduce before `.compute()`, or write it with `.to_zarr()`. `.persist()` keeps it on the workers.",
    Library.DATAFRAME: (
        "Reduce before `.compute()`, or write it with `.to_parquet()`. `.persist()` keeps it on the workers."
    ),
    Library.BAG: "Reduce before `.compute()`, with `.fold()` or `.take()`, or write it with `.to_textfiles()`.",
    Library.LSDB: "Select rows and columns before `.compute()`, or write it with `.write_catalog()`.",
    Library.JOBLIB: "Return less from each job, or have the jobs write to storage.",
}
_FEWER_TASKS: dict[str | None, str] = {
    Library.XARRAY: "Make each chunk {0} times as large, with `chunks=` where you open the data.",
    Library.ARRAY: "Make each chunk {0} times as large, with `chunks=` where you create the array.",
    Library.DATAFRAME: "Use {0} times fewer partitions, with `.repartition(npartitions=...)` right after you read it.",
    Library.LSDB: "An LSDB catalog keeps its partitions. Open only the region that you need, with `search_filter=`.",
    Library.BAG: "Use {0} times fewer partitions, with `npartitions=` or `partition_size=` where you create the bag.",
    Library.DELAYED: "Give each delayed call {0} times as much to do, by passing it a batch of items.",
    Library.FUTURES: (
        "Give each task {0} times as much to do, by mapping a function that takes a batch over "
        "`toolz.partition_all({0}, items)`."
    ),
    Library.JOBLIB: "Raise `batch_size` {0} times, in `Parallel(...)`.",
}
_FEWER_AT_THE_SOURCE = {
    "read_parquet": "Read {0} times as much into each partition: write larger files, or pass `aggregate_files=True`.",
    "read_csv": "Use a `blocksize=` {0} times as large, or fewer and larger files.",
    "from_pandas": "Pass an `npartitions=` {0} times smaller.",
    "from_map": "Map over batches of {0} inputs, and join each batch inside the function.",
}
_BY_TYPE = {"pandas.DataFrame": Library.DATAFRAME, "pandas.Series": Library.DATAFRAME, "numpy.ndarray": Library.ARRAY}


def for_data(contents: Contents | None) -> str:
    if contents is None or not contents.things:
        return _INPUTS.get(contents.library if contents else None, GENERAL_DATA)
    thing = contents.things[0]
    if contents.library == Library.JOBLIB:
        return 'Let each job load the data, or list it in `parallel_config(backend="dask", scatter=[...])`.'
    if thing.role == Role.CLOSURE:
        return f"Load it inside the function instead of closing over it, {_SCATTER_ONCE} as an argument."
    if thing.role == Role.ARGUMENT:
        return f"Pass a path and load it inside the task, {_SCATTER_ONCE}."
    # xarray names its tasks after itself, also for a client that is not watched.
    library = Library.XARRAY if "xarray" in (thing.task or "") else contents.library
    return _INPUTS.get(library) or _INPUTS.get(_BY_TYPE.get(thing.type or ""), GENERAL_DATA)


def for_result(contents: Contents | None, general: str) -> str:
    if contents is None or contents.library not in _RESULTS:
        return general
    return (
        f"{_RESULTS[contents.library]} If you need it all, use `Client(direct_to_workers=True)`, "
        "which falls back to the scheduler if it cannot reach the workers."
    )


def for_scatter(contents: Contents | None, general: str) -> str:
    if contents is not None and contents.library == Library.JOBLIB:
        return (
            "joblib scatters large arguments by itself. Connect with `Client(direct_to_workers=True)`, "
            "or let each job load the data."
        )
    return general


def times_fewer(have: float, want: float) -> int:
    """The ratio, rounded up to 2, 5, 10, 20 and so on."""
    ratio = max(2.0, have / max(want, 1))
    decade = 10 ** math.floor(math.log10(ratio))
    return int(next(step * decade for step in (1, 2, 5, 10) if step * decade >= ratio))


def for_tasks(contents: Contents | None, factor: int) -> str:
    """Each reader has options of its own."""
    general = "Use chunks or partitions {0} times as large, so that there are fewer tasks."
    contents = contents or Contents()
    if (cut := contents.cut) and cut.call in CUTTERS:
        return f"Remove that call, or let it make pieces at least {factor:,} times as large."
    at_the_source = _FEWER_AT_THE_SOURCE.get(cut.call) if cut else None
    return (at_the_source or _FEWER_TASKS.get(contents.library, general)).format(factor)


def round_up(nbytes: float) -> int:
    """To a size that can be typed as it reads."""
    step = 100 * MiB if nbytes <= 1000 * MiB else 512 * MiB
    return math.ceil(nbytes / step) * step


def rounded_up(nbytes: float) -> str:
    return size(round_up(nbytes))
