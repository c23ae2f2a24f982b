"""What work costs in the scheduler's memory. Every multiplier that the probe or a diagnosis uses is here."""

from __future__ import annotations

from dask_vitals.model.measures import KiB, MiB
from dask_vitals.model.vocabulary import RELAYED

BYTES_PER_TASK = 4000  # Measured at 3.5 to 5 kB.
PICKLE_BYTES_PER_TASK = 300
BYTES_PER_MESSAGE = 4 * KiB  # A graph's own bookkeeping, however few its tasks.
BYTES_PER_MODULE = 256 * KiB
BYTES_PER_PREFIX = 2200
BYTES_PER_GROUP = 1500
BYTES_PER_SPAN = 1500
ORDINARY_IMPORTS = 256 * MiB  # Such as pandas, with the first DataFrame graph.
LARGE_MESSAGE = 64 * KiB
LARGEST_LOGGED_MESSAGE = 10**6
UNPICKLED_TIMES = 50  # Python objects can take this many times their pickled size.
WORST_COPIES = 3  # Of work that is under way, while it is unpacked and passed on.


def least(nbytes: int, tasks: int) -> int:
    """The memory that work cannot do without."""
    return max(nbytes, tasks * BYTES_PER_TASK // 2)


def usual(nbytes: int, tasks: int) -> int:
    return nbytes + tasks * BYTES_PER_TASK


def copies(source: str, nbytes: int) -> float:
    """How many more copies of a message may appear soon after it."""
    if source in RELAYED:
        return 1.5
    return 4 if nbytes >= LARGE_MESSAGE else 10


def certain_growth(nbytes: int, tasks: int) -> float:
    return nbytes + tasks * BYTES_PER_TASK / 2


def possible_growth(nbytes: int, tasks: int, more_copies: float) -> float:
    """What may come on top of the certain growth."""
    return nbytes * more_copies + tasks * BYTES_PER_TASK * 3


def most_relayed(inflight: int, shared_process: bool) -> int:
    """The most that a result or a scatter can explain. In a shared process the rest may be the user's copies."""
    return int(inflight * (1.1 if shared_process else 2.5))


def most_unpacked(nbytes: int, tasks: int, shared_process: bool = False) -> int:
    """The same for whatever the scheduler unpickles."""
    if shared_process:
        return 10 * nbytes + 2 * tasks * BYTES_PER_TASK
    return UNPICKLED_TIMES * nbytes + 6 * tasks * BYTES_PER_TASK


def is_mostly_data(nbytes: int, tasks: int, growth: int) -> bool:
    """Whether a graph's data outweighs its tasks. Growth beyond the tasks' own counts as unpacked data."""
    data = nbytes - tasks * PICKLE_BYTES_PER_TASK
    unpacked = min(growth - 2 * tasks * BYTES_PER_TASK, UNPICKLED_TIMES * data)
    return max(1.5 * data, unpacked) > tasks * BYTES_PER_TASK


def outgrows_its_data(nbytes: int, growth: int) -> bool:
    """For a graph that is not counted yet: data stops growing once it is unpacked, and tasks go on."""
    return growth > 10 * nbytes


def for_more_tasks(before: int, after: int) -> float:
    """New tasks need memory, and a running task needs more than a waiting one."""
    return (2 * max(0, after - before) + after / 2) * BYTES_PER_TASK


def is_out_of_proportion(nbytes: int, tasks: int, building_growth: int) -> bool:
    """Whether materialising or ordering a graph took more than its tasks and its bytes can explain."""
    return building_growth > 4 * nbytes + 6 * tasks * BYTES_PER_TASK


def payload_explains(sent: int, messages: int, growth: int) -> bool:
    """Whether what the scheduler sent to a worker can be what fills it."""
    return sent >= messages * LARGE_MESSAGE // 4 and growth <= sent * UNPICKLED_TIMES // 2


def to_hold_tasks(tasks: int) -> int:
    """Enough for a graph's tasks at their dearest, while it is built."""
    return tasks * BYTES_PER_TASK * 7 // 4


def largest_graph(room: int) -> int:
    """It is received, unpacked and sent on, and each of those may be a copy."""
    return room // WORST_COPIES


def to_send_from_a_worker(nbytes: int) -> int:
    """Text is the worst: it can double as UTF-8, and that is held by each string, the pickle and its buffer."""
    return 7 * nbytes
