"""Sets one run of a program beside earlier ones. A busy machine stretches wall time, so that is never the judge."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from dask_vitals.common.text import code, size, span
from dask_vitals.model import Job, MiB, Outcome, Program, Use

RUNS_COMPARED = 5
TIMES_WORSE = 1.6  # A core that is shared can be half as slow again.
_INPUT_GREW = 1.3
_LEAST_MORE = {"task_seconds": 0.3, "tasks": 10, "peak_bytes": 32 * MiB}  # Less is noise.


def _task_seconds(job: Job) -> float:
    """Without the time for which its tasks waited for a core or the GIL."""
    waits = job.wait_seconds or {}
    return job.uses.get(Use.CPU, 0.0) + waits.get("io", 0.0) + waits.get("lock", 0.0)


def _total(measure: Callable[[Job], float]) -> Callable[[Sequence[Job]], float]:
    return lambda jobs: sum(map(measure, jobs))


MEASURES: dict[str, Callable[[Sequence[Job]], float]] = {
    "seconds": _total(lambda job: job.duration),
    "task_seconds": _total(_task_seconds),
    "tasks": _total(lambda job: job.tasks),
    "bytes_out": _total(lambda job: sum(op.result * op.tasks for op in job.operations)),
    "peak_bytes": lambda jobs: max((op.peak or 0 for job in jobs for op in job.operations), default=0),
    "core_hours": _total(lambda job: job.cost.core_hours),
}


@dataclass(frozen=True)
class Launch:
    """One run of a program."""

    program: Program
    jobs: tuple[Job, ...]

    @property
    def by_name(self) -> dict[str, list[Job]]:
        found = defaultdict(list)
        for job in self.jobs:
            found[job.name or job.site or "?"].append(job)
        return dict(found)


@dataclass(frozen=True)
class LineChange:
    site: str
    function: str
    seconds: float
    usual_seconds: float
    peak_bytes: int
    usual_peak_bytes: int


@dataclass(frozen=True)
class JobChange:
    name: str
    site: str | None
    now: dict[str, float]
    usual: dict[str, float] | None  # None for a new job.
    lines: tuple[LineChange, ...] = ()
    worse: tuple[str, ...] = ()  # The measures that have regressed.
    line: str | None = None  # That accounts for the most of it.
    summary: str = ""


@dataclass(frozen=True)
class Comparison:
    script: str
    earlier_runs: int
    jobs: tuple[JobChange, ...]
    packages: dict[str, tuple[str, str]]  # Those that changed: before, and now.

    @property
    def regressions(self) -> list[JobChange]:
        return [job for job in self.jobs if job.worse]


def launches(jobs: Iterable[Job]) -> list[Launch]:
    """The oldest first. Only a watched client says which program it is."""
    found = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.started):
        if job.program:
            found[job.program.launch].append(job)
    return [Launch(own[-1].program, tuple(own)) for own in found.values() if own[-1].program]


def _lines(jobs: Sequence[Job]) -> dict[tuple[str, str, int], tuple[str, float, int]]:
    """Lines move, so one is known by its file, its function and its place among that function's lines."""
    seconds, peaks = defaultdict[tuple[str, str], float](float), Counter[tuple[str, str]]()
    for job in jobs:
        unqueued = _task_seconds(job) / max(job.busy_seconds, 1e-9)
        for line in job.lines:
            seconds[line.site, line.function] += line.seconds * unqueued
            peaks[line.site, line.function] = max(peaks[line.site, line.function], line.peak or 0)
    seen, found = Counter[tuple[str, str]](), {}
    for site, function in sorted(seconds, key=lambda key: (len(key[0]), key[0])):
        seen[file := (site.rpartition(":")[0], function)] += 1
        found[(*file, seen[file])] = site, seconds[site, function], peaks[site, function]
    return found


def _line_changes(now: Sequence[Job], before: Sequence[Job]) -> tuple[LineChange, ...]:
    earlier = _lines(before)
    return tuple(
        LineChange(site, key[1], round(seconds, 2), round(usual[1], 2), peak, usual[2])
        for key, (site, seconds, peak) in _lines(now).items()
        for usual in [earlier.get(key, ("", 0.0, 0))]
    )


def _why(
    jobs: Sequence[Job],
    now: dict[str, float],
    usual: dict[str, float],
    worse: Sequence[str],
    lines: Sequence[LineChange],
) -> tuple[str | None, str]:
    words = {
        "task_seconds": f"its tasks took {span(now['task_seconds'])}, against {span(usual['task_seconds'])}",
        "tasks": f"it had {now['tasks']:,.0f} tasks, against {usual['tasks']:,.0f}",
        "peak_bytes": f"its largest task took {size(now['peak_bytes'])}, against {size(usual['peak_bytes'])}",
    }
    if "tasks" in worse:
        line = jobs[-1].cut.site if jobs[-1].cut else None
    elif "peak_bytes" in worse:
        line = (lines and max(lines, key=lambda one: (one.peak_bytes - one.usual_peak_bytes, one.seconds)).site) or None
    else:
        line = (lines and max(lines, key=lambda one: one.seconds - one.usual_seconds).site) or None
    produced_more = now["bytes_out"] >= _INPUT_GREW * usual["bytes_out"] >= MiB
    took_longer = now["task_seconds"] >= _INPUT_GREW * usual["task_seconds"]
    if produced_more or ("tasks" in worse and took_longer):
        why = "Its input has grown."
    elif "tasks" in worse:
        why = "Its input is cut into more pieces."
    else:
        why = "It has as many tasks and produces as much, so the code or what it waits for has changed."
    line, said = line or jobs[-1].site, ", and ".join(words[name] for name in worse)
    return line, f"{said[:1].upper()}{said[1:]}. {why}" + (f" Most of that is at {code(line, 100)}." if line else "")


def _job_change(name: str, jobs: list[Job], earlier: list[list[Job]]) -> JobChange:
    now = {measure: of(jobs) for measure, of in MEASURES.items()}
    if not earlier:
        return JobChange(name, jobs[-1].site, now, None)
    usual = {measure: median(map(of, earlier)) for measure, of in MEASURES.items()}
    worse = tuple(m for m, least in _LEAST_MORE.items() if now[m] >= max(TIMES_WORSE * usual[m], usual[m] + least))
    typical = min(earlier, key=lambda run: abs(MEASURES["task_seconds"](run) - usual["task_seconds"]))
    lines = _line_changes(jobs, typical)
    line, summary = _why(jobs, now, usual, worse, lines) if worse else (None, "")
    return JobChange(name, jobs[-1].site, now, usual, lines, worse, line, summary)


def compare(latest: Launch, earlier: Sequence[Launch]) -> Comparison:
    """A job whose own line was edited has a new name, and is matched by its place in the program."""
    whole = [run for run in earlier if all(job.state == Outcome.FINISHED for job in run.jobs)][-RUNS_COMPARED:]
    named, changes = latest.by_name, []
    for place, (name, jobs) in enumerate(named.items()):
        before = []
        for theirs in (run.by_name for run in whole):
            other = list(theirs)[place] if len(theirs) == len(named) else name
            before.append(theirs.get(name) or (theirs.get(other) if other not in named else None))
        changes.append(_job_change(name, jobs, [run for run in before if run]))
    versions = whole[-1].program.packages if whole else {}
    packages = {n: (versions[n], v) for n, v in latest.program.packages.items() if versions.get(n, v) != v}
    return Comparison(latest.program.script, len(whole), tuple(changes), packages)
