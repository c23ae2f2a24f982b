"""Starts Python programs as forks of a process that has imported Dask already, which is most of what starting costs."""

import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache

# A scheduler must pay for its own imports of pandas and dask.array, since those look like spikes and stalls.
DASK = ("dask.cli", "distributed.cli.dask_scheduler", "distributed.cli.dask_worker", "dask_vitals.scheduler.lifecycle")
COLLECTIONS = ("dask.cli", "distributed.cli.dask_worker", "dask.array", "pandas", "pytest")


@cache
def _server(imports, make_env):
    command = [sys.executable, "-m", __name__, *imports]
    return subprocess.Popen(command, env=make_env(), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0)


class Forked:
    """`python ARGUMENTS` in a process group of its own, with as much of Popen's interface as the tests use."""

    def __init__(self, imports, make_server_env, arguments, env, log):
        self._status = tempfile.NamedTemporaryFile("r")  # noqa: SIM115 (It gets the process id, then the exit code.)
        request = [list(map(str, arguments)), env, str(log), self._status.name]
        server = _server(imports, make_server_env)
        server.stdin.write(f"{json.dumps(request)}\n".encode())
        while not self._numbers():
            assert server.poll() is None, "the fork server has ended"
            time.sleep(0.005)
        self.pid = self._numbers()[0]

    def _numbers(self):
        return [int(line) for line in os.pread(self._status.fileno(), 100, 0).split()]

    @property
    def returncode(self):
        return next(iter(self._numbers()[1:]), None)

    def poll(self):
        return self.returncode

    def wait(self, timeout=600):
        deadline = time.monotonic() + timeout
        while self.returncode is None:
            assert time.monotonic() < deadline, f"process {self.pid} is still running"
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _fork_for_each_request():
    """Returns only in the new process, whose parent stays behind to note how it ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if os.fork():
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setpgid(0, 0)  # Or Ctrl-C would end it before the tests have cleaned up.
        *request, path = json.loads(line)
        status = os.open(path, os.O_WRONLY | os.O_APPEND)
        if child := os.fork():
            os.write(status, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            os._exit(0)
        os.setpgid(0, 0)  # A session would get as much CPU time as a whole file of tests.
        os.write(status, b"%d\n" % os.getpid())
        os.close(status)
        return request
    sys.exit()


def _become(arguments, env, log):
    with open(os.devnull) as nothing, open(log, "ab") as output:
        for source, target in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(source.fileno(), target)
    os.environ.clear()
    os.environ.update(env)
    sys.modules["dask.config"].refresh()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = arguments, os.path.dirname(arguments[0])
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        importlib.import_module(name)
    _become(*_fork_for_each_request())
