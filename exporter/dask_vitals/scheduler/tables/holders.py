"""Estimates what holds the scheduler's memory for the long term."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Generator
from itertools import islice
from typing import Any

from dask_vitals.model import HOLDERS, Cause, Status, costs
from dask_vitals.scheduler.core import internals
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.core.sizes import estimate
from dask_vitals.scheduler.core.slicing import Walk
from dask_vitals.scheduler.tables.messages import MessageLogs
from dask_vitals.scheduler.tables.tasks import Tasks
from dask_vitals.scheduler.taps.graphs import Graphs
from dask_vitals.scheduler.taps.uploads import Uploads

_MOST_ITEMS = 2000
_EVENTS_PER_TOPIC = 9


def _weigh(items: Collection[Any], most: int = _MOST_ITEMS, newest: bool = False) -> Generator[None, None, int]:
    """Those beyond the sample count as its median, so that one huge item is counted once."""
    sample = list(islice(reversed(items) if newest else items, most))  # type: ignore[call-overload]
    unseen, sizes = len(items) - len(sample), []
    for item in sample:
        sizes.append(estimate(item))
        yield
    return sum(sizes) + (unseen * statistics.median_low(sizes) if sizes else 0)


class Holders(Signal):
    name, provides = "holders", "what holds the memory in a leak"
    period = 2.0

    def __init__(self, scheduler: Any, tasks: Tasks, uploads: Uploads, graphs: Graphs) -> None:
        super().__init__()
        self.held: dict[str, float] = dict.fromkeys(HOLDERS, 0)
        self._scheduler = scheduler
        self._tasks = tasks
        self._uploads = uploads
        self._graphs = graphs
        self._messages = MessageLogs(scheduler)

    def walk(self) -> Walk:
        published = yield from self._published()
        logs = yield from self._logs()
        messages = yield from self._messages.weigh()
        plugins = yield from _weigh([*self._scheduler.worker_plugins.values(), *self._scheduler.nanny_plugins.values()])
        self.held = {
            Cause.PUBLISHED_DATA: published,
            Cause.TASK_ERRORS: self._errors(),
            Cause.TASK_HISTORY: self._history(),
            Cause.LOGS: logs,
            # Messages that share one object were each sent in full, but it came in only once.
            Cause.MESSAGE_LOG: min(messages, self._graphs.nbytes),
            Cause.PLUGIN_UPLOAD: plugins,
        }

    def _table(self, extension: str, name: str) -> dict[Any, Any]:
        found = self._scheduler.extensions.get(extension)
        return {} if found is None else getattr(found, name)

    def _published(self) -> Generator[None, None, int]:
        total = yield from _weigh(self._table("publish", "datasets").values())
        total += yield from _weigh(self._table("variables", "variables").values())
        for queue in list(islice(self._table("queues", "queues").values(), _MOST_ITEMS)):
            total += yield from _weigh(internals.queue_items(queue), most=50)
        return total

    def _logs(self) -> Generator[None, None, int]:
        topics = internals.event_topics(self._scheduler)
        sample, total = list(islice(reversed(topics.values()), _MOST_ITEMS)), 0
        for topic in sample:
            total += yield from _weigh(topic.events, _EVENTS_PER_TOPIC, newest=True)
        return total * len(topics) // max(1, len(sample))

    def _errors(self) -> float:
        # Dependants share the exception of the task that failed, so there are no more than were raised.
        kept = min(self._tasks.states["erred"], self._uploads.errors)
        return kept * self._uploads.error_bytes // max(1, self._uploads.errors)

    def _history(self) -> int:
        spans = self._table("spans", "spans")
        recent = list(islice(reversed(spans.values()), 200))
        # Spans keep every task group that they have seen.
        groups = sum(len(span.groups) for span in recent) * len(spans) // max(1, len(recent))
        return (
            len(self._scheduler.task_prefixes) * costs.BYTES_PER_PREFIX
            + max(groups, len(self._scheduler.task_groups)) * costs.BYTES_PER_GROUP
            + len(spans) * costs.BYTES_PER_SPAN
        )

    def report(self, status: Status) -> None:
        status.tables["memory_held_bytes"] = self.held
