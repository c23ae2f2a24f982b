"""File operations that differ between platforms."""

from __future__ import annotations

import errno
import os
import stat
import sys
import tempfile
from pathlib import Path

# Without NONBLOCK, opening a named pipe would hang.
_FLAGS = getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


def open_file(path: Path, flags: int = os.O_RDONLY) -> int:
    """Open a regular file, private if it is created, and never through a link when writing."""
    no_link = getattr(os, "O_NOFOLLOW", 0) if flags != os.O_RDONLY else 0
    fd = os.open(path, flags | _FLAGS | no_link, 0o600)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(0, "Not a regular file", str(path))
    return fd


if sys.platform == "win32":
    import msvcrt

    _BEYOND_THE_DATA = 2**30

    def write_at(fd: int, data: bytes, offset: int) -> int:
        # Not atomic. A misplaced cell fails its position check and is skipped.
        os.lseek(fd, offset, os.SEEK_SET)
        return os.write(fd, data)

    def read_at(fd: int, length: int, offset: int) -> bytes:
        os.lseek(fd, offset, os.SEEK_SET)
        return os.read(fd, length)

    def try_lock(fd: int, shared: bool = False) -> bool:
        os.lseek(fd, _BEYOND_THE_DATA, os.SEEK_SET)
        try:
            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        except OSError:
            return False
        return True

    def unlock(fd: int) -> None:
        os.lseek(fd, _BEYOND_THE_DATA, os.SEEK_SET)
        msvcrt.locking(fd, msvcrt.LK_UNLCK, 1)

    def move_locked(fd: int, source: Path, target: Path) -> int:
        """Return the file's descriptor, which is a new one, since an open file cannot be renamed."""
        os.close(fd)
        fd = open_file(source.replace(target), os.O_RDWR)
        try_lock(fd)
        return fd

    def others_can_write(facts: os.stat_result) -> bool:
        return False  # The mode says nothing about that here.

else:
    import fcntl
    import grp
    import pwd

    write_at, read_at = os.pwrite, os.pread

    def try_lock(fd: int, shared: bool = False) -> bool:
        """False if someone else holds the lock; OSError if the file system has no locks."""
        try:
            fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(fd: int) -> None:
        fcntl.flock(fd, fcntl.LOCK_UN)

    def move_locked(fd: int, source: Path, target: Path) -> int:
        source.replace(target)
        return fd

    def others_can_write(facts: os.stat_result) -> bool:
        if not facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return False
        # Under umask 002 a folder is open to its owner's private group, which holds no one else.
        try:
            group, owner = grp.getgrgid(facts.st_gid), pwd.getpwuid(facts.st_uid).pw_name
        except KeyError:
            return True
        return bool(facts.st_mode & stat.S_IWOTH) or {group.gr_name, *group.gr_mem} != {owner}


def next_data(fd: int, offset: int) -> int | None:
    """Where the hole at ``offset`` ends, if there is one and the system can say; None if only holes follow."""
    try:
        # From inside data, macOS would go on to the next region.
        is_in_a_hole = hasattr(os, "SEEK_HOLE") and os.lseek(fd, offset, os.SEEK_HOLE) == offset
        return os.lseek(fd, offset, os.SEEK_DATA) if is_in_a_hole else offset
    except OSError as error:
        return None if error.errno == errno.ENXIO else offset


def is_locked(fd: int, shared: bool = True) -> bool | None:
    """Whether a lock of this kind would be refused; None where locks do not work."""
    try:
        if not try_lock(fd, shared):
            return True
        unlock(fd)
    except OSError:
        return None
    return False


def write_private(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, whole."""
    descriptor, scratch = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(scratch, path)
    except OSError:
        os.unlink(scratch)
        raise
