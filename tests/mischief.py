"""Functions that tests run on schedulers and workers. It imports little, so that it adds no memory there."""

import ctypes
import gc
import itertools
import os
import sys
import threading
import time

kept = []


def hold(nbytes, seconds=None):
    block = b"x" * nbytes
    if seconds is None:
        kept.append(block)
    else:
        time.sleep(seconds)


def hold_for_a_tick(nbytes):
    """For as long as the probe's thread takes to wake once, which is 0.15 s on a free machine."""
    from dask_vitals.scheduler import lifecycle

    (probe,), block = lifecycle._probes.values(), b"x" * nbytes
    while probe._watcher._rss < len(block):
        time.sleep(0.005)


def wait_until_there_is(path):
    while not os.path.exists(path):
        time.sleep(0.02)


def close_gate(path, dask_worker):
    """The worker hands out no data until that file exists."""
    import asyncio

    get_data = dask_worker.handlers["get_data"]

    async def gated(comm, serializers=None, **message):
        while not os.path.exists(path):
            await asyncio.sleep(0.02)
        return await get_data(comm, serializers=serializers, **message)

    dask_worker.handlers["get_data"] = gated


def has_task(dask_scheduler, key, wanted=True):
    return (key in dask_scheduler.tasks) == wanted


async def relief_has_rested():
    """Relief rests after a thaw for a multiple of its length, so rounds are paced by that and not by the clock."""
    import asyncio

    from dask_vitals.scheduler import lifecycle
    from dask_vitals.scheduler.remedies.relief import Relief

    (probe,) = lifecycle._probes.values()
    rested = time.monotonic() >= probe.signals.get(Relief)._rested_at
    await asyncio.sleep(0.11)  # The loop runs its timers in order, so a beat comes first.
    return rested


def freeze_when_asked_for_a_stack(dask_worker):
    import signal

    dask_worker.handlers["call_stack"] = lambda keys=None: os.kill(os.getpid(), signal.SIGSTOP)


def questions_in_flight():
    import asyncio

    return sum("Questions._ask" in repr(task) for task in asyncio.all_tasks())


def add_a_slow_plugin(dask_scheduler):
    from distributed import SchedulerPlugin

    class Audit(SchedulerPlugin):
        def transition(self, key, start, finish, *args, **kwargs):
            time.sleep(0.05 * (finish == "memory"))

    dask_scheduler.add_plugin(Audit())


def let_go():
    kept.clear()


def sleep_with_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)


def grow_heap_until_a_collection_takes(seconds):
    """Many references to scattered objects make a real, slow collection without much memory."""
    gc.disable()
    scattered = list({object.__new__(_Node) for _ in range(1_000_000)})
    scattered.sort(key=lambda node: hash(str(id(node))))
    kept.append(scattered)
    while True:
        started = time.thread_time()
        gc.collect()
        if (pause := time.thread_time() - started) >= seconds:
            break
        kept.extend(scattered.copy() for _ in range(min(60, int(len(kept) * (seconds * 1.2 / pause - 1)) + 1)))
    gc.enable()


class _Node:
    __slots__ = ("a", "b", "c", "d", "e", "f")


def collect_soon(dask_scheduler):
    dask_scheduler.loop.call_later(0.2, gc.collect)


def block_soon(dask_scheduler, seconds):
    dask_scheduler.loop.call_later(0.2, time.sleep, seconds)


def fail_with(nbytes):
    raise ValueError(Opaque(nbytes))


class Opaque:
    """Dask's size estimate for this is a few dozen bytes."""

    def __init__(self, nbytes):
        self.data = os.urandom(nbytes)


class SlowToSend(Opaque):
    def __reduce__(self):
        time.sleep(4)
        return bytes, (self.data,)


class Cyclic(Opaque):
    def __init__(self, nbytes):
        super().__init__(nbytes)
        self.itself = self


def nothing(*_):
    return None


def names(count):
    """Task names that Dask takes for different prefixes."""
    return ["task" + "".join(letters) for letters in itertools.islice(itertools.product("ghijklmnop", repeat=5), count)]


def hooked_state(dask_scheduler):
    """Everything that the probe touches, in a form that can be compared."""
    import threading

    import distributed.scheduler

    scheduler = dask_scheduler
    streams = [comm.stream for comm in scheduler._comms if comm.stream]
    return {
        "handlers": {op: id(handler) for op, handler in (scheduler.handlers | scheduler.stream_handlers).items()},
        "attributes": [
            sorted(k for k, v in vars(o).items() if callable(v)) for o in (scheduler, scheduler.rpc, scheduler._broker)
        ],
        "offload": id(distributed.scheduler.offload),
        "gc": [len(gc.callbacks), gc.isenabled(), gc.get_threshold()],
        "taps": any("read_into" in vars(stream) for stream in streams),
        "threads": [thread.name for thread in threading.enumerate() if "vitals" in thread.name],
    }


class Hostile:
    """Anything that asks it a question on the scheduler waits for ever."""

    def __init__(self, data):
        self.data = data

    def _hang(self, *_):
        if "scheduler" in sys.argv:
            threading.Event().wait()
        return 0

    __len__ = __sizeof__ = _hang
    shape = dtype = nbytes = name = property(_hang)

    def __repr__(self):
        self._hang()
        return "hostile"


def worker_state(dask_worker):
    """Everything that a worker's probe touches, in a form that can be compared."""
    import faulthandler
    import glob

    return {
        "plugins": sorted(dask_worker.plugins),
        "metrics": sorted(dask_worker.metrics),
        "lock": type(dask_worker.active_threads_lock).__name__,
        "faulthandler": faulthandler.is_enabled(),
        "threads": [thread.name for thread in threading.enumerate() if "vitals" in thread.name],
        "files": len(glob.glob(f"/dev/shm/dask-vitals-last-words-{os.getpid()}-*{dask_worker.id[-12:]}")),
    }


def is_kept_after_its_task():
    import weakref

    blocks = Opaque(0)
    kept.append(weakref.ref(blocks))
    blocks.data = [(b"x" * 2**26, time.sleep(0.1)) for _ in range(10)]


def is_still_kept():
    return any(reference() for reference in kept)


def break_the_meter(dask_worker):
    dask_worker.plugins["dask-vitals"].probe._meter.between_tasks = None


def spoil_the_shipment(dask_scheduler):
    plugins = dask_scheduler.worker_plugins
    plugins["dask-vitals"] = plugins["dask-vitals"].replace(b"VitalsPlugin", b"NoSuchPlugin")


def spoil_the_report(dask_worker):
    dask_worker.plugins["dask-vitals"].probe._facts["machine"] = "\udc80"


def ignore_segfaults():
    """From native code, so that Python does not know."""
    import signal

    ctypes.CDLL(None).signal(signal.SIGSEGV, ctypes.c_void_p(signal.SIG_IGN.value))
