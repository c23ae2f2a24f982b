"""Notes why each worker left and what it was running, and groups the departures that were not planned."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import replace
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any

from dask_vitals.common.capped import CappedDict
from dask_vitals.common.text import shorten
from dask_vitals.model import REMOVAL_REASONS, Removal, Status
from dask_vitals.scheduler.core.asking import ANSWER_SECONDS, Questions
from dask_vitals.scheduler.core.bus import BatchJobLost, Bus, DownloadFailed, WorkerLeft, WorkerPeaked
from dask_vitals.scheduler.core.episodes import Episodes
from dask_vitals.scheduler.core.owners import owner_of
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.jobs import Jobs
from dask_vitals.scheduler.symptoms.last_words import DeadWorker
from dask_vitals.scheduler.symptoms.losses import Exit, Group, Note, Result
from dask_vitals.scheduler.symptoms.splits import assigned_task, was_running_out
from dask_vitals.scheduler.tables.batch import BatchJobs
from dask_vitals.scheduler.tables.load_errors import LoadErrors
from dask_vitals.scheduler.tables.worker_memory import WorkerMemory
from dask_vitals.scheduler.taps.retirements import Retirements
from dask_vitals.scheduler.taps.task_sites import TaskSites
from dask_vitals.scheduler.taps.worker_probes import WorkerProbes
from dask_vitals.worker.growth import key_id

_NOTICE_SECONDS = 1.5  # A nanny's report can arrive after the removal itself.
# Workers are often stopped just before their scheduler, and that is no incident.
_SHUTDOWN_SECONDS = 5.0
_ASK_AFTER_SECONDS = 0.7  # The nanny notices a death a moment after the scheduler does.
_READ_AFTER_SECONDS = 0.2
_MOST_DESCRIBED = 20
_FETCH_SECONDS = 3.0
_SLURM_SECONDS = 15.0
_QUIET_SECONDS = 30.0
_MOST_TASKS = 300
_MOST_NOTES = 5000


class WorkerLossDetector(Signal):
    name, provides = "departures", "lost workers"

    def __init__(
        self,
        scheduler: Any,
        episodes: Episodes,
        worker_memory: WorkerMemory,
        batch: BatchJobs,
        retirements: Retirements,
        probes: WorkerProbes,
        sites: TaskSites,
        jobs: Jobs,
        load_errors: LoadErrors,
        bus: Bus,
    ) -> None:
        super().__init__()
        self._worker_memory, self._bus = worker_memory, bus
        self._failed_downloads: deque[tuple[float, Any]] = deque(maxlen=200)
        self._batch, self._retirements, self._load_errors = batch, retirements, load_errors
        self._probes, self._sites, self._jobs = probes, sites, jobs
        self._planned: dict[str, None] = CappedDict(_MOST_NOTES)  # The addresses of workers that were meant to leave.
        self._to_ask: list[tuple[Exit, int]] = []
        self._scheduler = scheduler
        self._episodes = episodes
        self._removals: dict[str, float] = dict.fromkeys(REMOVAL_REASONS, 0)
        self._killed = 0
        self._notes: dict[str, Note] = CappedDict(_MOST_NOTES)
        self._nannies: dict[str, str] = CappedDict(_MOST_NOTES)  # By the address of a worker that they restarted.
        self._pending: list[Exit] = []
        self._groups: dict[bool, Group] = {}

    def install(self) -> None:
        self._questions, self._words = Questions(self._scheduler, self.hook), Questions(self._scheduler, self.hook)
        self._bus.listen(DownloadFailed, lambda failed: self._failed_downloads.append((monotonic(), failed.key)))

    def may_have_died(self, address: str) -> bool:
        return address not in self._scheduler.workers and address not in self._planned

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        action = event.get("action")
        if topic == "worker-restart-memory":
            self._note(self._worker_meant(event.get("worker")), Removal.MEMORY, event.get("rss") or 0)
        elif action == "worker-ttl-timed-out":
            for address in event.get("workers", ()):
                self._note(address, Removal.TIMEOUT)
        elif action in ("closing-worker", "close-worker"):
            self._note(topic, _removal_for(said := str(event.get("reason"))), said=said)
        elif action == "remove-worker" and topic == "all" and "processing-tasks" in event:
            self._removed(event)

    def _worker_meant(self, address: Any) -> Any:
        """A nanny whose new worker dies at once still reports the address of the one before."""
        workers = self._scheduler.workers
        if not isinstance(address, str):
            return None
        if address in workers:
            self._nannies[address] = workers[address].nanny
        elif nanny := self._nannies.get(address):
            return next((worker.address for worker in dict.values(workers) if worker.nanny == nanny), address)
        return address

    def _note(self, address: Any, reason: str, rss: int = 0, said: str = "") -> None:
        if not isinstance(address, str) or (address in self._notes and reason != Removal.MEMORY):
            return
        note = self._notes[address] = Note(reason, rss=rss, said=shorten(said, 60))
        if worker := self._scheduler.workers.get(address):
            note.executing = [task.key for task in islice(worker.executing, _MOST_TASKS)]
            note.limit, note.threads = worker.memory_limit or 0, worker.nthreads

    def _removed(self, event: dict[str, Any]) -> None:
        if self._scheduler.status.name != "running":
            return
        address, keys, known = event["worker"], event["processing-tasks"], self._scheduler.tasks
        history = self._worker_memory.of.get(address)
        note = self._notes.get(address) or Note("")
        if history is not None:
            note.executing = note.executing or [task.key for task in islice(history.worker.executing, _MOST_TASKS)]
            note.threads = note.threads or history.worker.nthreads
        assigned = [task for key in islice(keys, _MOST_TASKS) if (task := known.get(key))]
        running = [known[key] for key in note.executing if key in keys and key in known]
        # A task that began after the last heartbeat is not known to be running, but one of these would be it.
        unseen = sorted((task for task in assigned if task not in running), key=lambda task: task.priority or ())
        unseen = unseen[: max(0, max(1, note.threads) - len(running))]
        present = {(task.prefix.name, owner_of(self._scheduler, task)) for task in running[:8] + unseen[:8]}
        likely, report = running + unseen, self._probes.of(address)
        named = {task["key"] for task in report["tasks"]} if report else set()
        running = [task for task in assigned if named and key_id(task.key) in named] or running or unseen
        planned = (
            self._retirements.was_planned(address)
            or event.get("expected")
            or "restart" in str(event.get("stimulus_id"))
        )
        lost = (known[key] for key in islice(event.get("lost-computed-tasks", ()), _MOST_TASKS) if key in known)
        gone = Exit(
            time=monotonic(),
            address=address,
            workers_before=len(self._scheduler.workers) + 1,
            lost_work=bool(keys or event.get("lost-computed-tasks") or event.get("lost-scattered-tasks")),
            killed=sum(task.state == "erred" for task in {*assigned, *running}),
            default_reason=Removal.RETIRED if planned else Removal.UNKNOWN,
            running=[(task.key, task.group, _done(task.group), len(task.group)) for task in running],
            present=present,
            nanny=history.worker.nanny if history else None,
            footprint=history.footprint() if history else None,
            results={
                task.key: Result(shorten(task.prefix.name, 80), max(0, task.nbytes), owner_of(self._scheduler, task))
                for task in islice((task for task in lost if task.who_wants), 50)
            },
        )
        gone.versions = history.worker.versions if history else {}
        gone.hosts = len({*self._scheduler.host_info, history.worker.host if history else None} - {None})
        gone.jobs = {task.group: job for task in running[:8] if (job := self._jobs.facts_of(task))}
        if history and self._probes.is_on and (not planned or note.reason == Removal.TIMEOUT):
            # A task may have ended unheard, so one that was there at more deaths is the likelier.
            suspects = sorted(dict.fromkeys(running + likely + assigned), key=lambda task: -task.suspicious)
            gone.dead = self._dead(history.worker, suspects, report)
        if history and gone.nanny and (not planned or note.reason == Removal.TIMEOUT) and len(self._to_ask) < 8:
            gone.awaits_nanny = True
            self._to_ask.append((gone, history.worker.pid))
        gone.batch_job = self._batch.of_worker.get(address)
        self._killed += gone.killed
        self._pending.append(gone)

    def _dead(self, worker: Any, tasks: list[Any], report: dict[str, Any] | None) -> DeadWorker:
        neighbours = islice(self._scheduler.host_info.get(worker.host, {}).get("addresses", ()), 1)
        client, job = (owner_of(self._scheduler, tasks[0]), self._jobs.facts_of(tasks[0])) if tasks else (None, None)
        locate = partial(self._sites.place, client=client, near=job.site if job else None)
        assigned = [assigned_task(task) for task in tasks[: min(_MOST_DESCRIBED, 2 * worker.nthreads + 2)]]
        readers = [*filter(None, (worker.nanny, *neighbours))]
        return DeadWorker(worker.pid, worker.server_id, worker.nthreads, readers, assigned, locate, report)

    def _is_ready(self, gone: Exit, now: float) -> bool:
        awaits = gone.awaits_nanny or (gone.dead is not None and not gone.dead.is_complete)
        return now - gone.time >= _NOTICE_SECONDS + ANSWER_SECONDS * awaits

    def _take_last_words(self, gone: Exit, dead: DeadWorker, note: Note) -> None:
        gone.crash, split = dead.crash(), dead.split(note.rss)
        if split is None or gone.footprint is None:
            return
        limit = gone.footprint.limit
        may_be_killed = note.reason == Removal.UNKNOWN and gone.ending in (None, "signal 9") and not gone.crash
        if may_be_killed and was_running_out(split, limit):
            note.reason, note.unconfirmed = Removal.MEMORY, True
            note.limit, note.threads = min(limit or split.fatal, split.fatal), split.threads
        if note.reason == Removal.MEMORY:
            gone.footprint = replace(gone.footprint, split=split)
            self._bus.emit(WorkerPeaked(note.limit or limit, max(note.rss, split.rss), split.parts))

    def on_beat(self, now: float) -> None:
        for gone in self._pending[:8]:
            if gone.dead and not gone.dead.is_complete and now - gone.time > _READ_AFTER_SECONDS:
                gone.dead.ask(self._words)
        while self._to_ask and now - self._to_ask[0][0].time > _ASK_AFTER_SECONDS:
            gone, pid = self._to_ask.pop(0)
            gone.awaits_nanny = self._questions.ask(gone.nanny or "", "get_logs", partial(_hear_nanny, gone, pid), n=30)
        for _ in range(20):
            if not self._pending or not self._is_ready(self._pending[0], now):
                break
            self._file(self._pending.pop(0))
        for memory, group in list(self._groups.items()):
            awaits_slurm = group.hear(self._batch.endings) and now - group.first.time < _SLURM_SECONDS
            if now - group.last > _QUIET_SECONDS:
                self._report(self._groups.pop(memory), ongoing=False)
            elif group.changed and (memory or not (awaits_slurm or self._is_early(group, now))):
                self._report(group, ongoing=True)

    def on_close(self) -> None:
        """A program often closes its cluster as soon as it gets KilledWorker. Those who left before that count."""
        last = max((gone.time for gone in self._pending if gone.killed), default=0.0)
        for gone in (gone for gone in self._pending if gone.time <= last):
            if gone.dead and not gone.dead.is_complete:
                gone.dead.read_here()
            self._file(gone)
        for group in self._groups.values():
            if group.killed and group.changed:
                self._report(group, ongoing=False)

    def _is_early(self, group: Group, now: float) -> bool:
        """Those that left together are told together, but a long trickle must not hold the report back."""
        first = group.first.time
        return min(now, self._pending[0].time if self._pending else now) - first < _SHUTDOWN_SECONDS

    def _file(self, gone: Exit) -> None:
        note = self._notes.pop(gone.address, Note(gone.default_reason))
        if gone.default_reason == Removal.RETIRED and note.reason in (Removal.CLOSED, Removal.SIGNAL):
            note.reason = Removal.RETIRED
        if error := self._load_errors.of(gone.address, gone.versions):
            gone.load_error, note.reason = error, Removal.UNKNOWN
        if gone.dead is not None:
            self._take_last_words(gone, gone.dead, note)
        self._removals[note.reason] += 1
        self._bus.emit(
            left := WorkerLeft(planned=note.reason in (Removal.RETIRED, Removal.CLOSED), address=gone.address)
        )
        if left.planned:
            self._planned[gone.address] = None
            return
        memory = note.reason == Removal.MEMORY
        group = self._groups.get(memory)
        # After KilledWorker, deaths under other tasks belong to the next computation.
        if group and group.killed and gone.running and not any(g in group.suspects for _, g, _, _ in gone.running):
            self._report(group, ongoing=False)
            group = None
        self._groups[memory] = group = group or Group(gone, note.reason)
        failed = {key for when, key in self._failed_downloads if abs(when - gone.time) < _FETCH_SECONDS}
        group.add(gone, note, [key for key in gone.results if key in failed])
        if gone.batch_job in group.unanswered and gone.batch_job:
            self._bus.emit(BatchJobLost(gone.batch_job))

    def _report(self, group: Group, ongoing: bool) -> None:
        group.id, group.changed = group.id or self._episodes.new_id(), False
        group.workers_after = len(self._scheduler.workers)
        self._episodes.put(group.record(group.id, ongoing, self._scheduler.worker_ttl or 0.0))

    def report(self, status: Status) -> None:
        status.tables["worker_removals_total"] = self._removals.copy()
        status.values["killed_worker_tasks_total"] = self._killed


def _removal_for(reason: str) -> Removal:
    """``reason`` is the one that the worker gave as it closed."""
    if reason.startswith("signal"):
        return Removal.SIGNAL
    return Removal.ERROR if reason.endswith(("-error", "-fail-hard")) else Removal.CLOSED


def _hear_nanny(gone: Exit, pid: int, log: Any) -> None:
    gone.awaits_nanny, gone.restarted = False, log is not None
    ending = re.compile(rf"process {pid} (?:was killed by|exited with) ((?:signal|status) \d+)")
    gone.ending = next((match[1] for entry in log or () if (match := ending.search(entry[-1][:1000]))), None)


def _done(group: Any) -> int:
    return int(group.states["memory"] + group.states["released"] + group.states["forgotten"])
