"""What a worker's own probe measured. As with all records, a new field needs a default."""

from __future__ import annotations

from dataclasses import dataclass, field

from dask_vitals.model.vocabulary import MemoryPart


@dataclass(frozen=True)
class Built:
    """The user's line that built an operation, and what it called there."""

    site: str
    call: str
    by: str | None = None  # The columns by which its rows were last divided.
    reads: int = 1  # How many of its tasks read each chunk of its store.


@dataclass(frozen=True)
class TaskPlace:
    """Where a task was in the user's own code, and in which library call."""

    function: str | None = None
    line: int = 0
    site: str | None = None  # Its file is not always known.
    call: str | None = None
    built: Built | None = None  # Of the step that was running.
    cut: Built | None = None  # What set the size of its piece.


@dataclass(frozen=True)
class TaskMemory:
    prefix: str
    key: str
    held: int  # What it had added to its worker.
    asked: int = 0  # What it had allocated beyond that, and was filling.
    growing: bool = False
    inputs: int = 0
    peer_inputs: int = 0  # What other tasks of its operation take in.
    inputs_on_disk: bool = False
    place: TaskPlace | None = None
    step_inputs: int = 0  # The arrays and tables that its first step was called with, also where it made them itself.
    is_shuffled: bool = False  # Its input is one output of a shuffle.

    @property
    def needed(self) -> int:
        """At least. Inputs that were on disk are part of what it has added."""
        added = self.held + self.asked
        return max(added, self.inputs) if self.inputs_on_disk else added + self.inputs


@dataclass(frozen=True)
class MemorySplit:
    """One worker's memory at one time."""

    rss: int
    fatal: int  # Where its nanny or the kernel ends it.
    threads: int = 1
    parts: dict[str, int] = field(default_factory=dict)  # They add up to ``rss``.
    tasks: tuple[TaskMemory, ...] = ()  # The few that needed the most, the most first.
    large_tasks: int = 0  # Running tasks that had added a fiftieth of the limit.
    steps: int = 0  # From one task to the next, how often the kept part grew.
    shuffle: str | None = None  # "shuffle" or "rechunk", if one was under way.
    shuffle_in_memory: bool = False
    machine: int = 0  # The memory of its whole machine.
    trims_at_once: bool = False  # It was started with MALLOC_TRIM_THRESHOLD_=0.


@dataclass(frozen=True)
class JobFacts:
    """Of the job that an episode struck."""

    id: int
    site: str | None = None
    library: str | None = None
    finished_peak: int | None = None  # The most that a finished task of the same operation added to its worker.
    state: str | None = None  # As of the episode's last record.
    lost_workers: int = 0
    is_attended: bool = False  # A person sits at its client, and it has run only briefly.
    peaks: tuple[tuple[int, ...], ...] = ()  # Of finished tasks of that operation: each one's input, and what it added.


PART_OF_MEMORY_WORDS: dict[str, str] = {
    MemoryPart.TASKS: "running tasks",
    MemoryPart.RESULTS: "stored results",
    MemoryPart.SHUFFLE: "shuffle and rechunk buffers",
    MemoryPart.TRANSFERS: "transfers",
    MemoryPart.ALLOCATOR: "freed memory that the allocator holds",
    MemoryPart.KEPT: "unexplained memory",
    MemoryPart.BASELINE: "Python and its libraries",
}
