"""What the operating system says about this process."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import re
import sys
import threading

import psutil

if sys.platform != "win32":
    import resource

# Its calls keep the GIL, which would otherwise take a turn of every busy thread to get back.
_LIBC = ctypes.PyDLL(None) if sys.platform == "linux" else None
_ARROW_ARENA = 2**30
_NEARLY = 64 * 2**20
_HIGH_WATER_MARK = re.compile(r"VmHWM:\s+(\d+)")


def read_kernel_file(path: str) -> str:
    """Only for files that never wait for a disk. It is empty if there is none."""
    if _LIBC is None or (descriptor := _LIBC.open(os.fsencode(path), os.O_RDONLY | os.O_CLOEXEC)) < 0:
        return ""
    text = (ctypes.c_char * 2048)()
    _LIBC.read(descriptor, text, ctypes.c_size_t(2047))
    _LIBC.close(descriptor)
    return os.fsdecode(text.value)


class Process:
    def __init__(self) -> None:
        self._statm = os.open("/proc/self/statm", os.O_RDONLY) if psutil.LINUX else None
        self._data = self._arrow = 0

    def read(self) -> tuple[int, int]:
        """Resident memory, and what has been allocated since the last call, whether or not it has been touched."""
        if self._statm is None:
            return psutil.Process().memory_info().rss, 0
        pages = os.pread(self._statm, 128, 0).split()
        data, arrow = int(pages[5]) * mmap.PAGESIZE, getattr(sys.modules.get("pyarrow"), "total_allocated_bytes", int)()
        allocated, by_arrow, self._data, self._arrow = data - self._data, arrow - self._arrow, data, arrow
        # Arrow's allocator reserves whole gibibytes, however little it is asked for.
        if allocated >= 0 and (by_arrow or ("pyarrow" in sys.modules and allocated % _ARROW_ARENA < _NEARLY)):
            allocated = max(allocated % _ARROW_ARENA, by_arrow)
        return int(pages[1]) * mmap.PAGESIZE, allocated

    def close(self) -> None:
        if self._statm is not None:
            os.close(self._statm)


def highest() -> int:
    """The most resident memory since the start or ``reset_highest``. The kernel keeps it, so no peak is too brief."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    # On Linux, ru_maxrss starts at the peak of the program that started this one, such as a notebook.
    if mark := _HIGH_WATER_MARK.search(read_kernel_file("/proc/self/status")):
        return int(mark[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)


def reset_highest() -> None:
    """Only Linux can. It lowers ``ru_maxrss`` too, which others may read, so do it only where it is needed."""
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as control:
        control.write(b"5")


def touched_bytes() -> int:
    """The fresh memory that the process has ever filled, at least: a huge page counts as a small one."""
    return 0 if sys.platform == "win32" else resource.getrusage(resource.RUSAGE_SELF).ru_minflt * mmap.PAGESIZE


def page_faults(thread: int) -> int | None:
    if psutil.LINUX and thread == threading.get_ident():
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    native = next((known.native_id for known in threading.enumerate() if known.ident == thread), None)
    fields = read_kernel_file(f"/proc/self/task/{native}/stat").rpartition(")")[2].split()
    return int(fields[7]) if fields else None
