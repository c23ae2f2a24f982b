"""A pass-through file system whose calls hang while a control file exists, as a stalled NFS mount does.

Usage: stalling_fs.py BACKING MOUNT CONTROL    Needs fusepy and Debian's libfuse2. No call hangs beyond 300 s.
"""

import os
import sys
import time
from typing import Any

from fuse import FUSE, Operations

BACKING, MOUNT, CONTROL = sys.argv[1:]
STAT_FIELDS = ("st_atime", "st_ctime", "st_gid", "st_mode", "st_mtime", "st_nlink", "st_size", "st_uid")


class Stalling(Operations):
    def __call__(self, operation: str, path: str, *args: Any) -> Any:
        end = time.monotonic() + 300
        while os.path.exists(CONTROL) and time.monotonic() < end:
            time.sleep(0.05)
        return super().__call__(operation, BACKING + path, *args)

    def getattr(self, path: str, fd: int | None = None) -> dict[str, Any]:
        found = os.lstat(path)
        return {name: getattr(found, name) for name in STAT_FIELDS}

    def readdir(self, path: str, fd: int) -> list[str]:
        return [".", "..", *os.listdir(path)]

    def create(self, path: str, mode: int, info: Any = None) -> int:
        return os.open(path, os.O_RDWR | os.O_CREAT, mode)

    def open(self, path: str, flags: int) -> int:
        return os.open(path, flags & os.O_ACCMODE)

    def read(self, path: str, count: int, offset: int, fd: int) -> bytes:
        return os.pread(fd, count, offset)

    def write(self, path: str, data: bytes, offset: int, fd: int) -> int:
        return os.pwrite(fd, data, offset)

    def truncate(self, path: str, length: int, fd: int | None = None) -> None:
        os.truncate(path, length)

    def rename(self, path: str, new: str) -> None:
        os.rename(path, BACKING + new)

    def unlink(self, path: str) -> None:
        os.unlink(path)

    def release(self, path: str, fd: int) -> None:
        os.close(fd)


FUSE(Stalling(), MOUNT, foreground=True, big_writes=True)
