"""Why a job's threads were not computing. The GIL, a core, a lock and I/O each need a different fix."""

from __future__ import annotations

import math

from dask_vitals.common.text import code, count, span
from dask_vitals.model import Change, Finding, FindingCause, Job, Use, Waits
from dask_vitals.reader.diagnosis.jobs.prediction import (
    SPILL_SHARE,
    best,
    change_to,
    counts_up_to,
    is_gil_bound,
    predict,
    reshaped,
)
from dask_vitals.reader.diagnosis.jobs.worth import SHARED, matters
from dask_vitals.reader.diagnosis.memory_advice import settings

_MOST_TIMES_THE_THREADS = 8  # What they wait for was not tried with more.
_THROTTLED_SHARE = 0.2  # A quota is also hit briefly as a worker starts.
_LEADING = 0.3  # Of the tasks' time. Two threads that take turns wait for half of it.
_MOSTLY = 0.6  # Clearly over half, since the samples are good to about a tenth.
_SPARE_THREAD = 0.25  # Less of a thread than this is not worth a whole one.
_ABOUT_ONE_CORE = 0.6, 1.2  # What a process uses whose threads take turns.
_HARDLY_COMPUTING, _NEARLY_IDLE_CORE = 0.15, 0.4  # Of the tasks' time, and of a core: twice the threads still fit.
_FULL_CORES = 0.7  # Of their time. The workers' loops and the scheduler need the rest.
_CROWDED, _CROWDED_BY_LIBRARIES = 1.6, 1.4  # Threads for each core. Up to there, they fill one another's gaps.


def _is_full(job: Job) -> bool:
    """More threads or processes help only if all threads were taken, and tasks were left waiting for one."""
    return job.busy_seconds >= _MOSTLY * job.threads * job.compute_seconds and job.finished_tasks > job.threads


def _share(job: Job, seconds: float) -> str:
    return f"{min(1.0, seconds / job.busy_seconds):.0%} of their {span(job.busy_seconds)}"


def _where_blocked(job: Job, seconds: float) -> str:
    line = max(job.lines, key=lambda line: line.blocked, default=None)
    if line is None or line.blocked < seconds / 2:
        return ""
    return f", mostly at {code(line.site, 100)}" + (f" in {code(line.call)}" if line.call else "")


def _library_threads(job: Job, waits: Waits) -> Finding | None:
    in_all, queued = job.threads + waits.library_threads * job.workers, waits.core + waits.library_core
    wanted = (waits.cpu + waits.library_cpu + queued) / job.compute_seconds
    if (
        waits.library_cpu + waits.library_core < _LEADING * job.busy_seconds
        or wanted < _CROWDED_BY_LIBRARIES * waits.cores
    ):
        return None
    if in_all <= waits.cores or not matters(job, job.compute_seconds * (1 - waits.cores / wanted)):
        return None
    if not waits.variables:  # A pool that no variable limits, such as zarr's, does the work in the tasks' stead.
        return None
    each = max(1, waits.cores // job.threads)
    change: Change = dict.fromkeys(waits.variables, str(each))
    variables = " ".join(f"{variable}={each}" for variable in change)
    return Finding(
        FindingCause.OVERSUBSCRIBED,
        f"A library ran {count(waits.library_threads, 'more thread')} inside each worker, so about "
        f"{wanted:.0f} threads competed for {count(waits.cores, 'core')}. They waited {span(queued)} in all.",
        f"Start the workers with {code(variables, 200)} in their environment.",
        (change,),
        saves=job.busy_seconds * (1 - waits.cores / wanted),
    )


def _too_many_threads(job: Job, waits: Waits) -> Finding | None:
    # A thread that holds the GIL while it waits for a core holds up the others too.
    queued = waits.core + waits.gil
    if waits.cpu + queued < _CROWDED * waits.cores * job.compute_seconds or not matters(job, queued / job.threads):
        return None
    # Threads that also wait for I/O must outnumber the cores to fill them.
    enough = math.ceil(waits.cores * job.busy_seconds / (waits.cpu + queued) - _SPARE_THREAD)
    workers = min(job.workers, enough)
    threads = math.ceil(enough / workers)
    if threads * workers >= job.threads or (shape := best(job, [reshaped(job, workers, threads)])) is None:
        return None
    change = change_to(job, shape)
    return Finding(
        FindingCause.OVERSUBSCRIBED,
        f"Its {job.threads:,} threads shared {count(waits.cores, 'core')}, so its tasks waited their turn for "
        f"{_share(job, queued)}.",
        f"Set {settings(change)}. That is as fast, and holds less data at once. To finish sooner, add cores.",
        (change,),
        job.duration,
        (job.threads - threads * workers) * job.compute_seconds,
    )


def _gil(job: Job, waits: Waits) -> Finding | None:
    # What waited for I/O still needs its threads.
    threads = max(1, round((waits.cpu + waits.io) / max(waits.cpu, 1e-9)))
    counts = [n for n in counts_up_to(min(job.threads, waits.cores, job.finished_tasks)) if n > job.workers]
    shape = best(job, (reshaped(job, workers, threads) for workers in counts), slack=1.0)
    if shape is None or not matters(job, job.duration - (seconds := predict(job, shape).seconds)):
        return None
    change = {"threads_per_worker": threads} | change_to(job, shape)
    return Finding(
        FindingCause.NOT_ON_CPU,
        f"Its tasks waited for the GIL for {_share(job, waits.gil)}, since only one of a worker's "
        f"{job.threads_each:,} threads can run Python at a time.",
        f"Use processes instead of threads: {settings(change)}.",
        (change,),
        seconds,
        (job.duration - seconds) * job.threads,
    )


def _lock(job: Job, waits: Waits) -> Finding | None:
    if waits.lock < _LEADING * job.busy_seconds or not matters(job, waits.lock / job.threads):
        return None
    return Finding(
        FindingCause.NOT_ON_CPU,
        f"Its tasks queued for a lock for {_share(job, waits.lock)}{_where_blocked(job, waits.lock)}.",
        "More threads would only queue too. Do less while the lock is held. If each process has a lock of its own, "
        "as for HDF5 and netCDF, use more workers with one thread each.",
        saves=waits.lock,
    )


def _io(job: Job, waits: Waits, may_use_memory: bool) -> Finding | None:
    # A task's thread also sleeps while a library's threads compute for it.
    blocked, cpu = waits.io - waits.library_cpu - waits.library_core, waits.cpu + waits.library_cpu
    if blocked < _MOSTLY * job.busy_seconds or waits.throttled > _THROTTLED_SHARE or not _is_full(job):
        return None
    if not may_use_memory:
        return None
    room = _FULL_CORES * min(job.workers, waits.cores) * job.compute_seconds / max(cpu, 1e-9)
    most = min(_MOST_TIMES_THE_THREADS, math.ceil(job.finished_tasks / job.threads), int(room))
    shapes = [reshaped(job, job.workers, job.threads_each * factor) for factor in (2, 4, most) if 2 <= factor <= most]
    shape = best(job, (s for s in shapes if not 0 < SPILL_SHARE * s.memory_limit < predict(job, s).worker_bytes))
    if shape is None or not matters(job, job.duration - (seconds := predict(job, shape).seconds)):
        return None
    threads = shape.threads
    return Finding(
        FindingCause.NOT_ON_CPU,
        f"Its tasks waited for a disk, a network or another process for {_share(job, blocked)}"
        f"{_where_blocked(job, blocked)}. All threads were taken meanwhile.",
        f"Run more at once, with `threads_per_worker={threads}`, if what they wait for can take it.",
        ({"threads_per_worker": threads},),
        seconds,
        (job.duration - seconds) * job.threads,
    )


def _unmeasured(job: Job) -> Finding | None:
    cpu, waiting, seconds = job.uses.get(Use.CPU, 0.0), job.uses.get(Use.WAITING, 0.0), job.compute_seconds
    if (
        not _is_full(job)
        or not matters(job, waiting / job.threads)
        or (job.cores and cpu > _FULL_CORES * job.cores * seconds)
    ):
        return None
    share, per_worker = cpu / (cpu + waiting), cpu / seconds / job.workers
    summary = f"Its tasks were on a CPU for {_share(job, cpu)}. Why is unknown, since the workers did not measure it."
    if job.threads_each >= 2 and _ABOUT_ONE_CORE[0] <= per_worker <= _ABOUT_ONE_CORE[1] and share < _MOSTLY:
        advice = (
            f"Each worker used {per_worker:.1f} of a core, as when threads take turns at the GIL or at a lock. Try "
            f"`n_workers={min(job.threads, job.cores or job.threads)}, threads_per_worker=1`."
        )
    elif share < _HARDLY_COMPUTING and per_worker < _NEARLY_IDLE_CORE:
        most = int(2 * _NEARLY_IDLE_CORE / max(per_worker, 0.01))
        factor = min(_MOST_TIMES_THE_THREADS, math.ceil(job.finished_tasks / job.threads), most)
        advice = f"If they wait for a disk or a network, try `threads_per_worker={job.threads_each * factor}`."
    else:
        return None
    return Finding(FindingCause.NOT_ON_CPU, summary, advice, saves=waiting / 2)


def why_not_computing(job: Job, may_use_memory: bool) -> Finding | None:
    if (waits := job.waits) is None or not waits.cores or not job.busy_seconds:
        return _unmeasured(job)
    if found := _library_threads(job, waits) or _lock(job, waits):
        return found
    has_cores_to_spare = job.workers < waits.cores and waits.cpu < _FULL_CORES * waits.cores * job.compute_seconds
    if is_gil_bound(job) and has_cores_to_spare:
        return _gil(job, waits) if may_use_memory else None
    return _too_many_threads(job, waits) or _io(job, waits, may_use_memory)


def lost_to_others(job: Job) -> float:
    """The time that it would have saved with its cores to itself."""
    if (waits := job.waits) is None or not waits.cores or not job.busy_seconds:
        return 0.0
    cpu, queued = max(waits.cluster_cpu, waits.cpu + waits.library_cpu), waits.core + waits.library_core
    each = (cpu + queued) / job.busy_seconds  # The cores that one running task wanted.
    stretches = [(int(running), seconds) for running, seconds in job.at_once.items() if running.isdecimal()]
    seen = sum(min(running, job.threads) * seconds for running, seconds in stretches) or math.inf
    own = sum(seconds * max(0.0, min(running, job.threads) * each - waits.cores) for running, seconds in stretches)
    own = max(own * job.busy_seconds / seen, cpu + queued - waits.cores * job.compute_seconds)
    others = max(0.0, queued - own)
    blocked = min(1.0, max(0.0, waits.io - waits.library_cpu - waits.library_core) / job.busy_seconds)
    return min(job.compute_seconds, job.busy_seconds) * (1 - blocked) * others / max(others + cpu, 1e-9)


def busy_machine(job: Job) -> Finding | None:
    if (waits := job.waits) is None or job.others_seconds > SHARED * job.busy_seconds:
        return None
    if waits.throttled > _THROTTLED_SHARE and matters(
        job, max(lost_to_others(job), (waits.core + waits.io) / job.threads)
    ):
        return Finding(
            FindingCause.BUSY_MACHINE,
            f"Its workers used up their CPU quota in {waits.throttled:.0%} of the time, and had to wait.",
            "Raise the CPU limit of the workers' containers or batch jobs. The job itself is not at fault.",
        )
    if not matters(job, lost := lost_to_others(job)):
        return None
    return Finding(
        FindingCause.BUSY_MACHINE,
        f"Its tasks waited for a core for {_share(job, waits.core)}, because other processes or a CPU quota took "
        f"them. That cost about {span(lost)}.",
        "See what else runs on the workers' machines, as with `top`. The job itself is not at fault.",
    )
