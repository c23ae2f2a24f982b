"""The alert rules. `make generate` writes them to rules.yml."""

from __future__ import annotations

from alerts.build import (
    CLUSTER,
    FLEET,
    OUTAGE,
    ROUTE_BUT_INSTANCE,
    SERVED,
    STALLS,
    UNHEARD,
    WORKERS,
    Rule,
    each_run,
    each_series,
    incident_rules,
    last,
    now,
    rate,
    state,
    unless_covered,
)
from dask_vitals.reader.diagnosis.kinds import KINDS

_PERCENT = "{{ $value | humanizePercentage }}"
_NUMBER = '{{ printf "%.0f" $value }}'
# Where the scheduler shares a process, its memory and objects may be the user's own.
_UNLESS_SHARED = f'\n  unless on ({SERVED}) dask_vitals_scheduler_info{{shared_process="true"}}'
_EXPORTERS = 'up{job=~".*dask-vitals.*",optional=""}'


def _rounded(share: str) -> str:
    return f"round({share}, 0.01)"


def _lost() -> str:
    """Runs whose last word, at every exporter, was that they were up."""
    runs = last("run_up", by=f"{SERVED}, run")
    owned = f"max without ({ROUTE_BUT_INSTANCE}) (last_over_time(dask_vitals_run_up{OUTAGE}))"
    heard = f"(dask_vitals_run_up unless {UNHEARD})"
    lost = f"({owned} == 1 unless on (run) {heard} unless on (run) {runs} == 0)"
    # Bytes in flight decide between phases that were active at once.
    by_phase = f"{SERVED}, phase"
    phases = f"{last('phase_inflight_bytes', '[3m]', by_phase)} + {last('phase_active', '[3m]', by_phase)}"
    memory = f"{last('memory_resident_bytes', '[3m]')} / 2^20"
    last_seen = f"({memory}\n  + on ({SERVED}) group_left (phase) 0 * topk by ({SERVED}) (1, {phases}))"
    return (
        f"topk by (dask_cluster, run) (1,\n  {lost}\n  * on ({SERVED}) group_left (phase) {last_seen}\n  or {lost}\n)"
    )


_LOST = 'ALERTS{alertname="DaskSchedulerLost",alertstate="firing"}'
_BUSIEST = f"0 * topk by ({SERVED}) (1, {rate('handler_seconds_total', '5m', f'{SERVED}, handler')})"
_SATURATED = f"{rate('event_loop_cpu_seconds_total', '2m')} > 0.9" + unless_covered("DaskSchedulerSaturated")

SCHEDULER_RULES: list[Rule] = [
    state(
        "DaskSchedulerMemoryHigh",
        _rounded(
            each_run(
                f"{now('memory_resident_bytes')} / {now('memory_limit_bytes')} >= 0.85{_UNLESS_SHARED}"
                + unless_covered("DaskSchedulerMemoryHigh")
            )
        ),
        "1m",
        f"{CLUSTER}: the scheduler has stayed at {_PERCENT} of its memory limit",
        "The next large graph or result may kill it.",
        "Release futures and datasets that you no longer need, or restart the scheduler with more memory.",
    ),
    state(
        "DaskSchedulerGCPressure",
        _rounded(
            each_run(
                f"{rate('gc_seconds_total', '2m')} > 0.3{_UNLESS_SHARED}" + unless_covered("DaskSchedulerGCPressure")
            )
        ),
        "1m",
        f"{CLUSTER}: the scheduler spends {_PERCENT} of its time in garbage collection",
        "Workers get no new work during a collection.",
        KINDS["stall"].advice["gc"],
        STALLS,
    ),
    state(
        "DaskSchedulerSaturated",
        "topk by (dask_cluster, run) (1, "
        + _rounded(
            each_run(
                f"({_SATURATED}) + on ({SERVED}) group_left (handler) {_BUSIEST}\n  or on ({SERVED}) ({_SATURATED})",
                "handler",
            )
        )
        + ")",
        "10m",
        f"{CLUSTER}: the scheduler's event loop has been {_PERCENT} busy for 10 minutes",
        "It is the bottleneck, and more workers will not help."
        "{{ with $labels.handler }} Its busiest handler is `{{ . }}`.{{ end }}",
        "If that handler finishes tasks, make each run for 100 ms or more. Otherwise, find who calls it so often.",
        STALLS,
        text_labels=("handler",),
    ),
    state(
        "DaskSchedulerFileDescriptorsHigh",
        _rounded(each_run(f"{now('open_fds')} / {now('max_fds')} > 0.8")),
        "1m",
        f"{CLUSTER}: the scheduler has used {_PERCENT} of its file descriptors",
        "At the limit, workers and clients cannot connect.",
        "Close each `Client` when you are done with it, and raise `ulimit -n` before starting the scheduler.",
    ),
    state(
        "DaskSchedulerLost",
        _lost(),
        "30s",
        f"{CLUSTER}: lost contact with a running scheduler",
        f"{{{{ if $labels.phase }}}}When last seen, it was in the phase `{{{{ $labels.phase }}}}` "
        f"and used {_NUMBER} MiB. "
        "{{ end }}Its exporter is gone too, so the cause is unknown: its machine, its container or the network.",
        "Look for a `dask-vitals` line at the end of the scheduler's log. If its folder survived, run "
        "`dask-vitals explain` on it.",
        severity="critical",
        text_labels=("instance", "phase"),
    ),
    state(
        "DaskSchedulerFound",
        f"max without (alertname, alertstate, severity) (last_over_time({_LOST}{OUTAGE}))\n"
        f"unless on (run) {_LOST}\nand on (run) (dask_vitals_run_up unless {UNHEARD})",
        "10s",
        f"{CLUSTER}: correction: the scheduler was not lost",
        "An earlier message said that contact with it was lost. Its exporter answers again.",
        "Disregard that message. If the scheduler has died meanwhile, another message says so.",
        severity="critical",  # So that it takes the same route.
    ),
]

_WAITING = f'sum by ({SERVED}) (dask_vitals_tasks{{state=~"no-worker|queued"}}) > 0 and {now("workers")} == 0'

CLUSTER_RULES: list[Rule] = [
    state(
        "DaskWorkersMissing",
        each_run(f"{now('workers_requested')} - {now('workers')} > 0\n  unless ({_WAITING})"),
        "10m",
        f"{CLUSTER}: {_NUMBER} of the requested workers are not connected",
        "It has been short of workers for 10 minutes.",
        "Check the batch queue or pending pods, then the logs of the workers that did not start.",
        WORKERS,
    ),
    state(
        "DaskNoWorkers",
        each_run(_WAITING),
        "5m",
        f"{CLUSTER}: work is waiting, and there are no workers",
        f"For 5 minutes, {_NUMBER} tasks have been ready with nowhere to run.",
        "Call `cluster.scale(n)`, or check why the workers cannot start or reach the scheduler.",
        WORKERS,
    ),
    state(
        "DaskWorkersMemoryPressure",
        each_run(
            f"({now('workers_paused')} > 0 or ({rate('worker_spilled_bytes_total', '1m')} > 0) * 0)"
            + unless_covered("DaskWorkersMemoryPressure")
        ),
        "5m",
        f"{CLUSTER}: workers have been spilling or paused for 5 minutes",
        f"{{{{ if gt $value 0.0 }}}}Workers that are paused: {_NUMBER}.{{{{ else }}}}None is paused, but they keep "
        "writing to disk.{{ end }}",
        "Persist less, use smaller partitions or fewer threads per worker, or add workers.",
        WORKERS,
    ),
]

_ERRORS = now("exporter_errors_total")
_FAILING = 'sum(increase(alertmanager_notification_requests_failed_total{integration="slack"}[1m])) > 0'

MONITORING_RULES: list[Rule] = [
    # Remembers for good that an exporter once answered, since exporters are meant to come and go.
    {
        "record": "instance:dask_vitals_exporter_reached:max",
        "expr": f"max by (instance) (max_over_time({_EXPORTERS}[2m]) == 1)\n"
        "or max by (instance) (last_over_time(instance:dask_vitals_exporter_reached:max[7d]))",
    },
    state(
        "DaskVitalsExporterUnreachable",
        f"max by (instance, namespace) ({_EXPORTERS}) == 0\n"
        "unless on (instance) instance:dask_vitals_exporter_reached:max",
        "2m",
        "dask-vitals: an exporter has never answered",
        "Prometheus has not once reached `{{ $labels.instance }}`, so its schedulers are not watched.",
        "Give the scheduler's address in `VITALS_SCHEDULERS` instead, or check the port, the token and `vitals.host`.",
        FLEET,
    ),
    state(
        "DaskVitalsHookOff",
        each_series("dask_vitals_probe_hook_active == 0"),
        "30s",
        f"{CLUSTER}: part of the monitoring has switched itself off",
        "The `{{ $labels.hook }}` hook failed. The scheduler is unharmed, but some causes will now be unknown.",
        "The scheduler's log says what is lost. Upgrade dask-vitals if Dask was upgraded.",
    ),
    state(
        "DaskVitalsRecordingFailing",
        each_run(f"{rate('recording_errors_total', '5m')} > 0"),
        "30s",
        f"{CLUSTER}: the recording cannot be written",
        "Its disk is probably full. The scheduler is unharmed, but incidents may go missing.",
        "Free some space on that disk, or set `vitals.directory` to another folder.",
    ),
    state(
        "DaskVitalsExporterFailing",
        # An error at an exporter's first look starts the counter at 1, which rate() would not see.
        each_run(f"{_ERRORS} > 0\n  unless {_ERRORS} == {now('exporter_errors_total', ' offset 10m')}"),
        "30s",
        f"{CLUSTER}: the exporter has failed to judge part of this cluster's recording",
        "That is a fault in dask-vitals. The cluster is unharmed and still watched, but a message may be missing.",
        "Run `dask-vitals explain`, and report the traceback in the exporter's log.",
    ),
    state(
        "DaskVitalsNotificationsFailing",
        # Slack's rate limit turns messages away for a minute or two in any storm.
        f"count_over_time(({_FAILING})[15m:1m]) >= 5",
        "1m",
        "dask-vitals: messages to Slack have been failing",
        "Slack turned messages away in at least 5 of the last 15 minutes. Each is tried again for over half an hour.",
        "Run `dask-vitals test-alert`. After a longer outage, `dask-vitals explain` shows what you missed.",
        FLEET,
    ),
]

GROUPS = [
    {"name": "dask-vitals", "interval": "2s", "rules": incident_rules()},
    {"name": "dask-vitals-cluster", "interval": "5s", "rules": [*SCHEDULER_RULES, *CLUSTER_RULES]},
    {"name": "dask-vitals-monitoring", "interval": "30s", "rules": MONITORING_RULES},
]
