"""Tasks that run for long, and what they may be waiting for: their children, or a lock."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from itertools import islice
from typing import Any

from dask_vitals.model import PendingWork, Shape
from dask_vitals.scheduler.core.ledger import brief
from dask_vitals.scheduler.core.owners import WORKER_CLIENT
from dask_vitals.scheduler.core.slicing import batches
from dask_vitals.scheduler.jobs import Jobs
from dask_vitals.scheduler.jobs.totals import JobTotals
from dask_vitals.scheduler.symptoms.pending.peers import peers_of
from dask_vitals.scheduler.symptoms.pending.samples import PendingSample, PendingSamples, about, finishes, silence_of
from dask_vitals.scheduler.symptoms.pending.task_stacks import MOST_TASKS, StackSampler
from dask_vitals.scheduler.taps.handlers import Handlers

_LONG_SECONDS = 2.0
_MOST_GROUPS = 6
_MOST_LOCKS = 3
_MOST_OLD_TASKS = 200
_UNLIKE_ITS_PEERS = 3  # From this many times their mean it is recorded. The diagnosis asks for more.


class PendingOnTasks:
    def __init__(self, scheduler: Any, handlers: Handlers, jobs: Jobs, sampler: StackSampler, threshold: float) -> None:
        self._scheduler, self._sampler, self._threshold = scheduler, sampler, threshold
        self._finished, self._jobs = handlers.timers["task-finished"], jobs
        self._ages: dict[Any, tuple[str, float]] = {}  # By key, with the group's name, as of the last look.
        self._longest: dict[str, float] = {}  # By group, of tasks that have ended.

    def find(self) -> PendingSamples:
        scheduler, oldest, old_total, running, unstarted = self._scheduler, list[tuple[float, int, Any]](), 0, 0, 0
        for workers in batches(list(dict.values(scheduler.workers)), 10):
            for worker in workers:
                if worker.processing and not silence_of(scheduler, worker):
                    unstarted += max(0, len(worker.processing) - len(worker.executing))
                    for task, age in worker.executing.items():
                        if task.processing_on is worker:
                            running += task not in worker.long_running
                            old_total += age >= _LONG_SECONDS
                            if age >= _LONG_SECONDS:
                                keep = heapq.heappush if len(oldest) < _MOST_OLD_TASKS else heapq.heappushpop
                                keep(oldest, (age, id(task), task))
            yield None
        old = [(age, task) for age, _, task in sorted(oldest, reverse=True) if task.processing_on]
        self._note_ages(old)
        # A task that has given up its thread waits by design, but it may still hold a lock.
        blocking = [(age, task) for age, task in old if task not in task.processing_on.long_running and not task.actor]
        yield from [self._children(blocking, running, unstarted), *self._locks(old, old_total)]
        yield from self._long_tasks(blocking)

    def _note_ages(self, old: list[tuple[float, Any]]) -> None:
        before, self._ages = self._ages, {task.key: (task.group.name, age) for age, task in old}
        groups = self._scheduler.task_groups
        for key, (group, age) in before.items():
            if getattr(self._scheduler.tasks.get(key), "state", "memory") != "processing":
                self._longest[group] = max(self._longest.get(group, 0.0), age)
        self._longest = {group: age for group, age in self._longest.items() if group in groups}

    def _long_tasks(self, old: list[tuple[float, Any]]) -> PendingSamples:
        groups: dict[tuple[Any, JobTotals | None], list[tuple[float, Any]]] = {}
        for age, task in old:
            if task.processing_on:
                groups.setdefault((task.group, self._jobs.job_of(task)), []).append((age, task))
            yield None
        found = []
        for (group, job), tasks in groups.items():
            if tasks[0][1].processing_on:
                longest = round(self._longest.get(group.name, 0.0), 1)
                found.append((tasks, peers_of(self._scheduler, tasks[0][1], job, longest), job.id if job else 0))
            yield None
        found.sort(key=lambda item: not item[1].done)  # Those without peers must not crowd out a straggler.
        for tasks, peers, number in found[:_MOST_GROUPS]:
            (age, task), worker = tasks[0], tasks[0][1].processing_on
            if worker is None:
                continue
            unusual = peers.done > 0 and age >= _UNLIKE_ITS_PEERS * peers.mean_seconds
            pending_work = PendingWork(
                Shape.LONG_TASK,
                seconds=age,
                tasks=len(tasks),
                running=len(worker.executing),
                peers=peers,
                cpu=round(worker.metrics.get("cpu", 0) / 100, 2),
                stacks=self._sampler.look([task]) if unusual and age >= self._threshold / 2 else None,
                **about(self._scheduler, task, [worker]),
            )
            yield PendingSample(f"long {task.group.name} {number}", pending_work, finishes(task), task.run_id, unusual)

    def _pending_child(self) -> Any:
        """A task that another task has submitted."""
        scheduler = self._scheduler
        inner = [key for key in islice(scheduler.client_comms, 200) if key.startswith(WORKER_CLIENT)]
        wanted = (task for key in inner[:5] for task in islice(scheduler.clients[key].wants_what, 100))
        return next((task for task in wanted if task.state in ("queued", "processing", "waiting")), None)

    def _progress_of_children(self) -> object:
        """It changes while they get on. One that waits for its turn gets on with any other work."""
        if (child := self._pending_child()) is None:
            return None
        is_running = child.processing_on is not None and child in child.processing_on.executing
        return child.prefix.state_counts["memory"], None if is_running else self._finished.calls

    def _children(self, old: list[tuple[float, Any]], running: int, unstarted: int) -> PendingSample | None:
        scheduler = self._scheduler
        if not old or len(old) < min(running, _MOST_OLD_TASKS) or not (unstarted or scheduler.queued):
            return None
        if (child := self._pending_child()) is None:
            return None
        # The youngest too, since those are the likeliest to be children that are getting on.
        chosen = [
            task for _, task in (old if len(old) <= MOST_TASKS else old[: MOST_TASKS // 2] + old[-MOST_TASKS // 2 :])
        ]
        pending_work = PendingWork(
            Shape.CHILDREN_WAIT,
            seconds=old[-1][0],
            tasks=unstarted + len(scheduler.queued),
            running=running,
            stacks=self._sampler.look(chosen) if old[-1][0] >= self._threshold / 2 else None,
            **about(scheduler, old[0][1]),
        )
        return PendingSample("children", pending_work, finishes(child), self._finished.calls)

    def _locks(self, old: list[tuple[float, Any]], old_total: int) -> PendingSamples:
        locks = self._scheduler.extensions.get("semaphores")
        pending = islice(reversed(locks.metrics["pending"].items()), 500) if locks else ()
        for name, waiters in [(name, waiters) for name, waiters in pending if waiters > 0][:_MOST_LOCKS]:
            granted = locks.metrics["acquire_total"]
            before = granted.get(name, 0)
            # Whoever holds the lock has run since before its waiters began to wait.
            suspects = [task for age, task in old if age >= self._threshold / 2]
            pending_work = PendingWork(
                Shape.LOCK_WAIT,
                tasks=waiters,
                lock=brief(name, 80),
                running=len(suspects) if len(suspects) < _MOST_OLD_TASKS else old_total,
                stacks=self._sampler.look(suspects),
                **about(self._scheduler, suspects[-1] if suspects else None),
            )
            mark = before, self._progress_of_children()  # The holder may be waiting for those.
            yield PendingSample(f"lock {name}", pending_work, _grants_again(granted, name, before), mark)


def _grants_again(granted: dict[Any, int], name: Any, before: int) -> Callable[[], bool]:
    return lambda: granted.get(name, 0) > before
