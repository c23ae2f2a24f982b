"""The alert rules. `make generate` writes them to rules.yml."""

from __future__ import annotations

from alerts.build import CLUSTER, FLEET, STALLS, WORKERS, Rule, incident_rules, lookup, now, rate, state
from dask_vitals.diagnosis.advice import ADVICE

_PERCENT = '{{ printf "%f * 100" $value | query | first | value | printf "%.0f%%" }}'
# Where the scheduler shares a process, its memory and objects may be the user's own.
_UNLESS_SHARED = '\nunless on (dask_cluster) dask_vitals_scheduler_info{shared_process="true"}'
_EXPORTERS = 'up{job=~".*dask-vitals.*"}'


def _last(metric: str, divisor: int = 1, form: str = "%.0f") -> str:
    return lookup(f"max(last_over_time(dask_vitals_{metric}{{CLUSTER}}[15m])) / {divisor}", f'value | printf "{form}"')


_MEMORY = f"{_last('memory_resident_bytes', 2**20)} MiB of {_last('memory_limit_bytes', 2**20)} MiB"
_TASKS = lookup("sum(max by (state) (dask_vitals_tasks{CLUSTER}))", 'value | printf "%.0f"')
# Bytes in flight decide between phases that were active at once.
_LAST_PHASE = lookup(
    "topk(1, last_over_time(dask_vitals_phase_inflight_bytes{CLUSTER}[15m])"
    " + last_over_time(dask_vitals_phase_active{CLUSTER}[15m]))",
    'label "phase"',
)
_SPILLED = lookup('max(dask_vitals_worker_memory_bytes{CLUSTER,type="spilled"}) / 2^20', 'value | printf "%.0f"')
_BUSIEST = lookup("topk(1, rate(dask_vitals_handler_seconds_total{CLUSTER}[5m]))", 'label "handler"')

SCHEDULER_RULES: list[Rule] = [
    state(
        "DaskSchedulerMemoryHigh",
        f"{now('memory_resident_bytes')} / {now('memory_limit_bytes')} >= 0.85{_UNLESS_SHARED}",
        "1m",
        f"{CLUSTER}: the scheduler has stayed at {_PERCENT} of its memory limit",
        f"It uses {_MEMORY} and holds {_TASKS} tasks. The next large graph or result may kill it.",
        "Release futures and datasets that you no longer need, or restart the scheduler with more memory.",
    ),
    state(
        "DaskSchedulerGCPressure",
        f"{rate('gc_seconds_total', '2m')} > 0.3{_UNLESS_SHARED}",
        "1m",
        f"{CLUSTER}: the scheduler spends {_PERCENT} of its time in garbage collection",
        f"It holds {_TASKS} tasks, and workers get no new work during a collection.",
        ADVICE["stall"]["gc"],
        STALLS,
    ),
    state(
        "DaskSchedulerSaturated",
        f"{rate('event_loop_cpu_seconds_total', '2m')} > 0.9",
        "10m",
        f"{CLUSTER}: the scheduler's event loop has been {_PERCENT} busy for 10 minutes",
        f"It is the bottleneck, and more workers will not help. Its busiest handler is `{_BUSIEST}`.",
        "Use larger chunks, so that each task runs for 100 ms or more.",
        STALLS,
    ),
    state(
        "DaskSchedulerFileDescriptorsHigh",
        f"{now('open_fds')} / {now('max_fds')} > 0.8",
        "1m",
        f"{CLUSTER}: the scheduler has used {_PERCENT} of its file descriptors",
        f"It has {_last('open_fds')} open, of {_last('max_fds')}. At the limit, workers and clients cannot connect.",
        "Close each `Client` when you are done with it, and raise `ulimit -n` before starting the scheduler.",
    ),
    state(
        "DaskSchedulerLost",
        # A subquery, so that the last word counts whichever exporter said it.
        f"last_over_time(({now('scheduler_up')})[15m:2s]) == 1\nunless {now('scheduler_up')}",
        "30s",
        f"{CLUSTER}: lost contact with a running scheduler",
        f"When last seen, it was in the phase `{_LAST_PHASE}` and used {_MEMORY}. "
        "Its exporter is gone too, so the cause is unknown: its machine, its container or the network.",
        "Look for a `dask-vitals` line at the end of the scheduler's log. If its folder survived, run "
        "`dask-vitals explain` on it.",
        severity="critical",
    ),
]

_WAITING = 'sum by (dask_cluster) (max by (dask_cluster, state) (dask_vitals_tasks{state=~"no-worker|queued"}))'

CLUSTER_RULES: list[Rule] = [
    state(
        "DaskWorkersMissing",
        f"{now('workers')} < {now('workers_requested')}",
        "10m",
        f"{CLUSTER}: only {_last('workers')} of {_last('workers_requested')} requested workers are connected",
        "It has been short of workers for 10 minutes.",
        "Check the batch queue or pending pods, then the logs of the workers that did not start.",
        WORKERS,
    ),
    state(
        "DaskNoWorkers",
        f"{_WAITING} > 0\nand {now('workers')} == 0",
        "5m",
        f"{CLUSTER}: work is waiting, and there are no workers",
        'For 5 minutes, {{ printf "%.0f" $value }} tasks have been ready with nowhere to run.',
        "Call `cluster.scale(n)`, or check why the workers cannot start or reach the scheduler.",
        WORKERS,
    ),
    state(
        "DaskWorkersMemoryPressure",
        f"{now('workers_paused')} > 0\nor {rate('worker_spilled_bytes_total', '1m')} > 0",
        "5m",
        f"{CLUSTER}: workers have been spilling or paused for 5 minutes",
        f"{_last('workers_paused')} of {_last('workers')} are paused, and {_SPILLED} MiB is on disk.",
        "Persist less, use smaller partitions or fewer threads per worker, or add workers.",
        WORKERS,
    ),
]

MONITORING_RULES: list[Rule] = [
    # Remembers for good that an exporter once answered, since exporters are meant to come and go.
    {
        "record": "instance:dask_vitals_exporter_reached:max",
        "expr": f"max by (instance) (max_over_time({_EXPORTERS}[2m]) == 1)\n"
        "or max by (instance) (last_over_time(instance:dask_vitals_exporter_reached:max[7d]))",
    },
    state(
        "DaskVitalsExporterUnreachable",
        f"max by (instance) ({_EXPORTERS}) == 0\nunless on (instance) instance:dask_vitals_exporter_reached:max",
        "2m",
        "dask-vitals: an exporter has never answered",
        "Prometheus has not once reached `{{ $labels.instance }}`, so its schedulers are not watched.",
        "Check the name and the port, and that `vitals.host` there is not 127.0.0.1.",
        FLEET,
    ),
    state(
        "DaskVitalsHookOff",
        "min by (dask_cluster, hook) (dask_vitals_probe_hook_active) == 0",
        "30s",
        f"{CLUSTER}: part of the monitoring has switched itself off",
        "The `{{ $labels.hook }}` hook failed. The scheduler is unharmed, but some causes will now be unknown.",
        "The scheduler's log says what is lost. Upgrade dask-vitals if Dask was upgraded.",
    ),
    state(
        "DaskVitalsRecordingFailing",
        f"{rate('recording_errors_total', '5m')} > 0",
        "30s",
        f"{CLUSTER}: the recording cannot be written",
        "Its disk is probably full. The scheduler is unharmed, but incidents may go missing.",
        "Free some space on that disk, or set `vitals.directory` to another folder.",
    ),
    state(
        "DaskVitalsNotificationsFailing",
        'sum(increase(alertmanager_notifications_failed_total{integration="slack"}[10m])) > 0',
        "1m",
        "dask-vitals: messages to Slack have been failing",
        "Some alerts of the last 10 minutes were delayed or lost.",
        "Run `dask-vitals test-alert`, and `dask-vitals explain` to see what you missed.",
        FLEET,
    ),
]

GROUPS = [
    {"name": "dask-vitals", "rules": [*incident_rules(), *SCHEDULER_RULES]},
    {"name": "dask-vitals-cluster", "rules": CLUSTER_RULES},
    {"name": "dask-vitals-monitoring", "interval": "30s", "rules": MONITORING_RULES},
]
