"""Whether a rising floor is a leak, and what holds it."""

from __future__ import annotations

from dask_vitals.common.text import clock, size, span
from dask_vitals.model import HOLDERS, Cause, Incident, Kind, MemoryLeak, Run, costs
from dask_vitals.reader.diagnosis import phrases, spike_causes, spikes
from dask_vitals.reader.diagnosis.diagnoser import Alert, Diagnoser, Verdict, cause, unless

_PATIENCE_WITHOUT_A_HOLDER = 480.0
_SERIOUS_WITHIN_SECONDS = 7 * 86400.0


def _verdict(run: Run, leak: MemoryLeak, holding: str) -> Verdict:
    first, last = leak.first.rss, leak.last.rss
    rate = (last - first) / leak.duration
    remaining = max(0.0, run.memory_limit - last) / rate
    return Verdict(
        f"the scheduler is leaking {size(rate * 3600)} an hour, and at that rate hits its limit in {span(remaining)}",
        f"In {span(leak.duration)}, starting at {clock(leak.started)}, the least memory that it used rose from "
        f"{size(first)} to {size(last)} ({phrases.of_limit(last, run)}). {phrases.sentence(holding)}",
        minor=unless(remaining < _SERIOUS_WITHIN_SECONDS, "The memory limit is more than a week away."),
        facts={"tasks": leak.last.tasks, "peak_bytes": last, "growth_bytes": last - first},
    )


def _held_by(holder: Cause, run: Run, leak: MemoryLeak) -> Verdict | None:
    """That holder grew the most, and by half as much as the memory did."""
    first, last = leak.first, leak.last
    gains = {name: last.held.get(name, 0) - first.held.get(name, 0) for name in HOLDERS}
    half = (last.rss - first.rss) / 2
    # Messages hold the very objects that live tasks do, so they count only once those tasks are gone.
    with_live_tasks = holder == Cause.MESSAGE_LOG and (last.tasks - first.tasks) * costs.LARGEST_LOGGED_MESSAGE > half
    if gains[holder] < max(half, *gains.values()) or with_live_tasks:
        return None
    return _verdict(run, leak, f"{phrases.HOLDERS[holder]} grew by about {size(gains[holder])}")


@cause(Cause.PUBLISHED_DATA, spike_causes.published_data.advice)
def _published_data(run: Run, leak: MemoryLeak) -> Verdict | None:
    return _held_by(Cause.PUBLISHED_DATA, run, leak)


@cause(Cause.TASK_ERRORS, spike_causes.task_errors.advice)
def _task_errors(run: Run, leak: MemoryLeak) -> Verdict | None:
    return _held_by(Cause.TASK_ERRORS, run, leak)


@cause(
    Cause.TASK_HISTORY,
    "The scheduler never forgets a task name or a span. Reuse a few names, and put what is unique after "
    "a dash, as in `load-123`.",
)
def _task_history(run: Run, leak: MemoryLeak) -> Verdict | None:
    return _held_by(Cause.TASK_HISTORY, run, leak)


@cause(
    Cause.LOGS,
    "Send smaller events to fewer topics with `log_event`, or lower `distributed.admin.low-level-log-length`.",
)
def _logs(run: Run, leak: MemoryLeak) -> Verdict | None:
    return _held_by(Cause.LOGS, run, leak)


@cause(Cause.MESSAGE_LOG, spikes.MESSAGE_LOG_ADVICE)
def _message_log(run: Run, leak: MemoryLeak) -> Verdict | None:
    return _held_by(Cause.MESSAGE_LOG, run, leak)


@cause(Cause.PLUGIN_UPLOAD, spike_causes.plugin_upload.advice)
def _plugin_upload(run: Run, leak: MemoryLeak) -> Verdict | None:
    return _held_by(Cause.PLUGIN_UPLOAD, run, leak)


@cause(
    Cause.UNKNOWN,
    "Run `dask-vitals census ADDRESS` twice, some minutes apart, to see which types grow. Check scheduler "
    "plugins and preloads.",
)
def _unexplained(run: Run, leak: MemoryLeak) -> Verdict | None:
    for_tasks = costs.for_more_tasks(leak.first.tasks, leak.last.tasks)
    if leak.shared_process or leak.last.rss - leak.first.rss <= for_tasks or leak.duration < _PATIENCE_WITHOUT_A_HOLDER:
        return None
    return _verdict(run, leak, "nothing that can be measured accounts for it")


def diagnose(run: Run, leak: MemoryLeak) -> list[Incident]:
    if leak.last.rss <= leak.first.rss or leak.duration <= 0:
        return []
    return DIAGNOSER.diagnose(run, leak, duration_seconds=round(leak.duration, 3))


DIAGNOSER = Diagnoser(
    Kind.MEMORY_LEAK,
    causes=(_published_data, _task_errors, _task_history, _logs, _message_log, _plugin_upload, _unexplained),
    episodes={MemoryLeak: diagnose},
    alerts=(Alert("DaskSchedulerMemoryLeak", "The scheduler's lowest memory keeps rising.", "scheduler", slow=True),),
    sent="The memory limit is less than a week away.",
    dismissal="The scheduler's memory rose, but no known holder grew with it. Its tasks or your own code "
    "may explain it, or it lasted under 8 minutes.",
)
