"""Jobs in words, for a terminal and for the templates."""

from __future__ import annotations

import linecache
import os
from collections.abc import Callable, Mapping, Sequence

from rich.table import Table
from rich.text import Text

from dask_vitals.common.masking import masked_text
from dask_vitals.common.text import clock, count, printable, size, span, task_name, who
from dask_vitals.model import (
    CLIENT_TIME,
    IDLE_WORDS,
    PART_WORDS,
    PHASE_COLOURS,
    TASK_PEAKS,
    USE_WORDS,
    WAIT_WORDS,
    WALL_SPLIT,
    WORKER_SPLIT,
    Job,
    JobReport,
    Library,
    MiB,
    Operation,
    Part,
    TaskLine,
    Use,
)
from dask_vitals.reader.diagnosis.memory_advice import settings

NONE_YET = "No job has run while this cluster was watched."
PART_COLOURS = PHASE_COLOURS | {Part.WAITING: "#999999"}
USE_COLOURS: dict[str, str] = {
    Use.CPU: "#5B5BD6",
    Use.WAITING: "#B4A7F5",
    Use.UNKNOWN: "#5A6B7B",
    Use.FAILED: "#BFA980",
    Use.KILLED: "#D55E00",
    Use.CANCELLED: "#8C6D46",
    Use.TRANSFER: "#1B6F7A",
    Use.SPILL: "#A3244F",
    Use.IDLE: "#C9D3DC",
}
_CAVEATS = {
    WALL_SPLIT: "The split of wall time is an estimate, since its steps overlap, or another job ran the same function.",
    WORKER_SPLIT: "The split of worker time is an estimate, as when jobs overlap or heartbeats are still to come.",
    CLIENT_TIME: "The client's own time and line are missing, since it is not watched.",
    TASK_PEAKS: "The memory of one task is an estimate, since several grew at once in one worker.",
}
_HEADINGS = ("Started, UTC", "Cluster", "Client", "Job", "State", "Time", "Tasks", "CPU", "Findings")
_NUMBERS = ("Time", "Tasks", "CPU")
Slice = tuple[str, float, float, str]  # words, seconds, share, colour


def _slices(seconds: Mapping[str, float], words: Mapping[str, str], colours: Mapping[str, str]) -> list[Slice]:
    total = sum(max(0.0, seconds.get(name, 0.0)) for name in words)
    found = [(words[name], seconds[name], colours[name]) for name in words if seconds.get(name, 0.0) > total / 200]
    return [(word, part, part / total, colour) for word, part, colour in found]


def wall_time(job: Job) -> list[Slice]:
    return _slices(job.parts, PART_WORDS, PART_COLOURS)


def worker_time(job: Job) -> list[Slice]:
    return _slices(job.uses, USE_WORDS, USE_COLOURS)


def name(job: Job) -> str:
    return printable(job.site or (task_name(job.operations[0].name) if job.operations else f"job {job.id}"), 100)


def title(job: Job) -> str:
    calls = f" from {count(job.submissions, 'submission')}" if job.submissions > 1 else ""
    return f"{name(job)}: {printable(job.state)}, {span(job.duration)}, {count(job.tasks, 'task')}{calls}"


def facts(account: JobReport) -> str:
    job = account.job
    limit = f" of {size(job.worker_limit)}" if job.worker_limit else ""
    parts = [
        *(clock(job.started, "%Y-%m-%d %H:%M:%S UTC"), printable(account.cluster), who(job.client, job.caller)),
        f"{size(job.bytes_in)} in, {size(job.bytes_out)} out",
        f"scheduler peak {size(job.scheduler_peak)}",
        f"worker peak {size(job.worker_peak)}{limit}" if job.worker_peak else "",
    ]
    return " · ".join(filter(None, parts))


def _operation(op: Operation) -> str:
    peak = f", up to {size(op.peak)} each" if op.peak and op.peak >= 4 * MiB else ""
    called = printable(op.built.call) if op.built else task_name(op.name)
    if op.killed > op.seconds:
        return f"{called} {span(op.killed)} in tasks that were killed ({op.tasks:,} finished{peak})"
    return f"{called} {span(op.seconds)} ({count(op.tasks, 'task')}{peak})"


def _notable(job: Job) -> list[Operation]:
    least = job.busy_seconds / 100
    return [op for op in job.operations if op.seconds + op.killed >= least or (op.peak or 0) >= 32 * MiB]


def operations(job: Job) -> str:
    return ", ".join(map(_operation, _notable(job)))


def timeline(job: Job) -> list[tuple[str, str, float, float]]:
    """Each operation's line and words, and where it begins and ends as a share of the job's time."""

    def share(seconds: float) -> float:
        return min(1.0, max(0.0, seconds / max(job.duration, 0.001)))

    found = [
        (printable(op.built.site, 100) if op.built else "", _operation(op), share(op.first), share(op.last))
        for op in _notable(job)
        if op.first is not None and op.last is not None
    ]
    return sorted(found, key=lambda row: row[2:])


def trends(account: JobReport) -> dict[str, list[tuple[str, float]]]:
    """By heading, each earlier run and then this one, in words and as a share of the largest."""
    runs, found = (*account.earlier, account.job), dict[str, list[tuple[str, float]]]()
    measures: dict[str, tuple[list[float], Callable[[float], str]]] = {
        "Time": ([job.duration for job in runs], span),
        "Largest task": ([max((op.peak or 0 for op in job.operations), default=0) for job in runs], size),
    }
    for heading, (values, say) in measures.items():
        if len(runs) > 1 and max(values):
            found[heading] = [(say(value), value / max(values)) for value in values]
    return found


def task_line(line: TaskLine) -> str:
    call = f", calling {printable(line.call)}" if line.call else ""
    site, function = printable(line.site, 100), printable(line.function)
    where = f"in the {function} tasks from {site}" if line.submitted else f"at {site}, in {function}"
    if line.built:
        where, call = f"in the {function} at {site}", ""
    sizes = (
        f"peak {size(line.peak)}" if line.peak and line.peak >= 4 * MiB else "",
        f"{size(line.bytes_out)} out" if line.bytes_out and line.bytes_out >= MiB else "",
        count(line.rows, "row") if line.rows else "",
    )
    return f"{span(line.seconds)} {where}{call}" + (f" ({', '.join(filter(None, sizes))})" if any(sizes) else "")


def code_at(site: str) -> str:
    """From the reader's own disk: a script in this folder or on its path."""
    file, _, number = site.rpartition(":")
    is_a_script = file.endswith(".py") and os.path.basename(file) == file and number.isdecimal()
    return printable(masked_text(linecache.getline(file, int(number)).strip()), 100) if is_a_script else ""


def bars(job: Job) -> list[tuple[TaskLine, list[tuple[str, float]]]]:
    """Each line's time, peak, bytes and rows, in words and as a share of the largest."""
    columns = ("seconds", span), ("peak", size), ("bytes_out", size), ("rows", "{:,}".format)
    most = {name: max((getattr(line, name) or 0 for line in job.lines), default=0) for name, _ in columns}
    return [
        (
            line,
            [
                (say(value), value / most[name]) if (value := getattr(line, name)) else ("", 0.0)
                for name, say in columns
            ],
        )
        for line in job.lines
    ]


def _leading(seconds: Mapping[str, float], words: Mapping[str, str], whole: float) -> str:
    shown = sorted(
        (name for name in words if seconds.get(name, 0.0) >= whole / 20 > 0), key=lambda name: -seconds[name]
    )
    return ", ".join(f"{span(seconds[name])} {words[name]}" for name in shown)


def _amount(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.3f}" if hours < 0.1 else f"{hours:.1f}"


def details(account: JobReport) -> dict[str, str]:
    """What only some jobs have, by heading."""
    job, found = account.job, {}
    found["Threads stood idle"] = _leading(job.idle_seconds, IDLE_WORDS, sum(job.uses.values()))
    found["Tasks waited"] = _leading(job.wait_seconds or {}, WAIT_WORDS, job.busy_seconds)
    if (cost := job.cost).core_hours >= 0.001:
        found["Cost"] = (
            f"{_amount(cost.core_hours)} core-hours, of which {_amount(cost.wasted_core_hours)} were wasted, and "
            f"{_amount(cost.gib_hours)} GiB-hours, of which {_amount(cost.wasted_gib_hours)} were never used"
        )
    if job.redone_seconds:
        found["Done again"] = f"about {span(job.redone_seconds)} of work that was lost with its workers"
    if account.sizing:
        predicted = span(account.sizing.predicted_seconds)
        found["A better cluster"] = f"{settings(vars(account.sizing))} would run it in about {predicted}"
    return {heading: text for heading, text in found.items() if text}


def caveats(job: Job) -> str:
    estimates = [estimate for estimate in job.estimated if estimate != WORKER_SPLIT or job.busy_seconds]
    sentences = [sentence for estimate, sentence in _CAVEATS.items() if estimate in estimates]
    is_lazy = job.library not in (None, Library.FUTURES, Library.JOBLIB) and CLIENT_TIME not in job.estimated
    if is_lazy and job.idle and job.operations and not any(operation.built for operation in job.operations):
        sentences.append("Which lines built its tasks is unknown. That needs Dask 2025.4, and `watch` before they run.")
    return " ".join(sentences)


def _beside(line: TaskLine) -> str:
    return f"\n        {text}" if (text := code_at(line.site)) else ""


def reason_lines(account: JobReport) -> list[str]:
    return [f"  Reason: {account.reason.summary}", f"  Fix: {account.reason.advice}"] if account.reason else []


def lines(account: JobReport) -> list[str]:
    job = account.job
    rows = {
        "Wall time": ", ".join(f"{words} {span(seconds)}" for words, seconds, *_ in wall_time(job)),
        "Worker time": ", ".join(f"{words} {span(seconds)}" for words, seconds, *_ in worker_time(job)),
        "Operations": operations(job),
        "Lines": "".join(f"\n    {task_line(line)}{_beside(line)}" for line in job.lines),
        **details(account),
        "Note": caveats(job),
    }
    found = [line for f in account.findings for line in (f"  Finding: {f.summary}", f"  Fix: {f.advice}")]
    found += [line for i in account.incidents for line in (f"  Incident: {i.summary}", f"  Fix: {i.advice}")]
    return [
        title(job),
        *reason_lines(account),
        f"  {facts(account)}",
        *(f"  {key}: {text}".replace(": \n", ":\n") for key, text in rows.items() if text),
        *found,
    ]


def _cells(account: JobReport) -> tuple[str, ...]:
    job, total = account.job, sum(account.job.uses.values())
    return (
        *(clock(job.started, "%m-%d %H:%M:%S"), printable(account.cluster), who(job.client, job.caller)),
        *(name(job), printable(job.state), span(job.duration), f"{job.tasks:,}"),
        f"{job.uses.get(Use.CPU, 0) / total:.0%}" if total > 0 and Use.UNKNOWN not in job.uses else "",
        ", ".join(one.cause for one in (account.reason, *account.findings, *account.incidents) if one),
    )


def table(accounts: Sequence[JobReport]) -> Table:
    grid = Table(box=None, header_style="bold", pad_edge=False)
    for heading in _HEADINGS:
        grid.add_column(heading, justify="right" if heading in _NUMBERS else "left", overflow="fold")
    for account in accounts:
        grid.add_row(*map(Text, _cells(account)))
    return grid


def plain_table(accounts: Sequence[JobReport]) -> str:
    """For more rows than Rich lays out in a moment."""
    rows = [_HEADINGS, *map(_cells, accounts)]
    widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    form = "  ".join(f"{{:{'>' if h in _NUMBERS else '<'}{width}}}" for h, width in zip(_HEADINGS, widths, strict=True))
    return "\n".join(form.format(*row).rstrip() for row in rows)
