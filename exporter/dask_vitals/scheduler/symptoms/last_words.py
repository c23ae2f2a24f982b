"""Fetches the file that a dead worker left, through any process on its machine."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from typing import Any

from dask_vitals.model import MemoryPart, MemorySplit, TaskPlace
from dask_vitals.scheduler.core import shipping
from dask_vitals.scheduler.core.asking import Questions
from dask_vitals.scheduler.symptoms.splits import AssignedTask, Locate, at_death, split_of
from dask_vitals.worker.last_words import collect


@dataclass
class DeadWorker:
    pid: int
    id: str
    threads: int
    readers: list[str]  # The addresses of its nanny and of other workers on its machine.
    assigned: list[AssignedTask]  # The likeliest to have been running come first.
    locate: Locate
    report: dict[str, Any] | None  # The latest that is known.
    stacks: list[dict[str, Any]] = field(default_factory=list)
    is_asking: bool = False
    is_complete: bool = False

    def ask(self, questions: Questions) -> None:
        """Call it until it ``is_complete``. The scheduler's own machine is tried last."""
        if self.is_asking:
            return
        if not self.readers:
            self.read_here()
            return
        arguments = {"function": shipping.collector(), "args": pickle.dumps((self.pid, self.id), protocol=4)}
        self.is_asking = questions.ask(self.readers[0], "run", self._answered, **arguments)

    def read_here(self) -> None:
        self._hear(collect(self.pid, self.id))

    def _answered(self, answer: Any) -> None:
        self.is_asking, self.readers = False, self.readers[1:]
        if isinstance(answer, dict) and answer.get("status") == "OK":
            self._hear(answer["result"])

    def _hear(self, words: dict[str, Any] | None) -> None:
        self.is_complete = True
        if words is not None:
            reports = filter(None, (self.report, words["report"]))
            self.report, self.stacks = max(reports, key=lambda one: one["serial"], default=None), words["threads"]
        for frames in (*self.stacks, *(self.report["tasks"] if self.report else ())):
            self.locate(frames["place"])  # So that the client has answered by the time that it counts.

    def split(self, rss: int) -> MemorySplit | None:
        if self.report is None:
            return None
        stacks = self.stacks or self._only_suspect(self.report, rss)
        report = at_death(self.report, stacks, rss, [task.key_id for task in self.assigned])
        return split_of(report, self.assigned, self.threads, self.locate)

    def _only_suspect(self, report: dict[str, Any], rss: int) -> list[dict[str, Any]]:
        """Without stacks, growth that no report shows is a task's only if it ran alone, and no data was on the move."""
        movable = report["parts"][MemoryPart.RESULTS] + sum(task.inputs for task in self.assigned)
        unseen, ran_alone = rss - report["rss"], self.threads == 1 or len(self.assigned) == 1
        is_clear = ran_alone and unseen > max(4 * movable, report["fatal"] / 10)
        return [{"thread": None, "place": None}] if is_clear else []

    def crash(self) -> TaskPlace | None:
        return next((self.locate(stack["place"]) for stack in self.stacks if stack["faulted"]), None)
