"""Shows our own modules what macOS or Windows is documented to do, while Dask and the tests still see Linux.

Put this folder on PYTHONPATH, and set VITALS_TEST_SYSTEM to macos or windows. Child processes follow.
"""

import builtins
import errno
import fcntl
import os
import pathlib
import resource
import time
import types

SYSTEM = os.environ["VITALS_TEST_SYSTEM"]
_import = builtins.__import__


class Seen(types.ModuleType):
    """A module with some names taken away, and others replaced."""

    def __init__(self, name, lacks="", /, **replaced):
        super().__init__(name)
        vars(self).update(replaced, _lacks=lacks.split())

    def __getattr__(self, name):
        if name in self._lacks:
            raise AttributeError(f"{self.__name__}.{name} does not exist on {SYSTEM}")
        return getattr(_import(self.__name__), name)

    def __setattr__(self, name, value):
        setattr(_import(self.__name__), name, value)


def without_kernel_files(function):
    def call(path, *args, **kwargs):
        if str(path).startswith(("/proc/", "/sys/", "/dev/shm")):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(path))
        return function(path, *args, **kwargs)

    return call


def late(name):
    return lambda *args, **kwargs: getattr(os, name)(*args, **kwargs)  # A test may replace it.


def boot_time():
    """It is worked out from the clock, so two processes need not agree."""
    return _import("psutil").boot_time() + os.getpid() % 3


def lseek_of_macos(fd, offset, whence):
    """From inside data, SEEK_DATA goes to the start of the next region."""
    return os.lseek(fd, os.lseek(fd, offset, os.SEEK_HOLE) if whence == os.SEEK_DATA else offset, whence)


def getrusage_of_macos(who):
    used = resource.getrusage(who)
    return resource.struct_rusage((*used[:2], used.ru_maxrss * 1024, *used[3:]))


def fork_of_macos():
    raise RuntimeError("after a fork, the system's libraries crash, and urllib calls them")


def process_of_windows(*args):
    process = _import("psutil").Process(*args)
    memory_info = process.memory_info

    def with_the_peak():
        return types.SimpleNamespace(rss=memory_info().rss, peak_wset=resource.getrusage(0).ru_maxrss * 1024)

    with_the_peak.cache_activate = with_the_peak.cache_deactivate = lambda _: None
    process.memory_info, process.num_fds = with_the_peak, None
    return process


def locking_of_windows(fd, mode, _):
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB if mode else fcntl.LOCK_UN)
    except BlockingIOError:
        raise PermissionError(errno.EACCES, "Permission denied") from None


def not_while_open(function):
    """Windows neither renames nor deletes a file that is open."""

    def call(path, *args, **kwargs):
        is_ours = "vitals" in _import("sys")._getframe(1).f_globals["__name__"]
        if is_ours and str(path) in {os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}:
            raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))
        return function(path, *args, **kwargs)

    return call


_FILES = {name: without_kernel_files(late(name)) for name in ("open", "stat", "listdir", "readlink")}
_NOT_POSIX = "pread pwrite fork register_at_fork getuid geteuid sysconf killpg O_NOFOLLOW O_NONBLOCK O_CLOEXEC"
MODULES = {
    "macos": [
        Seen("sys", platform="darwin"),
        Seen("os", "sched_getaffinity", lseek=lseek_of_macos, fork=fork_of_macos, **_FILES),
        Seen("time", "pthread_getcpuclockid"),
        Seen("psutil", LINUX=False, MACOS=True, boot_time=boot_time),
        Seen("resource", "RUSAGE_THREAD", getrusage=getrusage_of_macos),
        Seen("socket", gethostname=lambda: f"network-{time.monotonic_ns()}.local"),
    ],
    "windows": [
        Seen("sys", platform="win32"),
        Seen("os", f"{_NOT_POSIX} sched_getaffinity SEEK_DATA SEEK_HOLE", name="nt", **_FILES),
        Seen("time", "pthread_getcpuclockid clock_gettime"),
        Seen("psutil", LINUX=False, POSIX=False, WINDOWS=True, boot_time=boot_time, Process=process_of_windows),
        Seen("signal", "SIGKILL SIGHUP"),
        Seen("faulthandler", "register unregister"),
        Seen("subprocess", CREATE_NO_WINDOW=0, CREATE_NEW_PROCESS_GROUP=0),
        Seen("msvcrt", locking=locking_of_windows, LK_NBLCK=2, LK_UNLCK=0),
    ],
}[SYSTEM]
_SEEN = {module.__name__: module for module in MODULES}
_ABSENT = ("fcntl", "resource", "pwd", "grp") if SYSTEM == "windows" else ()


def import_as_there(name, globals=None, locals=None, fromlist=(), level=0):
    if not level and "vitals" in str((globals or {}).get("__name__")):
        if name in _ABSENT:
            raise ModuleNotFoundError(f"No module named {name!r}")
        if name in _SEEN:
            return _SEEN[name]
    return _import(name, globals, locals, fromlist, level)


builtins.__import__ = import_as_there
pathlib.Path.open = without_kernel_files(pathlib.Path.open)
if SYSTEM == "windows":
    pathlib.Path.replace, pathlib.Path.unlink = map(not_while_open, (pathlib.Path.replace, pathlib.Path.unlink))
