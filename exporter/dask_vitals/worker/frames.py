"""Finds the user's own lines in a task's stack, and the library call below them."""

from __future__ import annotations

import dis
import re
import traceback
from collections.abc import Container, Iterable
from types import FrameType
from typing import Any

from .owners import PYTHON, USER, is_a_library, owner_of_file
from .uncollected import read_stacks

Frame = tuple[str, int, str]  # file, line, function
DYNAMIC = "<dynamic-code>"  # What cloudpickle calls the file of a function that was sent by value.

_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_DUMPED_THREAD = re.compile(r"^(?:Stack|(?:Current t|T)hread (0x[0-9a-f]+)).*\n((?:  .*\n)*)", re.MULTILINE)
_DUMPED_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_TRACEBACK_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)', re.MULTILINE)
_DUMPED_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")


def summarise(innermost_first: Iterable[Frame]) -> dict[str, Any]:
    """``own`` has several frames, since one that was sent by value may yet prove to be a library's."""
    own: list[Frame] = []
    call, unpacks = None, False
    for file, line, function in innermost_first:
        if (owner := owner_of_file(file)) == USER:
            if own and own[-1][2] in _COMPREHENSIONS and own[-1][0] == file:
                line = own.pop()[1]
            own.append((file.encode(errors="replace").decode(), line, function))
        elif not is_a_library(owner):
            unpacks |= function in ("shuffle_unpack", "rechunk_unpack")
        elif not own and function[:1].isalpha() and "wrap" not in function:
            call = f"{owner}.{function}"
        elif not own and function.startswith("__") and function != "__call__":
            call = owner  # An operator or a constructor, below which the names are the library's own business.
    return {"own": own[:3], "call": call, "unpacks": unpacks}


def of_threads(threads: Container[int]) -> dict[int, dict[str, Any]]:
    return {thread: summarise(reversed(stack)) for thread, stack in read_stacks(read, threads).items()}


def read(frame: FrameType) -> Frame:
    file = frame.f_code.co_filename
    # A function that was sent by value loses its file's name, but its globals keep that of a script or module.
    if file == DYNAMIC and type(known := frame.f_globals.get("__file__")) is str:
        file = known
    return file, _line(frame), frame.f_code.co_name


def _line(frame: FrameType) -> int:
    """Python often changes threads where a loop jumps back, and gives that jump the line of the loop's head."""
    code, at, line = frame.f_code, frame.f_lasti, frame.f_lineno or 0
    if not re.search("JUMP_(BACKWARD|ABSOLUTE)", dis.opname[code.co_code[at]]):
        return line
    before = [number for start, _, number in code.co_lines() if start < at and number and number != line]
    return max(line, before[-1]) if before else line


def in_dump(text: str) -> list[dict[str, Any]]:
    """The threads that were running a task, from what ``faulthandler`` wrote. One that crashed has no id there."""
    found = {}
    for match in _DUMPED_THREAD.finditer(text):
        lines = _DUMPED_ESCAPE.sub(lambda escape: chr(int("".join(filter(None, escape.groups())), 16)), match[2])
        frames = [(file, int(line), function) for file, line, function in _DUMPED_FRAME.findall(lines)]
        # It stops after 100 frames.
        if len(frames) >= 100 or any(function == "_run_task" for _, _, function in frames):
            thread = int(match[1], 16) if match[1] else None
            found[thread] = {"thread": thread, "faulted": thread is None, "place": summarise(frames)}
    return list(found.values())


def in_traceback(text: str) -> dict[str, Any]:
    found = _TRACEBACK_FRAME.findall(text)
    return of_an_error([(file, int(line), function) for file, line, function in reversed(found)])


def in_error(error: BaseException) -> list[Frame]:
    """The innermost first."""
    stack = [(read(frame), line or 0) for frame, line in traceback.walk_tb(error.__traceback__)]
    return [(file, line, function) for (file, _, function), line in reversed(stack)]


def of_an_error(innermost_first: list[Frame]) -> dict[str, Any]:
    owners = (owner for file, _, _ in innermost_first if (owner := owner_of_file(file)) != PYTHON)
    return summarise(innermost_first) | {"innermost": next(owners, None)}
