"""A process seen from inside, cheaply, and from outside, when it cannot speak."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from dask_vitals.model import Run
from dask_vitals.worker.process import highest

if sys.platform != "win32":
    import resource

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_BOOTED = "booted-"
_BOOT_TIME_DRIFT = 30  # Seconds. It is worked out from the clock, which is corrected now and then.
_LAUNCHER = "import subprocess, sys; subprocess.Popen(sys.argv[1:])"


def resident_limit() -> int | None:
    """The hard RLIMIT_RSS. The kernel ignores it, but SLURM sets it to the job's memory and enforces that itself."""
    if sys.platform == "win32":
        return None
    limit = resource.getrlimit(resource.RLIMIT_RSS)[1]
    return limit if limit > 0 else None


@cache
def boot_id() -> str:
    """The same for all processes on one kernel, containers included."""
    try:
        return _BOOT_ID.read_text().strip()
    except OSError:  # A laptop's name changes with its network.
        return f"{_BOOTED}{boot_time():.0f}"


def is_this_boot(recorded: str) -> bool:
    if not (own := boot_id()).startswith(_BOOTED):
        return recorded == own
    if (time_of_boot := recorded.removeprefix(_BOOTED)).isdecimal():
        return abs(int(time_of_boot) - int(own.removeprefix(_BOOTED))) <= _BOOT_TIME_DRIFT
    return recorded == socket.gethostname()  # Earlier releases recorded that.


def is_in_sight(run: Run) -> bool:
    """Whether its process ids mean the same here."""
    return is_this_boot(run.boot_id) and run.pid_namespace == pid_namespace()


def boot_time() -> float:
    return float(psutil.boot_time())


@cache
def pid_namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def is_free_threaded() -> bool:
    return bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def start_detached(command: Sequence[str], env: Mapping[str, str], log: int) -> subprocess.Popen[bytes]:
    """Outside our process tree, so that killing the tree spares it. What is returned is a launcher, which ends at once.

    A fork would do without one, but on macOS the system's libraries crash after it.
    """
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen(
        [sys.executable, "-S", "-c", _LAUNCHER, *command],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        cwd=sys.prefix,  # It goes on sys.path, so it must not be a folder that holds others' files.
        env=env,
        start_new_session=True,
        creationflags=flags,
    )


class OwnProcess:
    def __init__(self) -> None:
        self._process = psutil.Process()
        try:
            self._statm: int | None = os.open("/proc/self/statm", os.O_RDONLY)
            self._page = os.sysconf("SC_PAGE_SIZE")
        except OSError:
            self._statm = None

    def rss(self) -> int:
        if self._statm is None:
            return int(self._process.memory_info().rss)
        return int(os.pread(self._statm, 128, 0).split(None, 2)[1]) * self._page

    def usage(self) -> tuple[int, int]:
        """The highest RSS so far, and the number of page faults that went to disk."""
        return highest(), 0 if sys.platform == "win32" else resource.getrusage(resource.RUSAGE_SELF).ru_majflt

    def switches(self) -> int:
        """How often its threads have gone to sleep. One that waits for the GIL does so every 5 ms."""
        return 0 if sys.platform == "win32" else resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw

    def descriptors(self) -> tuple[int, int] | None:
        """Open file descriptors and their limit."""
        if sys.platform == "win32":
            return None
        # Linux 6.2 and later give the count as the folder's size, without a listing.
        counted = os.stat("/proc/self/fd").st_size if self._statm is not None else 0
        return counted or self._process.num_fds(), resource.getrlimit(resource.RLIMIT_NOFILE)[0]

    def close(self) -> None:
        fd, self._statm = self._statm, None
        if fd is not None:
            os.close(fd)


def thread_clock(ident: int) -> int | None:
    """A clock that reads another thread's CPU time."""
    return time.pthread_getcpuclockid(ident) if hasattr(time, "pthread_getcpuclockid") else None


def thread_seconds(clock: int | None) -> float | None:
    try:
        return None if clock is None else time.clock_gettime(clock)
    except OSError:  # The thread has ended, as a local cluster's loop does before its last tick.
        return None


def run_queue_seconds(native_id: int) -> float:
    """How long a thread of this process has waited for a CPU."""
    try:
        return int(Path(f"/proc/self/task/{native_id}/schedstat").read_text().split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return 0.0


@dataclass(frozen=True)
class ProcessStats:
    rss: int
    cpu_seconds: float
    stopped: bool
    only_muted: bool = False  # The event loop is not what keeps the probe from writing.
    loop_waits_for_gil: bool = False


class OtherProcess:
    """A run's process, if it is in our own PID namespace."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._process: psutil.Process | None = None
        if run.pid > 0 and is_in_sight(run):
            try:
                process = psutil.Process(run.pid)
                # A process that began after the run did has merely inherited its pid.
                self._process = process if process.create_time() <= run.started + 2 else None
            except (psutil.Error, OverflowError):
                pass

    def glance(self) -> ProcessStats | None:
        if self._process is None:
            return None
        try:
            with self._process.oneshot():
                times, state = self._process.cpu_times(), self._process.status()
                rss = self._process.memory_info().rss
        except psutil.Error:
            self._process = None
            return None
        if state == psutil.STATUS_ZOMBIE:
            return None
        stopped = state in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        loop, writer = self._sleeps_in(self._run.loop_thread), self._sleeps_in(self._run.writer_thread)
        # A frozen loop never waits for events, and leaves the writing thread waiting for a lock, not a disk.
        muted = "poll" in loop or (writer not in ("", "0", loop) and "futex" not in writer)
        return ProcessStats(rss, times.user + times.system, stopped, muted and not stopped, "futex" in loop)

    def _sleeps_in(self, thread: int) -> str:
        """The kernel function, on Linux."""
        try:
            return Path(f"/proc/{self._run.pid}/task/{thread}/wchan").read_text()
        except OSError:
            return ""
