"""Puts a user's objects and operations into words."""

from __future__ import annotations

from dask_vitals.common.text import code, printable, size
from dask_vitals.model import Contents, Library, ObjectSummary, Role
from dask_vitals.reader.diagnosis import phrases

_KNOWN = {"numpy.ndarray": "NumPy array", "pandas.DataFrame": "pandas DataFrame", "pandas.Series": "pandas Series"}


def _noun(thing: ObjectSummary) -> str:
    noun = _KNOWN.get(thing.type or "") or (f"{code(thing.type)} object" if thing.type else "object")
    return f"{printable(thing.dtype, 20)} {noun}" if thing.dtype else noun


def _one(noun: str) -> str:
    return f"{'an' if noun.startswith(('int', 'o')) else 'a'} {noun}"


def _shape(thing: ObjectSummary) -> str:
    if not thing.shape:
        return ""
    if thing.type in _KNOWN or thing.dtype:
        return str(tuple(thing.shape[:8]))
    return f"{thing.shape[0]:,} items"


def describe(thing: ObjectSummary) -> str:
    noun, shape, pieces = _noun(thing), _shape(thing), thing.count or 1
    amount = f" of {size(thing.bytes)}" if thing.bytes else ""
    if pieces == 1:
        extent = f", with shape {shape}" if shape.startswith("(") else f", with {shape}" if shape else ""
        text = f"{_one(noun)}{amount}{extent}"
    elif thing.role == Role.INPUT and thing.type in _KNOWN:
        parts = "chunks" if thing.dtype else "partitions"
        text = f"{_one(noun)}{amount}, as {pieces:,} {parts} of {shape}"
    else:
        text = f"{pieces:,} {noun}s{f'{amount} in all' if amount else ''}{f', each up to {shape}' if shape else ''}"
    return text + (f", under the name {code(thing.name)}" if thing.name else "")


def _placed(thing: ObjectSummary) -> str:
    task = code(thing.task) if thing.task else "a task"
    where = {
        Role.ARGUMENT: f", passed as an argument to {task}",
        Role.CLOSURE: f", which the function of {task} closes over",
    }
    return describe(thing) + next((text for role, text in where.items() if role == thing.role), "")


def in_a_graph(contents: Contents | None) -> str:
    """Sentences, each after a space."""
    if not contents or not contents.things:
        return ""
    first, *rest = contents.things
    name = f" {code(contents.collection)}," if contents.collection and first.role == Role.INPUT else ""
    opening = " Its input is" if first.role == Role.INPUT else " It holds"
    made = f" It was put in by {phrases.operation(contents.made)}." if contents.made else ""
    return f"{opening}{name} {_placed(first)}.{made}" + "".join(
        f" It also holds {_placed(thing)}." for thing in rest[:1]
    )


def in_a_transfer(contents: Contents | None) -> str:
    if not contents or not contents.things or not (contents.things[0].type or contents.things[0].name):
        return ""
    name = f" {code(contents.collection)}:" if contents.collection else ""
    made = f" Its size comes from {phrases.operation(contents.made)}." if contents.made else ""
    return f" It is{name} {describe(contents.things[0])}.{made}"


def operations(contents: Contents | None, tasks: int | None) -> str:
    if contents and contents.cut:
        return f" Most tasks come from {phrases.operation(contents.cut)}."
    if contents is None or not tasks:
        return ""
    shares = [(name, total / tasks) for name, total in contents.operations.items()]
    named = [f"{code(name)} ({min(1.0, share):.0%})" for name, share in shares if share >= 0.1]
    return f" Most tasks come from {', '.join(named)}." if named else ""


def through(contents: Contents | None) -> str:
    """For a library other than Dask's own collections."""
    own = contents is None or contents.library in (None, Library.FUTURES) or str(contents.library).startswith("dask.")
    return "" if own or contents is None else f" It came through {printable(str(contents.library), 40)}."
