"""Finds the file or the cell of a function that was sent to the workers by value."""

from __future__ import annotations

import ast
import contextlib
import linecache
import re
import sys

from dask_vitals.client import calls

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def _files() -> list[str]:
    """The user's own, with the latest cell last."""
    cells = calls.cells().copy()
    modules = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys))
    script = getattr(sys.modules["__main__"].__loader__, "path", None)  # It loses its __file__ as it ends.
    own = [file for file in (*modules, script) if type(file) is str and calls.is_the_users(file)]
    return own + sorted(cells, key=cells.__getitem__)


def _defines(file: str, function: str, line: int) -> bool:
    lines = linecache.getlines(file)
    start = "lambda" if function == "<lambda>" else rf"def\s+{re.escape(function)}\b"
    # Parsing every file that a large program has imported would take seconds.
    if len(lines) >= line and re.search(start, "".join(lines[:line])):
        with contextlib.suppress(SyntaxError, ValueError):
            return any(
                getattr(node, "name", "<lambda>") == function and node.lineno <= line <= (node.end_lineno or 0)
                for node in ast.walk(ast.parse("".join(lines)))
                if isinstance(node, _FUNCTIONS)
            )
    return False


def locate(function: str, line: int, near: str | None) -> str | None:
    """Of several, the one in the file of ``near``. Or else the latest cell, whose definition is the present one."""
    known, beside = list(dict.fromkeys(_files())), f"{(near or '').rpartition(':')[0]}:{line}"
    if any(calls.site_in(file, line) == beside and _defines(file, function, line) for file in known):
        return beside
    files = [file for file in known if _defines(file, function, line)]
    is_clear = len(files) == 1 or (files and function != "<lambda>" and all(file in calls.cells() for file in files))
    return calls.site_in(files[-1], line) if is_clear else None
