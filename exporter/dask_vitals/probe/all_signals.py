"""Everything that the probe measures, in the order of its installing. A later wrapper goes around an earlier one."""

from __future__ import annotations

from dask_vitals.probe.core.loop_timer import LoopTimer
from dask_vitals.probe.core.signal import Signal
from dask_vitals.probe.jobs import Jobs
from dask_vitals.probe.remedies.guard import Guard
from dask_vitals.probe.remedies.relief import Relief
from dask_vitals.probe.symptoms.departures import WorkerLossDetector
from dask_vitals.probe.symptoms.failures import FailingRuns
from dask_vitals.probe.symptoms.interruptions import Interruptions
from dask_vitals.probe.symptoms.memory import Leaks, Memory, Timeline
from dask_vitals.probe.symptoms.overloads import Overloads
from dask_vitals.probe.symptoms.rejections import Rejections
from dask_vitals.probe.symptoms.stalls import Stalls
from dask_vitals.probe.symptoms.starvation import Queue
from dask_vitals.probe.symptoms.stuck import StuckDetector
from dask_vitals.probe.tables.batch import BatchJobs
from dask_vitals.probe.tables.holders import Holders
from dask_vitals.probe.tables.load_errors import LoadErrors
from dask_vitals.probe.tables.progress import Progress
from dask_vitals.probe.tables.resources import Resources
from dask_vitals.probe.tables.tasks import Tasks
from dask_vitals.probe.tables.worker_memory import WorkerMemory
from dask_vitals.probe.tables.worker_peaks import WorkerPeaks
from dask_vitals.probe.tables.workers import Workers
from dask_vitals.probe.taps.callers import Callers
from dask_vitals.probe.taps.clients import Clients
from dask_vitals.probe.taps.events import Events
from dask_vitals.probe.taps.garbage import Garbage
from dask_vitals.probe.taps.gathers import Gathers
from dask_vitals.probe.taps.graph_steps import GraphContents, GraphSteps
from dask_vitals.probe.taps.graphs import Graphs
from dask_vitals.probe.taps.handlers import Handlers
from dask_vitals.probe.taps.readers import Readers
from dask_vitals.probe.taps.retirements import Retirements
from dask_vitals.probe.taps.sharing import Sharing
from dask_vitals.probe.taps.task_sites import TaskSites
from dask_vitals.probe.taps.uploads import Uploads
from dask_vitals.probe.taps.waiting import Waiting
from dask_vitals.probe.taps.wire import Wire
from dask_vitals.probe.taps.worker_probes import WorkerProbes

SIGNALS: tuple[type[Signal], ...] = (
    LoopTimer,
    Callers,
    TaskSites,
    Tasks,
    Workers,
    Graphs,
    GraphContents,
    GraphSteps,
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
