"""The words that records, metrics and messages share.

Each is a string too. Records hold them as plain strings, since a newer probe may write one that is not here.
"""

from __future__ import annotations

from enum import Enum, auto


class Word(str, Enum):
    """Like ``enum.StrEnum``, which Python 3.10 lacks."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name.lower()

    def __str__(self) -> str:
        return str.__str__(self)

    def __repr__(self) -> str:
        return str.__repr__(self)


class Kind(Word):
    MEMORY_SPIKE = auto()
    STALL = auto()
    OOM_KILL = auto()
    DEATH = auto()
    SILENCE = auto()
    MEMORY_LEAK = auto()
    WORKER_LOSS = auto()
    TASK_FAILURE = auto()
    STARVATION = auto()
    SLOW_CLIENT = auto()
    GUARD = auto()
    STUCK = auto()
    OVERLOAD = auto()
    INTERRUPTED = auto()
    JOB_FAILURE = auto()
    REGRESSION = auto()


class Cause(Word):
    UNKNOWN = auto()
    # The scheduler's memory
    GRAPH_DATA = auto()
    GRAPH_TASKS = auto()
    RESULT_GATHER = auto()
    SCATTER = auto()
    PUBLISHED_DATA = auto()
    TASK_ERRORS = auto()
    TASK_HISTORY = auto()
    LOGS = auto()
    GRAPH_SHAPE = auto()
    PLUGIN_UPLOAD = auto()
    MESSAGE_LOG = auto()
    # Its event loop
    GC = auto()
    GRAPH_BUILD = auto()
    HANDLER = auto()
    DASHBOARD = auto()
    NOT_RUNNING = auto()
    USER_CODE = auto()
    POLLING = auto()
    TINY_TASKS = auto()
    # Workers and tasks
    MEMORY_ALL_TASKS = auto()
    MEMORY_SKEWED_TASK = auto()
    MEMORY_TOO_MANY_THREADS = auto()
    SHUFFLE_BUFFERS = auto()
    MANY_AT_ONCE = auto()
    ALL_TASKS = auto()
    SOME_TASKS = auto()
    GRAPH_REJECTED = auto()
    PRIORITY_INVERSION = auto()
    TASK_CRASH = auto()
    HEARTBEAT_TIMEOUT = auto()
    WORKER_LEAK = auto()
    TASK_PAYLOAD = auto()
    MISSING_MODULE = auto()
    # Work that stands still
    UNMET_REQUIREMENT = auto()
    SILENT_WORKER = auto()
    STRAGGLER = auto()
    DEADLOCK = auto()
    SPILL_FAILED = auto()
    RESTART_LOOP = auto()
    PEERS_UNREACHABLE = auto()
    # Batch jobs
    WALLTIME = auto()
    # Why a job did not finish
    TASK_ERROR = auto()
    KILLED_WORKER = auto()
    INPUT_TOO_LARGE = auto()
    VERSION_MISMATCH = auto()
    SHUFFLE_FAILED = auto()
    LOST_DATA = auto()
    CLIENT_ERROR = auto()
    CANCELLED = auto()
    CLIENT_LEFT = auto()
    SCHEDULER_ENDED = auto()
    OUT_OF_MEMORY = auto()
    # A program that gets worse from run to run
    SLOWER_THAN_USUAL = auto()
    NEAR_MEMORY_LIMIT = auto()


class Severity(Word):
    INFO = auto()
    WARNING = auto()
    CRITICAL = auto()


class Phase(Word):
    IDLE = auto()
    CLIENT_BUILD = auto()
    GRAPH_RECEIVE = auto()
    GRAPH_BUILD = auto()
    COMPUTE = auto()
    RESULT_GATHER = auto()
    SCATTER = auto()


class Source(Word):
    """What a piece of work brings into the scheduler."""

    GRAPH = auto()
    RESULT_GATHER = auto()
    SCATTER = auto()
    PUBLISHED_DATA = auto()
    TASK_ERRORS = auto()
    PLUGIN = auto()
    HANDLER = auto()
    CLIENT = auto()
    OTHER = auto()


class Stage(Word):
    """How far a piece of work has come. Records and metrics call it the step."""

    RECEIVE = auto()
    DESERIALIZE = auto()
    MATERIALIZE = auto()
    ORDER = auto()
    TASK_STATES = auto()
    RESULT_GATHER = auto()
    SCATTER = auto()
    CLIENT_BUILD = auto()


class Place(Word):
    """Where the event loop's time went."""

    GC = auto()
    GRAPH_BUILD = auto()
    HANDLER = auto()
    DASHBOARD = auto()
    NOT_RUNNING = auto()
    IMPORTS = auto()
    OTHER_THREAD = auto()  # It held the GIL.
    UNKNOWN = auto()


class Shape(Word):
    """How pending work looks from the scheduler, before anyone asks why."""

    NO_WORKER_FITS = auto()
    SILENT_WORKER = auto()
    PAUSED_WORKERS = auto()
    NOT_STARTED = auto()
    LONG_TASK = auto()
    CHILDREN_WAIT = auto()
    LOCK_WAIT = auto()
    RESTARTS = auto()
    GATHER_WAIT = auto()
    CLIENT_BUILD = auto()
    GRAPH_RECEIVE = auto()
    GRAPH_BUILD = auto()


class Role(Word):
    """How an object came to be in a graph."""

    INPUT = auto()
    ARGUMENT = auto()
    CLOSURE = auto()


class Library(Word):
    """Those whose own terms the advice speaks in. Any other is only named."""

    XARRAY = auto()
    ARRAY = "dask.array"
    DATAFRAME = "dask.dataframe"
    BAG = "dask.bag"
    DELAYED = "dask.delayed"
    FUTURES = auto()
    JOBLIB = auto()
    LSDB = auto()


class Outcome(Word):
    """The state of a job."""

    RUNNING = auto()
    FINISHED = auto()
    FAILED = auto()
    CANCELLED = auto()
    INTERRUPTED = auto()  # The scheduler stopped or died, or was no longer watched.


class Raiser(Word):
    """Where the error that failed a job arose."""

    TASK = auto()
    SCHEDULER = auto()  # It gave a task up.
    GRAPH = auto()  # In the scheduler, while it took the graph in.
    CLIENT_BUILD = auto()
    CLIENT_SEND = auto()
    CLIENT_FETCH = auto()
    LOCAL = auto()  # In a scheduler inside the client, which bypassed the cluster.


class GivenUp(Word):
    """How a job's tasks came to be no longer wanted."""

    CANCEL = auto()
    INTERRUPT = auto()
    LOST_DATA = auto()
    CLOSED = auto()
    VANISHED = auto()
    DROPPED = auto()


class Part(Word):
    """Of a job's wall time, in the order in which they happen."""

    CLIENT_BUILD = auto()
    GRAPH_RECEIVE = auto()
    GRAPH_BUILD = auto()
    WAITING = auto()
    COMPUTE = auto()
    RESULT_GATHER = auto()


class Use(Word):
    """Of the workers' threads."""

    CPU = auto()
    WAITING = auto()  # Inside a task, for I/O, the GIL or a core.
    UNKNOWN = auto()  # Inside a task, whose worker has not said how.
    FAILED = auto()
    KILLED = auto()  # In tasks whose workers left under them.
    CANCELLED = auto()
    TRANSFER = auto()
    SPILL = auto()
    IDLE = auto()


class Idle(Word):
    """Why a worker's thread had no task."""

    NARROW = auto()  # No task was ready anywhere.
    MISPLACED = auto()  # Ready tasks waited at another worker.
    RESOURCE = auto()  # Ready tasks needed what no worker had free.
    WORKER_LOOP = auto()
    SCHEDULER = auto()  # Its next task was with the scheduler, or on its way.
    FETCHING = auto()
    PAUSED = auto()
    STARTING = auto()  # Its worker imported modules.
    DEAD = auto()  # Its worker had said its last word, and was not yet known to be lost.
    UNKNOWN = auto()


class FindingCause(Word):
    """The cause of a finding about a job."""

    TINY_TASKS = auto()
    IDLE_WORKERS = auto()
    SKEW = auto()
    SPILL = auto()
    TRANSFER = auto()
    NOT_ON_CPU = auto()
    SLOWER_THAN_USUAL = auto()
    NEAR_MEMORY_LIMIT = auto()
    OVERSUBSCRIBED = auto()
    BUSY_MACHINE = auto()
    RECOMPUTED = auto()
    RESENT_DATA = auto()
    WORKER_LOOP = auto()
    TASK_PAYLOAD = auto()
    SLOW_WORKER = auto()
    MISPLACED_TASKS = auto()
    SCHEDULER_BOUND = auto()
    SLOW_CALL = auto()
    UNKNOWN = auto()


class MemoryPart(Word):
    """Of a worker's memory."""

    TASKS = auto()
    RESULTS = auto()
    SHUFFLE = auto()
    TRANSFERS = auto()
    ALLOCATOR = auto()  # Only in older recordings: asking glibc for it stalls a worker.
    KEPT = auto()  # What is left. It is a leak if it grows from task to task.
    BASELINE = auto()


class Removal(Word):
    """Why a worker left."""

    RETIRED = auto()
    CLOSED = auto()
    MEMORY = auto()
    SIGNAL = auto()
    TIMEOUT = auto()
    ERROR = auto()  # It closed itself, after an exception in Dask's own code.
    UNKNOWN = auto()


class Ending(Word):
    """Why a batch system ended a job."""

    WALLTIME = auto()
    MEMORY = auto()
    PREEMPTED = auto()
    NODE_FAILURE = auto()
    REQUEUED = auto()
    CANCELLED = auto()
    UNKNOWN = auto()


DEATHS = (Kind.DEATH, Kind.OOM_KILL)
PHASES: tuple[str, ...] = tuple(Phase)
# Okabe and Ito's palette, which colour-blind readers can tell apart. Used by every chart.
PHASE_COLOURS: dict[str, str] = {
    Phase.IDLE: "#999999",
    Phase.CLIENT_BUILD: "#F0E442",
    Phase.GRAPH_RECEIVE: "#E69F00",
    Phase.GRAPH_BUILD: "#D55E00",
    Phase.COMPUTE: "#009E73",
    Phase.RESULT_GATHER: "#56B4E9",
    Phase.SCATTER: "#CC79A7",
}
BUILD_STEPS: tuple[str, ...] = (Stage.DESERIALIZE, Stage.MATERIALIZE, Stage.ORDER, Stage.TASK_STATES)
GRAPH_STEPS: tuple[str, ...] = (Stage.RECEIVE, *BUILD_STEPS)
OFF_LOOP_STEPS: tuple[str, ...] = (Stage.MATERIALIZE, Stage.ORDER)
STEP_PHASES: dict[str, str] = {
    **dict.fromkeys(BUILD_STEPS, Phase.GRAPH_BUILD),
    Stage.RECEIVE: Phase.GRAPH_RECEIVE,
    Stage.RESULT_GATHER: Phase.RESULT_GATHER,
    Stage.SCATTER: Phase.SCATTER,
    Stage.CLIENT_BUILD: Phase.CLIENT_BUILD,
}
TASK_STATES = ("released", "waiting", "no-worker", "queued", "processing", "memory", "erred")
UNFINISHED_STATES = ("waiting", "no-worker", "queued", "processing")
HOLDERS = (
    Cause.PUBLISHED_DATA,
    Cause.TASK_ERRORS,
    Cause.TASK_HISTORY,
    Cause.LOGS,
    Cause.MESSAGE_LOG,
    Cause.PLUGIN_UPLOAD,
)
# Sources whose bytes leave the scheduler again when the transfer ends.
RELAYED: tuple[str, ...] = (Source.RESULT_GATHER, Source.SCATTER)
REMOVAL_REASONS: tuple[str, ...] = tuple(Removal)
SEVERITY_RANKS: dict[str, int] = {severity: rank for rank, severity in enumerate(Severity)}

CLIENT_TOPIC = "dask-vitals"  # Where watched clients log their events.
SITE_FIELD = "dask_vitals_site"  # Added to a graph's span metadata.
ORIGIN_FIELD = "dask_vitals_origin"  # The same.
PERSIST_FIELD = "dask_vitals_persist"  # The same.
BUILD_FIELD = "dask_vitals_build"  # The same: the seconds that the client took.
READ_HANDLER = "dask_vitals_read"  # Of the scheduler. It gives the recording in steps.
NEWS_TOPIC = "dask-vitals-news"  # What the probe sends to one watched client.
SERIALISATION = "message serialisation"  # The subject of a stall in Dask's protocol code.
FOREIGN_CODE = "foreign"  # Among samples of the loop: code that is neither Dask's nor Python's.
RUN_ON_SCHEDULER = "run_on_scheduler"  # The subject of a user's own call.
GUARD = "<guard>"  # In place of the package that raised.
CUTTERS = ("chunk", "rechunk", "repartition")  # Calls that do nothing but set the size of the pieces.
PICKLING_PACKAGES = ("python", "dask", "distributed", "cloudpickle")
BUILT_FIELD = "dask_vitals_built"  # The same: the lines that built its tasks.
NAME_FIELD = "dask_vitals_name"  # The same.
LOCAL = "local"  # The address of a run that has no cluster.
