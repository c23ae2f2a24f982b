"""Takes in what a client says of a call. Any client can say anything, so all of it is checked."""

from __future__ import annotations

from typing import Any

from dask_vitals.model import Contents, Library
from dask_vitals.text import shorten

# What Dask itself says of a graph's collections, by the start of their type.
_COLLECTIONS = {
    "Future": Library.FUTURES,
    "dask.array": Library.ARRAY,
    "dask.dataframe": Library.DATAFRAME,
    "dask_expr": Library.DATAFRAME,
    "dask.bag": Library.BAG,
    "dask.delayed": Library.DELAYED,
    "xarray": Library.XARRAY,
}


def library_of(type_name: str) -> str | None:
    return next((library for start, library in _COLLECTIONS.items() if type_name.startswith(start)), None)


def origin_of(said: Any, collections: Any = None) -> Contents:
    library, collection = said if type(said) in (list, tuple) and len(said) == 2 else (None, None)
    if type(library) is not str and collections:
        library = library_of(str(collections[0].get("type")))
    return Contents(
        library=shorten(library, 40) if isinstance(library, str) else None,
        collection=shorten(collection, 60) if type(collection) is str else None,
    )
