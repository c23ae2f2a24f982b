"""What fills a worker's memory. Both ``stuck`` and ``worker_loss`` have these causes."""

from __future__ import annotations

from dask_vitals.model import Cause, Footprint, costs
from dask_vitals.text import size

_LEAST_STEPS = 3

ADVICE = {
    Cause.WORKER_LEAK: (
        "Find what the task keeps, such as a cache, an open file or a library's own buffers. Until then, try "
        "`MALLOC_TRIM_THRESHOLD_=0` on the workers, or restart them in turn with `--lifetime` and `--lifetime-restart`."
    ),
    Cause.TASK_PAYLOAD: (
        "Send the shared object once, with `client.scatter(obj, broadcast=True)` or `dask.delayed(obj)`, and pass that "
        "as an argument instead of closing over it."
    ),
}


def grew_with_each_task(footprint: Footprint) -> Cause | None:
    """A fat task takes its memory in one step and gives it back. Both of these add a little under each."""
    if footprint.carried < footprint.limit / 4 or footprint.carried < footprint.managed:
        return None
    if costs.payload_explains(footprint.sent_bytes, footprint.sent_messages, footprint.carried):
        return Cause.TASK_PAYLOAD
    return Cause.WORKER_LEAK if footprint.steps >= _LEAST_STEPS else None


def growth(footprint: Footprint) -> str:
    return (
        f"One worker's unmanaged memory grew by {size(footprint.carried)} from task to task. Meanwhile the scheduler "
        f"sent it {size(footprint.sent_bytes)}."
    )
