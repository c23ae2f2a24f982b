"""Takes in what a client says of a call. Any client can say anything, so all of it is checked."""

from __future__ import annotations

from typing import Any

from dask_vitals.common.text import shorten
from dask_vitals.model import Contents, Library

# Dask itself says only the class's name of a graph's collections.
_CLASSES = {
    "Future": Library.FUTURES,
    "Array": Library.ARRAY,
    "DataFrame": Library.DATAFRAME,
    "Series": Library.DATAFRAME,
    "Bag": Library.BAG,
    "Item": Library.BAG,
    "Delayed": Library.DELAYED,
    "DataArray": Library.XARRAY,
    "Dataset": Library.XARRAY,
}
_MODULES = {
    "dask.array": Library.ARRAY,
    "dask.dataframe": Library.DATAFRAME,
    "dask_expr": Library.DATAFRAME,
    "dask.bag": Library.BAG,
    "dask.delayed": Library.DELAYED,
    "xarray": Library.XARRAY,
}


def library_of(module: str) -> str | None:
    return next((library for start, library in _MODULES.items() if module.startswith(start)), None)


def origin_of(said: Any, collections: Any = None) -> Contents:
    library, collection = said if type(said) in (list, tuple) and len(said) == 2 else (None, None)
    if type(library) is not str and collections:
        library = _CLASSES.get(str(collections[0].get("type")))
    return Contents(
        library=shorten(library, 40) if isinstance(library, str) else None,
        collection=shorten(collection, 60) if type(collection) is str else None,
    )
