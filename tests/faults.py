"""Faults that tests plant in a scheduler's probe."""

import gc
import os
import resource
import socket
import threading
import time

from distributed import Client

from dask_vitals.common.recording import folder
from dask_vitals.scheduler import lifecycle
from dask_vitals.scheduler.remedies import relief
from dask_vitals.scheduler.taps import graphs
from tests.mischief import kept, wait_until_there_is


def hold_the_watcher_until(path):
    """While the loop is never idle, so that nothing outside can tell that it is well."""
    import asyncio

    (probe,) = lifecycle._probes.values()
    sample = probe._watcher._sample_memory

    def spin():
        if not os.path.exists(path):
            asyncio.get_running_loop().call_soon(spin)

    def held():
        wait_until_there_is(path)
        return sample()

    probe._watcher._sample_memory = held
    spin()


def hang_off_the_loop(name):
    owner = {"getaddrinfo": socket, "expire": folder}[name]
    original = getattr(owner, name)

    def hang(*args, **kwargs):
        if threading.current_thread().name.startswith("dask-vitals"):
            time.sleep(600)
        return original(*args, **kwargs)

    setattr(owner, name, hang)


class Leftovers(tuple):
    def __le__(self, other):
        return all(own <= others for own, others in zip(self, other, strict=True))


def leftovers():
    """Open files, and probes that are still in memory."""
    gc.collect()
    files = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    ours = [path for path in files if path == os.devnull or path.endswith((".vitals", "statm"))]
    return Leftovers((len(ours), sum(type(thing) is lifecycle.Probe for thing in gc.get_objects())))


async def open_a_client(dask_scheduler):
    kept.append(await Client(dask_scheduler.address, asynchronous=True, set_as_default=False))


async def close_the_client():
    await kept[-1].close()


def fail_once_on_a_graph():
    original = graphs.frame_bytes

    def fail(frames):
        graphs.frame_bytes = original
        raise OSError("passing")

    graphs.frame_bytes = fail


def hook_names(dask_scheduler):
    return [hook.name for hook in lifecycle.probe_of(dask_scheduler).hooks.all]


def break_relief():
    relief.Relief._should_thaw = None


def limit_file_size(nbytes):
    """As a full disk does, this refuses new blocks and allows writes to those that a file has."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, resource.RLIM_INFINITY))
