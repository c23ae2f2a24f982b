"""Everything that the probe imports from Dask, and every private name that it reads there.

Nothing is looked up before it is used. A name that Dask has moved therefore fails inside the signal that needs it,
which switches off alone.
"""

from __future__ import annotations

import contextlib
import pkgutil
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

import distributed

VERSION: str = distributed.__version__
FILE: str = distributed.__file__
TASK_MODULE = "dask._task_spec"
# Methods that taps wrap.
CREATE_TASK_STATES, HANDLE_COMM, POOL_CONNECT = "_create_taskstate_from_graph", "_handle_comm", "_connect"
PROPAGATE_ERRED = "_propagate_erred"

_find = cache(pkgutil.resolve_name)


def _function(path: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _find(path)(*args, **kwargs)


def _value(path: str) -> Callable[[], Any]:
    return lambda: _find(path)


clock = _function("distributed.metrics:time")
connect = _function("distributed.comm:connect")
error_message = _function("distributed.core:error_message")
heartbeat_interval = _function("distributed.scheduler:heartbeat_interval")
host_array = _function("distributed.protocol.utils:host_array")
key_split = _function("dask.utils:key_split")
key_split_group = _function("distributed.utils:key_split_group")
own_versions = _function("distributed.versions:get_versions")

cpu_count = _value("dask.system:CPU_COUNT")
order_code = _value("dask.order:order.__code__")
run_function_code = _value("distributed.worker:run.__code__")
scheduler_module = _value("distributed.scheduler:")
clients_in_process = _value("distributed:Client._instances")
clusters_in_process = _value("distributed:SpecCluster._instances")
workers_in_process = _value("distributed:Worker._instances")

# Of a scheduler.
broker = attrgetter("_broker")
connections = attrgetter("_comms")
event_topics = attrgetter("_broker._topics")
http_sockets = attrgetter("http_server._sockets")
# Of a task group or a prefix.
microseconds = attrgetter("_all_durations_us")
result_types = attrgetter("_types")
# Of a queue, and of a Tornado stream.
queue_items = attrgetter("_queue")
read_buffer = attrgetter("_read_buffer")


def bytes_moved(stream: Any) -> tuple[int, int]:
    """It changes while a Tornado stream reads into a buffer, or writes one out."""
    return stream._read_buffer_size, stream._total_write_done_index


def is_connecting(scheduler: Any) -> bool:
    return bool(getattr(scheduler.rpc, "_connecting_count", 0))


def is_replicating(scheduler: Any) -> bool:
    return bool(getattr(getattr(scheduler, "_replica_lock", None), "_count", 0))


def active_shuffles(scheduler: Any) -> int:
    return len(getattr(scheduler.plugins.get("shuffle"), "active_shuffles", ()))


def forget_handlers() -> None:
    """These caches keep every handler that they have seen, and with our wrappers the whole probe."""
    for name in ("_expects_comm", "has_keyword", "iscoroutinefunction"):
        with contextlib.suppress(AttributeError, ImportError):
            _find(f"distributed.core:{name}").cache_clear()
