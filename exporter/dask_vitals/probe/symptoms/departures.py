"""Notes why each worker left and what it was running, and groups the departures that were not planned."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from time import monotonic
from typing import Any

from dask_vitals.model import REMOVAL_REASONS, Departures, Removal, Status
from dask_vitals.probe.core.episodes import Episodes
from dask_vitals.probe.core.ledger import brief, wall_time
from dask_vitals.probe.core.signal import Signal
from dask_vitals.probe.tables.workers import Workers

_NOTICE_SECONDS = 1.5  # A nanny's report can arrive after the removal itself.
# Workers are often stopped just before their scheduler, and that is no incident.
_SHUTDOWN_SECONDS = 5.0
_BURST_SECONDS = 10.0
_QUIET_SECONDS = 30.0
_MOST_TASKS = 300
_MOST_NOTES = 5000


@dataclass
class Note:
    """What is known of a worker before its removal."""

    reason: str
    executing: list[Any] = field(default_factory=list)
    limit: int = 0
    threads: int = 0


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
    client: str | None


class Group:
    def __init__(self, first: Exit, reason: str) -> None:
        self.id: int | None = None
        self.first, self.started_wall = first, wall_time(first.time)
        self.memory = reason == Removal.MEMORY
        self.times: list[float] = []
        self.reasons: Counter[str] = Counter()
        self.suspects: Counter[Any] = Counter()  # By task group.
        self.deaths: dict[Any, Counter[Any]] = {}  # By task group, then key.
        self.progress: dict[Any, tuple[int, int]] = {}
        self.clients: set[str] = set()
        self.killed = self.burst = self.limit = self.threads = 0
        self.lost_work = self.changed = False

    def add(self, gone: Exit, note: Note) -> None:
        self.times = [time for time in self.times if gone.time - time <= _BURST_SECONDS] + [gone.time]
        self.burst = max(self.burst, len(self.times))
        self.reasons[note.reason] += 1
        self.killed += gone.killed
        self.lost_work |= gone.lost_work
        self.limit, self.threads = note.limit or self.limit, note.threads or self.threads
        self.clients.update([gone.client] if gone.client else [])
        self.suspects.update({group for _, group, _, _ in gone.running})
        for key, group, done, total in gone.running:
            self.deaths.setdefault(group, Counter())[key] += 1
            self.progress[group] = max(self.progress.get(group, (0, 0)), (done, total))
        self.changed = True

    def record(self, number: int, ongoing: bool) -> Departures:
        group = self.suspects.most_common(1)[0][0] if self.suspects else None
        deaths, (done, total) = self.deaths.get(group, Counter()), self.progress.get(group, (0, 0))
        return Departures(
            id=number,
            started=self.started_wall,
            duration=round(self.times[-1] - self.first.time, 3),
            ongoing=ongoing,
            reasons=dict(self.reasons),
            workers_before=self.first.workers_before,
            most_at_once=self.burst,
            lost_work=self.lost_work,
            killed_tasks=self.killed,
            prefix=None if group is None else brief(group.prefix.name, 80),
            tasks_total=total,
            tasks_done=done,
            tasks_involved=len(deaths),
            most_deaths_of_one_task=max(deaths.values(), default=0),
            worker_limit=self.limit,
            worker_threads=self.threads,
            client=brief(next(iter(self.clients))) if len(self.clients) == 1 else None,
        )


class Leavers(Signal):
    name, provides = "departures", "lost workers"

    def __init__(self, scheduler: Any, episodes: Episodes, workers: Workers) -> None:
        super().__init__()
        self._scheduler = scheduler
        self._episodes = episodes
        self._workers = workers
        self._removals: dict[str, float] = dict.fromkeys(REMOVAL_REASONS, 0)
        self._killed = 0
        self._notes: dict[str, Note] = {}
        self._nannies: dict[str, str] = {}  # By the address of a worker that they restarted.
        self._pending: list[Exit] = []
        self._groups: dict[bool, Group] = {}

    def on_event(self, topic: str, event: dict[str, Any]) -> None:
        action = event.get("action")
        if topic == "worker-restart-memory":
            self._note(self._worker_meant(event.get("worker")), Removal.MEMORY)
        elif action == "worker-ttl-timed-out":
            for address in event.get("workers", ()):
                self._note(address, Removal.TIMEOUT)
        elif action in ("closing-worker", "close-worker"):
            self._note(topic, Removal.SIGNAL if str(event.get("reason")).startswith("signal") else Removal.CLOSED)
        elif action == "remove-worker" and topic == "all" and "processing-tasks" in event:
            self._removed(event)

    def _worker_meant(self, address: Any) -> Any:
        """A nanny whose new worker dies at once still reports the address of the one before."""
        workers = self._scheduler.workers
        if not isinstance(address, str):
            return None
        if address in workers:
            if len(self._nannies) > _MOST_NOTES:
                self._nannies.clear()
            self._nannies[address] = workers[address].nanny
        elif nanny := self._nannies.get(address):
            return next((worker.address for worker in dict.values(workers) if worker.nanny == nanny), address)
        return address

    def _note(self, address: Any, reason: str) -> None:
        if not isinstance(address, str) or (address in self._notes and reason != Removal.MEMORY):
            return
        note = self._notes[address] = Note(reason)
        if worker := self._scheduler.workers.get(address):
            note.executing = [task.key for task in islice(worker.executing, _MOST_TASKS)]
            note.limit, note.threads = worker.memory_limit or 0, worker.nthreads
        if len(self._notes) > _MOST_NOTES:
            del self._notes[next(iter(self._notes))]

    def _removed(self, event: dict[str, Any]) -> None:
        if self._scheduler.status.name != "running":
            return
        address, keys, known = event["worker"], event["processing-tasks"], self._scheduler.tasks
        note = self._notes.get(address, Note(""))
        assigned = [task for key in islice(keys, _MOST_TASKS) if (task := known.get(key))]
        running = [known[key] for key in note.executing if key in keys and key in known]
        running = running or sorted(assigned, key=lambda task: task.priority or ())[: max(1, note.threads)]
        planned = event.get("expected") or "restart" in str(event.get("stimulus_id"))
        wanting = {client.client_key for task in running for client in task.who_wants or ()}
        everyone = self._scheduler.client_comms
        wanting = wanting & everyone.keys() or (set(everyone) if len(everyone) == 1 and running else set())
        gone = Exit(
            time=monotonic(),
            address=address,
            workers_before=len(self._scheduler.workers) + 1,
            lost_work=bool(keys or event.get("lost-computed-tasks") or event.get("lost-scattered-tasks")),
            killed=sum(task.state == "erred" for task in {*assigned, *running}),
            default_reason=Removal.RETIRED if planned else Removal.UNKNOWN,
            running=[(task.key, task.group, _done(task.group), len(task.group)) for task in running],
            client=wanting.pop() if len(wanting) == 1 else None,
        )
        self._killed += gone.killed
        self._pending.append(gone)

    def on_beat(self, now: float) -> None:
        for _ in range(50):
            if not self._pending or (now - self._pending[0].time < _NOTICE_SECONDS and not self._explained()):
                break
            self._file(self._pending.pop(0))
        for memory, group in list(self._groups.items()):
            if now - group.times[-1] > _QUIET_SECONDS:
                self._report(self._groups.pop(memory), ongoing=False)
            elif group.changed and (memory or now - group.first.time > _SHUTDOWN_SECONDS):
                self._report(group, ongoing=True)

    def _explained(self) -> bool:
        return self._notes.get(self._pending[0].address, Note("")).reason == Removal.MEMORY

    def _file(self, gone: Exit) -> None:
        note = self._notes.pop(gone.address, Note(gone.default_reason))
        if gone.default_reason == Removal.RETIRED and note.reason in (Removal.CLOSED, Removal.SIGNAL):
            note.reason = Removal.RETIRED
        self._removals[note.reason] += 1
        if note.reason in (Removal.RETIRED, Removal.CLOSED):
            self._workers.retired += 1
            return
        memory = note.reason == Removal.MEMORY
        group = self._groups.get(memory)
        # After KilledWorker, deaths under other tasks belong to the next computation.
        if group and group.killed and gone.running and not any(g in group.suspects for _, g, _, _ in gone.running):
            self._report(group, ongoing=False)
            group = None
        self._groups[memory] = group = group or Group(gone, note.reason)
        group.add(gone, note)

    def _report(self, group: Group, ongoing: bool) -> None:
        group.id, group.changed = group.id or self._episodes.new_id(), False
        self._episodes.put(group.record(group.id, ongoing))

    def report(self, status: Status) -> None:
        status.tables["worker_removals_total"] = self._removals.copy()
        status.values["killed_worker_tasks_total"] = self._killed


def _done(group: Any) -> int:
    return int(group.states["memory"] + group.states["released"] + group.states["forgotten"])
