"""What to change, for each kind and cause. Slack, the terminal and the report all quote this."""

from __future__ import annotations

_MEMORY = {
    "graph_data": (
        "Load the data on the workers, with `dd.read_parquet`, `da.from_zarr` or a task that reads it, "
        "instead of passing it in from the client."
    ),
    "graph_tasks": (
        "Use larger chunks or partitions, so that there are fewer tasks. If you need this many, run the "
        "scheduler on a memory-optimised machine."
    ),
    "result_gather": (
        "Reduce before `.compute()`, or write to storage with `.to_parquet()` or `.to_zarr()`. If you need "
        "it all locally, use `client.gather(futures, direct=True)`."
    ),
    "scatter": "Use `client.scatter(data, direct=True)`, or let the workers load the data themselves.",
    "published_data": (
        "Datasets, queues and variables live in the scheduler. Put futures or paths in them instead of data, "
        "and remove what you no longer need."
    ),
    "task_errors": (
        "The scheduler keeps each failed task's exception. Keep data out of exceptions, and release failed futures."
    ),
}
_LEAK = {
    "published_data": _MEMORY["published_data"],
    "task_errors": _MEMORY["task_errors"],
    "task_history": (
        "The scheduler never forgets a task name or a span. Reuse a few names, and put what is unique after "
        "a dash, as in `load-123`."
    ),
    "logs": (
        "Send smaller events to fewer topics with `log_event`, or lower `distributed.admin.low-level-log-length`."
    ),
    "unknown": (
        "Run `dask-vitals census ADDRESS` twice, some minutes apart, to see which types grow. Check scheduler "
        "plugins and preloads."
    ),
}
_STALL = {
    "gc": (
        "A full collection visits every object, and most belong to tasks. Use larger chunks or submit the "
        "work in parts. `vitals.gc-relief` keeps a large graph out of these collections."
    ),
    "graph_build": "Use larger chunks or partitions, so that there are fewer tasks, or submit the work in parts.",
    "handler": (
        "Keep slow code out of `run_on_scheduler` and scheduler plugins. Cancelling or releasing a graph "
        "takes time for each task, and serialising a message takes time for each byte in it."
    ),
    "dashboard": (
        "Close open Dask dashboard tabs, above all Graph and Groups, and point health checks at `/health`, "
        "not `/status`."
    ),
    "not_running": (
        "Check whether the process was stopped or its machine is swapping, and give it a CPU limit of at "
        "least one whole core."
    ),
    "unknown": "Run `dask-vitals explain` on the scheduler's machine; it shows the stack if one was caught.",
}

ADVICE: dict[str, dict[str, str]] = {
    "memory_spike": _MEMORY
    | {
        "unknown": (
            "Check scheduler plugins, preloads and `run_on_scheduler` calls. `dask-vitals census ADDRESS` "
            "lists what fills the heap."
        )
    },
    "stall": _STALL,
    "memory_leak": _LEAK,
    "worker_loss": {
        "memory_all_tasks": (
            "Run fewer workers or threads with more memory each, or use smaller partitions and read fewer columns."
        ),
        "memory_skewed_task": (
            "Raise the per-worker memory limit, even past each worker's share of the machine, since only one "
            "needs it at a time. Or repartition, so that the partitions are even."
        ),
        "many_at_once": (
            "This may be a batch walltime, preemption or the network; the scheduler cannot tell which. Check the "
            "job or pod events. For a walltime, use `--lifetime` with `--lifetime-stagger`."
        ),
        "unknown": "Read the workers' logs, and `dmesg` on their machines for kills by the kernel.",
    },
    "task_failure": {
        "all_tasks": (
            'Run a small piece with `.compute(scheduler="synchronous")` to get a plain traceback. If that works, '
            "compare the workers' packages and files with yours."
        )
    },
    "starvation": {
        "priority_inversion": (
            "Start the scheduler with `distributed.scheduler.worker-saturation: inf`. That turns queuing off, so "
            "other graphs may load all their inputs at once and use more memory."
        )
    },
    "slow_client": {
        "graph_build": "Use fewer partitions, and select rows and columns early, in the call that reads them."
    },
    "guard": {cause: _MEMORY[cause] for cause in ("result_gather", "graph_tasks")},
    "oom_kill": _LEAK
    | _STALL
    | _MEMORY
    | {"unknown": "Give the scheduler more memory, and check what else shares its memory limit."},
    "death": _LEAK
    | _STALL
    | _MEMORY
    | {
        "unknown": (
            "Look for who ended it: the scheduler's log, `dmesg`, `kubectl describe pod` or `sacct`. A "
            "walltime, an eviction and a failed liveness check all look like this."
        )
    },
}
