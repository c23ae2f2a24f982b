"""The object, the line and the library, as a user's own programs meet them."""

import json
import textwrap

import pytest

from tests.harness.cluster import Cluster, cli
from tests.harness.waiting import wait_for

PRELUDE = """\
import sys, warnings, numpy as np, dask.array as da, dask_vitals
from distributed import Client, wait
warnings.filterwarnings("ignore", "Sending large graph")
client = Client(sys.argv[1], name={name!r})
{watch}
data = np.random.default_rng(0).random((100, 250, 200))
"""
FIRST_LINE = PRELUDE.count("\n") + 1
SETTINGS = {"spike_threshold": "24MiB", "spawn_exporter": "false"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("objects"), **SETTINGS)
    yield cluster.start(workers=2)  # With one thread in all, joblib would run its jobs itself.
    cluster.close()


def spike_of(cluster, name, source, watched=True):
    cluster.run_script(PRELUDE.format(name=name, watch="dask_vitals.watch(client)" * watched) + textwrap.dedent(source))
    return cluster.wait_for_spike_of(name)


CASES = {
    "from_array": (
        "da.from_array(data, chunks=(10, 250, 200)).sum().compute()",
        {"type": "numpy.ndarray", "dtype": "float64", "count": 10, "shape": (10, 250, 200), "role": "input"},
        ["a float64 NumPy array of 38 MiB, as 10 chunks of (10, 250, 200)", "`da.from_zarr`"],
    ),
    "xarray": (
        "import xarray as xr; xr.DataArray(data, name='precip').chunk(dim_0=10).mean('dim_0').compute()",
        {"type": "numpy.ndarray", "count": 10, "role": "input"},
        ["`precip`", "`xr.open_zarr`"],
    ),
    "from_pandas": (
        "import pandas as pd, dask.dataframe as dd; dd.from_pandas(pd.DataFrame(data.reshape(-1, 5)), "
        "4).sum().compute()",
        {"type": "pandas.DataFrame", "count": 4, "shape": (250_000, 5), "role": "input"},
        ["as 4 partitions", "`dd.read_parquet`"],
    ),
    "closure": (
        "client.gather(client.map((lambda table: lambda i: table[i].sum())(data), range(3), key='lookup'))",
        {"type": "numpy.ndarray", "count": 1, "shape": (100, 250, 200), "role": "closure", "task": "lookup"},
        ["which the function of `lookup` closes over", "instead of closing over it"],
    ),
    "map_keyword": (
        # Dask 2026.11 fails such a graph once it has built it, so this only waits.
        "wait(client.map(lambda i, weights: i, range(3), weights=data))",
        {"type": "numpy.ndarray", "count": 1, "role": "argument", "name": "weights"},
        ["under the name `weights`, passed as an argument", "client.scatter"],
    ),
    "map_partitions_argument": (
        "import pandas as pd, dask.dataframe as dd; "
        "dd.from_dict({'a': range(8)}, 2).map_partitions(lambda part, table: part, data, meta={'a': int}).compute()",
        {"type": "numpy.ndarray", "count": 1, "role": "argument"},
        ["passed as an argument to"],
    ),
    "bytes": (
        "client.submit(len, data.tobytes()).result()",
        {"type": "bytes", "count": 1, "role": "argument", "task": "len"},
        ["a `bytes` object of 38 MiB, passed as an argument to `len`"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_object_in_a_graph_is_named(cluster, name):
    source, facts, words = CASES[name]
    spike = spike_of(cluster, name, source)
    assert (spike.cause, spike.site) == ("graph_data", f"program.py:{FIRST_LINE}")
    assert {fact: getattr(spike.objects[0], fact) for fact in facts} == facts
    assert spike.objects[0].bytes == pytest.approx(40e6, rel=0.05)
    assert [word for word in words if word not in f"{spike.evidence} {spike.advice}"] == []


@pytest.mark.core
def test_an_unwatched_client_gets_the_object_but_no_line(cluster):
    spike = spike_of(cluster, "unwatched", CASES["from_array"][0], watched=False)
    assert (spike.objects[0].count, spike.objects[0].dtype, spike.site) == (10, "float64", None)
    told = [
        i for i in json.loads(cli("explain", cluster.directory, "--json").stdout)["incidents"] if i["id"] == spike.id
    ]
    assert told[0]["objects"][0]["shape"] == [10, 250, 200]


def test_a_hostile_object_is_named_without_being_run(cluster):
    spike = spike_of(
        cluster, "hostile", "from tests.mischief import Hostile; client.submit(id, Hostile(data), pure=False).result()"
    )
    assert (spike.objects[0].type, spike.objects[0].bytes) == ("tests.Hostile", pytest.approx(40e6, rel=0.05))
    assert cluster.complaints() == []


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("scatterer", "wait(client.scatter(data, direct=False))", "a float64 NumPy array"),
        ("publisher", "client.publish_dataset(grid=data.tobytes())", "under the name `grid`"),
        (
            "fetcher",
            "import xarray as xr; xr.DataArray(da.random.random(8_000_000), name='precip').compute()",
            "`precip`",
        ),
    ],
)
def test_a_transfer_gives_what_can_be_known(cluster, name, source, words):
    assert words in spike_of(cluster, name, source).evidence


def test_joblib_gives_the_users_line(cluster):
    source = """\
        import joblib
        with joblib.parallel_config(backend="dask"):
            joblib.Parallel(n_jobs=2)(joblib.delayed(np.take)(data, i) for i in range(4))
    """
    spike = spike_of(cluster, "fit", source)
    assert spike.site == f"program.py:{FIRST_LINE + 2}"
    assert "It came through joblib" in spike.evidence


def test_a_jupyter_kernel_gives_the_cell_and_shows_the_warning(make_cluster):
    from jupyter_client.manager import start_new_kernel  # The core tests run without Jupyter.

    cluster = make_cluster(**SETTINGS, send_threshold="24MiB").start(workers=1)
    kernel, session = start_new_kernel(
        env=cluster.env | {"JPY_SESSION_NAME": "/home/me/rain.ipynb"}, startup_timeout=120
    )
    printed = []

    def run(cell):
        reply = session.execute_interactive(cell, timeout=120, output_hook=lambda m: printed.append(str(m["content"])))
        assert reply["content"]["status"] == "ok", printed

    try:
        run(f"import os, dask_vitals, distributed\nclient = distributed.Client({cluster.address!r})")
        run("dask_vitals.watch(client)")
        run("data = os.urandom(40_000_000)\nclient.submit(len, data).result()")
        (spike,) = cluster.wait_for_incidents("memory_spike")
        wait_for(lambda: run("pass") or "VitalsWarning" in "".join(printed))
    finally:
        session.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert spike.site == "In[3]:2"
    assert spike.evidence.startswith("`rain.ipynb` (")


SPIKE_TWICE = """
import os, sys, warnings, dask_vitals
from distributed import Client
from tests.harness.cluster import catch_up
warnings.simplefilter({filter!r}, dask_vitals.VitalsWarning)
with Client(sys.argv[1], name={name!r}) as client:
    dask_vitals.watch(client)
    for _ in range(2):
        client.submit(len, os.urandom(40_000_000)).result()
        catch_up(os.environ["DASK_VITALS__DIRECTORY"], 2)
print("finished")
"""


@pytest.mark.parametrize(("warn", "filter", "shown"), [("true", "error", 1), ("false", "always", 0)])
def test_one_warning_that_never_raises(make_cluster, warn, filter, shown):
    cluster = make_cluster(**SETTINGS, send_threshold="24MiB", warn=warn).start(workers=1)
    printed = cluster.run_script(SPIKE_TWICE.format(filter=filter, name="keyboard"))
    spike = cluster.wait_for_incidents("memory_spike")[0]
    assert (printed.count("VitalsWarning"), printed.count(spike.advice), "finished" in printed) == (shown, shown, True)
