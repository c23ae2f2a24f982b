"""Every metric. This list feeds the collector, docs/metrics.md and the check of rules and panels."""

from __future__ import annotations

from dataclasses import dataclass

from dask_vitals.model import GC_BUCKETS, PEAK_WINDOW_SECONDS, PHASE_PEAK_WINDOW_SECONDS, STALL_BUCKETS

PREFIX = "dask_vitals_"
CLUSTER_LABEL = "dask_cluster"
NOTICE_LABELS = ("kind", "cause", "severity", "part_of")
MESSAGE_LABELS = ("incident", "run", "kind", "cause", "severity")
TEXT_LABELS = ("client", "headline", "evidence", "advice")
# These also carry the labels of the scheduler's owner, which the rules pass on to every alert.
WITH_OWNER = ("scheduler_info", "run_up", "incident_message", "probe_hook_active")
# The rules need these fresh, so they are pushed often whatever vitals.push.interval is.
FOR_ALERTS = (
    *("run_up", "scheduler_up", "incident_message", "memory_resident_bytes", "open_fds", "tasks", "gc_seconds_total"),
    *("event_loop_cpu_seconds_total", "workers", "workers_requested", "workers_paused", "worker_spilled_bytes_total"),
    "recording_errors_total",
)
JOB_LABELS = ("job_id", "client", "site", "state", "tasks", "operation", "findings", "advice", "reason", "line")


@dataclass(frozen=True)
class Metric:
    name: str
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()

    @property
    def type(self) -> str:
        return "histogram" if self.buckets else "counter" if self.name.endswith("_total") else "gauge"


SECTIONS: dict[str, tuple[Metric, ...]] = {
    "Scheduler": (
        Metric(
            "scheduler_up", "1 while the scheduler lives, frozen or not; 0 once it has closed, died or gone silent."
        ),
        Metric("run_up", "The same for each recent run under this name. A run has one id at every exporter.", ("run",)),
        Metric("scheduler_state", "0 closed, 1 running, 2 frozen, 3 dead, 4 silent on another machine."),
        Metric("scheduler_info", "Always 1.", ("address", "distributed", "shared_process")),
        Metric("walltime_timestamp_seconds", "When the scheduler's batch job will be ended, if it runs in one."),
        Metric("cpu_seconds_total", "CPU time of the scheduler's process."),
        Metric("open_fds", "Open file descriptors."),
        Metric("max_fds", "The limit on open file descriptors."),
        Metric("tasks", "Tasks by state.", ("state",)),
        Metric("tasks_finished_total", "Tasks that workers reported as finished."),
        Metric("tasks_erred_total", "Tasks that workers reported as failed."),
        Metric("task_prefixes", "Task names that the scheduler remembers."),
        Metric("workers", "Connected workers."),
        Metric("clients", "Connected clients."),
    ),
    "Memory and phases": (
        Metric("memory_resident_bytes", "Resident memory now."),
        Metric("memory_peak_bytes", f"Highest resident memory in the last {PEAK_WINDOW_SECONDS} s."),
        Metric("memory_limit_bytes", "vitals.memory-limit, or the tightest of the cgroup, RLIMIT_RSS and the host."),
        Metric("memory_held_bytes", "Estimated memory in things that the scheduler keeps.", ("holder",)),
        Metric("phase_active", "1 while the phase is under way. Phases may overlap.", ("phase",)),
        Metric("phase_seconds_total", "Time in the phase, including the part in progress.", ("phase",)),
        Metric(
            "phase_memory_growth_bytes_total",
            "Rises in resident memory, by the phase behind them. For client_build, the client's.",
            ("phase",),
        ),
        Metric(
            "phase_memory_peak_bytes",
            f"Highest resident memory in the last {PHASE_PEAK_WINDOW_SECONDS} s while the phase led; else 0.",
            ("phase",),
        ),
        Metric("phase_inflight_bytes", "Size of the messages now in the phase.", ("phase",)),
        Metric(
            "phase_bytes_total",
            "Graph, scatter and result bytes. Results under 64 KiB are left out.",
            ("phase",),
        ),
    ),
    "Graphs": (
        Metric("graphs_total", "Graphs submitted."),
        Metric("graph_tasks_total", "Tasks in those graphs."),
        Metric("graph_last_bytes", "Size of the last graph, as sent."),
        Metric("graph_last_tasks", "Tasks in the last graph."),
        Metric("graph_step_seconds_total", "Time in each step of a submission.", ("step",)),
    ),
    "Garbage collection": (
        Metric("gc_pause_seconds", "Pauses of finished collections.", ("generation",), GC_BUCKETS),
        Metric("gc_seconds_total", "Time in collections, including the one in progress."),
        Metric("gc_in_progress_seconds", "How long the present collection has run; 0 if there is none."),
        Metric("gc_collections_total", "Finished collections.", ("generation",)),
        Metric("gc_objects_collected_total", "Objects freed by collections.", ("generation",)),
        Metric("gc_objects_uncollectable_total", "Objects that could not be freed.", ("generation",)),
        Metric(
            "gc_frozen_objects",
            "With vitals.gc-relief: an estimate of the objects frozen since the last thaw.",
        ),
        Metric("gc_relief_thaws_total", "With vitals.gc-relief: full collections that it ran."),
        Metric("gc_relief_pause_seconds_total", "Time in those. It counts in gc_seconds_total too."),
        Metric("gc_relief_longest_pause_seconds", "The longest of those."),
        Metric("objects", "Estimated Python objects: 1.3 to 2 times those that the collector visits."),
        Metric("objects_per_task", "That estimate for each task; 0 below 1,000 tasks."),
    ),
    "Event loop": (
        Metric("event_loop_lag_seconds", "How long the loop has been blocked, right now."),
        Metric("event_loop_blocked_seconds_total", "Time in blocks of 0.1 s or more, including the present one."),
        Metric("event_loop_blocked_by_cause_seconds_total", "That time, by where it went.", ("cause",)),
        Metric("event_loop_stall_seconds", "Finished blocks of 0.1 s or more.", (), STALL_BUCKETS),
        Metric("event_loop_cpu_seconds_total", "CPU time of the loop's thread. A rate near 1 is saturation."),
        Metric(
            "event_loop_busy_seconds_total", "Time in which the loop was not waiting for work. Absent under uvloop."
        ),
        Metric("handler_seconds_total", "Loop time in a fixed set of handlers.", ("handler",)),
    ),
    "Workers, queue and clients": (
        Metric(
            "workers_requested",
            "From vitals.expected-workers or a cluster in the same process, less those retired.",
        ),
        Metric("workers_paused", "Workers that have paused for lack of memory."),
        Metric("worker_threads", "Threads of all workers."),
        Metric("worker_threads_busy", "Threads that were running a job's task at their worker's last heartbeat."),
        Metric("worker_threads_max", "The most threads on one worker."),
        Metric("worker_memory_bytes", "Memory of all workers. Spilled bytes are on disk.", ("type",)),
        Metric("worker_memory_limit_bytes", "The sum of their limits."),
        Metric("worker_worst_memory_bytes", "Memory of the worker that is nearest its limit.", ("type",)),
        Metric("worker_worst_memory_limit_bytes", "That worker's limit."),
        Metric(
            "worker_peak_memory_bytes",
            f"The true peak of the fullest worker in the last {PEAK_WINDOW_SECONDS} s, in parts that add up to it.",
            ("part",),
        ),
        Metric("worker_peak_memory_limit_bytes", "That worker's limit."),
        Metric("workers_watched", "Workers whose own probe reports."),
        Metric("worker_memory_skew_ratio", "The largest worker's memory over the mean."),
        Metric("worker_memory_per_thread_bytes", "The lowest memory limit per thread."),
        Metric("worker_spilled_bytes_total", "Growth of what workers have on disk."),
        Metric("worker_removals_total", "Workers that left.", ("reason",)),
        Metric("killed_worker_tasks_total", "Tasks that failed with KilledWorker."),
        Metric("prefix_tasks", "Tasks of the five largest live prefixes, and the rest as other.", ("prefix",)),
        Metric("prefix_done_tasks", "How many of those are done.", ("prefix",)),
        Metric("prefix_compute_seconds", "The compute time of those prefixes.", ("prefix",)),
        Metric("queue_starved_seconds_total", "Time for which queued tasks were shut out by less urgent ones."),
        Metric(
            "pending_seconds", "How long the oldest work of each shape has not moved. Long is not stuck.", ("shape",)
        ),
        Metric("shuffles_active", "P2P shuffles under way."),
        Metric("client_build_memory_bytes", "Memory of the largest watched client that is building a graph."),
    ),
    "Jobs": (
        Metric("jobs_running", "Jobs under way."),
        Metric("jobs_total", "Jobs that have ended.", ("state",)),
        Metric("job_reasons_total", "Jobs that did not finish, for each cause that has occurred.", ("cause",)),
        Metric("job_findings_total", "Findings about them."),
        Metric("job_phase_seconds_total", "Their wall time, added when each ends.", ("phase",)),
        Metric("job_worker_seconds_total", "Their time on the workers' threads, added when each ends.", ("use",)),
        Metric("job_start_timestamp_seconds", "When each of the last five jobs of 1 s or more began.", JOB_LABELS),
        Metric("job_duration_seconds", "How long it took.", JOB_LABELS),
    ),
    "Incidents": (
        Metric("incidents_total", "Incidents, by the cause first reported.", ("kind", "cause")),
        Metric(
            "last_incident_timestamp_seconds",
            "When the last such incident began; kept 35 min.",
            NOTICE_LABELS,
        ),
        Metric("last_incident_peak_bytes", "Its peak memory; 0 if it has none.", NOTICE_LABELS),
        Metric("last_incident_payload_bytes", "The bytes that it moved; 0 if none.", NOTICE_LABELS),
        Metric("last_incident_duration_seconds", "How long it lasted.", NOTICE_LABELS),
        Metric(
            "last_incident_description",
            "The text of each recent incident, in labels. The value is its start, plus 1 ms for each revision.",
            (*NOTICE_LABELS, "incident", "client", "headline", "evidence", "advice"),
        ),
        Metric(
            "incident_message",
            "A message to send, with its text in labels. The value is when it was first offered.",
            (*MESSAGE_LABELS, *TEXT_LABELS),
        ),
    ),
    "Health of the monitoring": (
        Metric("probe_hook_active", "0 if the hook failed and switched itself off.", ("hook",)),
        Metric("probe_errors_total", "Errors in hooks. None of them reaches Dask."),
        Metric("exporter_errors_total", "Errors in the exporter while it followed this cluster."),
        Metric("recording_errors_total", "Writes to the recording that failed."),
    ),
}
CATALOG = {metric.name: metric for section in SECTIONS.values() for metric in section}
# The only metric without a cluster label.
UNREADABLE = Metric("exporter_unreadable_recordings", "Files in the folder that the exporter cannot read.")
