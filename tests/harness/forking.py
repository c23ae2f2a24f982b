"""Starts workers as forks of a process that has imported Dask already, which is most of what starting one costs."""

import multiprocessing
import os
import signal
import sys
import time

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["distributed.cli.dask_worker", "dask.array", "pandas", "pytest", __name__])


def _run(arguments, env, log):
    import dask.config
    from distributed.cli.dask_worker import main

    os.setsid()
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.environ.clear()
    os.environ.update(env)
    dask.config.refresh()
    sys.argv = ["worker", *map(str, arguments)]
    main()


class ForkedWorker:
    """`dask worker --no-nanny` in a session of its own, with as much of Popen's interface as the tests use."""

    def __init__(self, arguments, env, log):
        self._process = _context.Process(target=_run, args=(arguments, env, log), daemon=True)
        self._process.start()
        self.pid = self._process.pid
        while self.returncode is None and os.getsid(self.pid) != self.pid:
            time.sleep(0.002)

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.returncode is not None, "the worker is still running"
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
