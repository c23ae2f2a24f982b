"""Words for one piece that is far larger than its peers."""

from __future__ import annotations

from dask_vitals.common.text import code, size
from dask_vitals.model import Built, Inputs

_TIMES_LARGER = 4  # Pieces of one table commonly differ by two.


def is_skewed(inputs: Inputs) -> bool:
    return inputs.nbytes >= _TIMES_LARGER * inputs.peer_bytes > 0


def column_of(inputs: Inputs | None, built: Built | None) -> str | None:
    """The key that put those rows into one partition."""
    return code(built.by) if inputs and inputs.are_shuffled and built and built.by else None


def evidence(inputs: Inputs | None, built: Built | None) -> str:
    """Sentences, each after a space. Keys spread evenly, so what a partition has beyond its peers is one key's."""
    if inputs is None:
        return ""
    column = column_of(inputs, built)
    if not is_skewed(inputs):
        return f" Its rows were divided by {column}." if column else ""
    words = f" Its input is {inputs.nbytes / inputs.peer_bytes:,.0f} times the {size(inputs.peer_bytes)} of its peers."
    if column and inputs.pieces > 1:
        share = (inputs.nbytes - inputs.peer_bytes) / (inputs.nbytes + inputs.peer_bytes * (inputs.pieces - 1))
        words += f" The commonest value of {column} has about {share:.0%} of the rows."
    return words


def split_the_key(column: str) -> str:
    return f"Find the commonest value of {column} with `value_counts()`, and drop it first or treat it apart"
