"""Everything that the probe measures, in the order of its installing. A later wrapper goes around an earlier one."""

from __future__ import annotations

from dask_vitals.scheduler.core.loop_timer import LoopTimer
from dask_vitals.scheduler.core.signal import Signal
from dask_vitals.scheduler.jobs import Jobs
from dask_vitals.scheduler.remedies.guard import Guard
from dask_vitals.scheduler.remedies.relief import Relief
from dask_vitals.scheduler.symptoms.departures import WorkerLossDetector
from dask_vitals.scheduler.symptoms.failures import FailingRuns
from dask_vitals.scheduler.symptoms.interruptions import Interruptions
from dask_vitals.scheduler.symptoms.memory import Leaks, Memory, Timeline
from dask_vitals.scheduler.symptoms.overloads import Overloads
from dask_vitals.scheduler.symptoms.rejections import Rejections
from dask_vitals.scheduler.symptoms.stalls import Stalls
from dask_vitals.scheduler.symptoms.starvation import Queue
from dask_vitals.scheduler.symptoms.stuck import StuckDetector
from dask_vitals.scheduler.tables.batch import BatchJobs
from dask_vitals.scheduler.tables.holders import Holders
from dask_vitals.scheduler.tables.load_errors import LoadErrors
from dask_vitals.scheduler.tables.progress import Progress
from dask_vitals.scheduler.tables.resources import Resources
from dask_vitals.scheduler.tables.tasks import Tasks
from dask_vitals.scheduler.tables.worker_memory import WorkerMemory
from dask_vitals.scheduler.tables.worker_peaks import WorkerPeaks
from dask_vitals.scheduler.tables.workers import Workers
from dask_vitals.scheduler.taps.callers import Callers
from dask_vitals.scheduler.taps.clients import Clients
from dask_vitals.scheduler.taps.endings import Endings
from dask_vitals.scheduler.taps.events import Events
from dask_vitals.scheduler.taps.garbage import Garbage
from dask_vitals.scheduler.taps.gathers import Gathers
from dask_vitals.scheduler.taps.graph_steps import GraphContents, GraphSteps
from dask_vitals.scheduler.taps.graphs import Graphs
from dask_vitals.scheduler.taps.handlers import Handlers
from dask_vitals.scheduler.taps.readers import Readers
from dask_vitals.scheduler.taps.retirements import Retirements
from dask_vitals.scheduler.taps.sharing import Sharing
from dask_vitals.scheduler.taps.task_sites import TaskSites
from dask_vitals.scheduler.taps.uploads import Uploads
from dask_vitals.scheduler.taps.waiting import Waiting
from dask_vitals.scheduler.taps.wire import Wire
from dask_vitals.scheduler.taps.worker_probes import WorkerProbes

SIGNALS: tuple[type[Signal], ...] = (
    LoopTimer,
    Callers,
    TaskSites,
    Tasks,
    Workers,
    Graphs,
    GraphContents,
    GraphSteps,
    Endings,
    Jobs,
    Events,
    Clients,
    Garbage,
    Wire,
    Gathers,
    Handlers,
    Readers,
    Retirements,
    Sharing,
    Uploads,
    Waiting,
    WorkerProbes,
    BatchJobs,
    Holders,
    LoadErrors,
    Progress,
    Resources,
    WorkerMemory,
    WorkerPeaks,
    WorkerLossDetector,
    FailingRuns,
    Interruptions,
    Memory,
    Leaks,
    Timeline,
    Overloads,
    Rejections,
    Stalls,
    Queue,
    StuckDetector,
    Guard,
    Relief,
)
