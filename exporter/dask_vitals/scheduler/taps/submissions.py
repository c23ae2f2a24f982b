"""What the accounting of jobs needs to know of one graph. None of it refers to the graph's payload."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice
from time import monotonic
from typing import Any

from dask_vitals.model import BUILD_FIELD, BUILT_FIELD, NAME_FIELD, ORIGIN_FIELD, PERSIST_FIELD, SITE_FIELD
from dask_vitals.scheduler.core.ledger import brief

_SAMPLED_KEYS = 8
_LONGEST_BUILD_SECONDS = 86400.0
OF_FUTURES = (({"type": "Future"},), [{"type": "Future"}])  # Over a network, a list arrives as a tuple.


class Submission:
    """Times are those of the monotonic clock."""

    site: str | None = None
    origin: Any = None
    collections: Any = None
    client_seconds: float | None = None
    name: str | None = None
    built_lines: Any = None
    persists = False
    calls = 1  # It stands for that many, if they were counted in bulk.
    rejected = True  # Until its tasks exist.
    was_refused = False  # By the guard.
    earlier_tasks = 0  # Of the graphs before it in the same message: a client sends its graphs in batches.
    rss_at_entry = 0
    new_tasks = 0
    new_groups: Sequence[Any] = ()
    sample: Sequence[Any] = ()
    buffers: dict[int, int] | None = None  # Of a large graph, by fingerprint.

    def __init__(self, message: dict[str, Any], nbytes: int) -> None:
        """Takes what a watched client added out of the message."""
        self.client: str = message["client"]
        self.keys: Collection[Any] = message["keys"]
        self.nbytes = nbytes
        self.started = self.arriving = self.entered = self.built = monotonic()
        if type(metadata := message.get("span_metadata")) is dict:
            self.collections = metadata.get("collections")
            if len(metadata) > 1:
                self.site = brief(metadata.pop(SITE_FIELD, None), 100)
                self.name = metadata.pop(NAME_FIELD, None)
                self.built_lines = metadata.pop(BUILT_FIELD, None)
                self.persists = metadata.pop(PERSIST_FIELD, None) is True
                self.origin, seconds = metadata.pop(ORIGIN_FIELD, None), metadata.pop(BUILD_FIELD, None)
                if type(seconds) is float and 0 <= seconds < _LONGEST_BUILD_SECONDS:
                    self.client_seconds = seconds
                    self.started -= seconds
        self.single = len(self.keys) == 1 and self.collections in OF_FUTURES

    def began_arriving(self, when: float) -> None:
        self.started -= self.arriving - when
        self.arriving = when

    def note_tasks(self, scheduler: Any, graph: dict[Any, Any], tasks_before: int, groups_before: int) -> None:
        """Dask's table of groups is in the order of their making, so the new ones are its last."""
        self.rejected, self.new_tasks = False, max(0, len(scheduler.tasks) - tasks_before)
        added = max(0, len(scheduler.task_groups) - groups_before)
        self.new_groups = list(islice(reversed(scheduler.task_groups.values()), added))
        if len(graph) == 1:
            self.sample = list(graph)
        else:
            ends = self.keys, graph, reversed(graph)
            self.sample = [key for keys in ends for key in islice(keys, _SAMPLED_KEYS)]
