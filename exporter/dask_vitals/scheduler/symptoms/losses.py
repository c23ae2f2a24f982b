"""Adds up the workers that left unasked at about the same time."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field, replace
from heapq import nlargest
from typing import Any

from dask_vitals.common.text import shorten
from dask_vitals.model import Departures, Download, Ending, Footprint, JobFacts, LoadError, Removal, TaskPlace
from dask_vitals.scheduler.core.ledger import brief, wall_time
from dask_vitals.scheduler.symptoms.last_words import DeadWorker

_MOST_TIMES = 30
_BURST_SECONDS = 10.0
_MOST_RIVALS = _NAMED_WORKERS = 3
_MOST_JOBS, _MOST_NAMED_JOBS = 2000, 20


@dataclass
class Note:
    """What is known of a worker before its removal."""

    reason: str
    executing: list[Any] = field(default_factory=list)
    limit: int = 0
    threads: int = 0
    rss: int = 0  # As its nanny saw it.
    unconfirmed: bool = False
    said: str = ""  # The reason that it gave as it closed.


@dataclass(frozen=True)
class Result:
    """One that a client wanted, and that was lost with its worker."""

    prefix: str
    nbytes: int
    client: str | None


@dataclass
class Exit:
    time: float
    address: str
    workers_before: int
    lost_work: bool
    killed: int
    default_reason: str
    # The tasks that it was probably running, with their group and how many of that were done and in all.
    running: list[tuple[Any, Any, int, int]]
    present: set[tuple[str, str | None]]  # The prefix and client of all that it may have been running.
    nanny: str | None = None
    footprint: Footprint | None = None
    results: dict[Any, Result] = field(default_factory=dict)
    awaits_nanny: bool = False
    restarted: bool = False
    ending: str | None = None
    batch_job: str | None = None
    dead: DeadWorker | None = None
    crash: TaskPlace | None = None
    jobs: dict[Any, JobFacts] = field(default_factory=dict)  # By the group of a task that it was running.
    hosts: int = 0
    versions: dict[str, Any] = field(default_factory=dict)
    load_error: LoadError | None = None


class Group:
    def __init__(self, first: Exit, reason: str) -> None:
        self.id: int | None = None
        self.first, self.started_wall = first, wall_time(first.time)
        self.memory = reason == Removal.MEMORY
        self.last, self.times = first.time, list[float]()
        self.reasons: Counter[str] = Counter()
        self.suspects: Counter[Any] = Counter()  # By task group.
        self.deaths: dict[Any, Counter[Any]] = {}  # By task group, then key.
        self.progress: dict[Any, tuple[int, int]] = {}
        self.presence: Counter[str] = Counter()  # By prefix.
        self.owners: set[tuple[str, str | None]] = set()
        self.killed = self.burst = self.limit = self.threads = 0
        self.lost_work = self.changed = False
        self.recent: dict[str, float] = {}  # By nanny, or else by address.
        self.distinct: set[str] = set()
        self.restarted = 0
        self.endings: Counter[str] = Counter()
        self.footprints: deque[Footprint] = deque(maxlen=4)
        self.results: dict[Any, Result] = {}
        self.downloads: Counter[Any] = Counter()
        self.idle_downloads: Counter[Any] = Counter()
        self.batch_jobs: dict[str, str] = {}
        self.workers_in_job: Counter[str] = Counter()
        self.unanswered: set[str] = set()
        self.workers_after: int | None = None
        self.unconfirmed = 0
        self.error: str | None = None
        self.crash: TaskPlace | None = None
        self.load_error: LoadError | None = None
        self.jobs: dict[Any, JobFacts] = {}

    def add(self, gone: Exit, note: Note, unfetched: list[Any] | None = None) -> None:
        """``unfetched`` are those of its results whose download failed as it died."""
        who, self.last = gone.nanny or gone.address, gone.time
        if len(self.times) < _MOST_TIMES:
            self.times.append(round(gone.time - self.first.time, 1))
        while self.recent and gone.time - next(iter(self.recent.values())) > _BURST_SECONDS:
            del self.recent[next(iter(self.recent))]
        self.recent.pop(who, None)
        self.recent[who] = gone.time
        self.distinct.add(who)
        self.burst = max(self.burst, len(self.recent))
        self.restarted += gone.restarted
        self.endings.update([gone.ending] if gone.ending else [])
        self.footprints.extend([gone.footprint] if gone.footprint and self.memory else [])
        for key in unfetched or ():
            self.results[key] = gone.results[key]
            self.downloads[key] += 1
            self.idle_downloads[key] += not gone.running
        if gone.batch_job and not (self.memory or gone.restarted) and len(self.batch_jobs) < _MOST_JOBS:
            self.batch_jobs.setdefault(gone.batch_job, Ending.UNKNOWN)
            self.workers_in_job[gone.batch_job] += 1
            self.unanswered.add(gone.batch_job)
        self.reasons[note.reason] += 1
        self.unconfirmed += note.unconfirmed
        if note.reason == Removal.ERROR:
            self.error = note.said
        self.crash, self.jobs = gone.crash or self.crash, self.jobs | gone.jobs
        if error := gone.load_error:
            first = self.load_error or replace(error, workers=(), deaths=0)
            workers = tuple(dict.fromkeys(first.workers + error.workers))[:_NAMED_WORKERS]
            self.load_error = replace(first, workers=workers, deaths=first.deaths + 1)
        self.killed += gone.killed
        self.lost_work |= gone.lost_work
        self.limit, self.threads = note.limit or self.limit, note.threads or self.threads
        self.presence.update({prefix for prefix, _ in gone.present})
        self.owners |= gone.present
        self.suspects.update({group for _, group, _, _ in gone.running})
        for key, group, done, total in gone.running:
            self.deaths.setdefault(group, Counter())[key] += 1
            self.progress[group] = max(self.progress.get(group, (0, 0)), (done, total))
        self.changed = True

    def hear(self, endings: dict[str, str]) -> bool:
        """Take in what the batch system has said. Return whether it still owes an answer."""
        for job in [job for job in self.unanswered if job in endings]:
            self.unanswered.remove(job)
            self.batch_jobs[job], self.changed = endings[job], True
        return bool(self.unanswered)

    def record(self, number: int, ongoing: bool, worker_ttl: float = 0.0) -> Departures:
        group = self.suspects.most_common(1)[0][0] if self.suspects else None
        deaths, (done, total) = self.deaths.get(group, Counter()), self.progress.get(group, (0, 0))
        name = None if group is None else group.prefix.name
        # Only being absent from a death rules a task out.
        suspects = [prefix for prefix, seen in self.presence.most_common() if seen >= self.presence[name or ""]]
        clients = {client for prefix, client in self.owners if prefix in suspects and client}
        ended = Counter[str]()
        for job, workers in self.workers_in_job.items():
            ended[self.batch_jobs[job]] += workers
        named = nlargest(_MOST_NAMED_JOBS, self.batch_jobs.items(), key=lambda job: ended[job[1]])
        return Departures(
            id=number,
            started=self.started_wall,
            duration=round(self.last - self.first.time, 3),
            ongoing=ongoing,
            reasons=dict(self.reasons),
            workers_before=self.first.workers_before,
            most_at_once=self.burst,
            lost_work=self.lost_work,
            killed_tasks=self.killed,
            prefix=brief(name, 80),
            rivals=tuple(shorten(prefix, 80) for prefix in suspects if prefix != name)[:_MOST_RIVALS],
            tasks_total=total,
            tasks_done=done,
            tasks_involved=len(deaths),
            most_deaths_of_one_task=max(deaths.values(), default=0),
            worker_limit=self.limit,
            worker_threads=self.threads,
            client=brief(next(iter(clients))) if len(clients) == 1 else None,
            distinct=len(self.distinct),
            restarted=self.restarted,
            endings=dict(self.endings.most_common(4)),
            footprints=tuple(self.footprints),
            download=self._download(),
            worker_ttl=worker_ttl,
            batch_jobs=dict(named),
            batch_endings=dict(ended),
            workers_after=self.workers_after,
            unconfirmed=self.unconfirmed,
            crash=self.crash,
            hosts=self.first.hosts,
            load_error=self.load_error,
            error=self.error,
            times=tuple(self.times),
            job=self.jobs.get(group),
        )

    def _download(self) -> Download | None:
        if not self.downloads:
            return None
        # Small results are lost along with the fatal one, and Dask's estimate of that one may be tiny too.
        often = max(self.downloads.values()) / 2
        suspects = [key for key, deaths in self.downloads.items() if deaths >= often]
        key = max(suspects, key=lambda key: (self.results[key].nbytes, self.downloads[key]))
        result, deaths = self.results[key], self.downloads[key]
        others = tuple(sorted({self.results[other].prefix for other in suspects} - {result.prefix})[:3])
        return Download(result.prefix, result.nbytes, deaths, self.idle_downloads[key], brief(result.client), others)
