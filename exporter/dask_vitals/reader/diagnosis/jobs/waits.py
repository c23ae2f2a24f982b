"""Why a job's threads were not computing. The GIL, a core, a lock and I/O each need a different fix."""

from __future__ import annotations

import math

from dask_vitals.common.text import code, count, span
from dask_vitals.model import Change, Finding, FindingCause, Job, Use, Waits
from dask_vitals.reader.diagnosis.jobs.prediction import SPILL_SHARE, duration_with, matters, reshaped, worker_memory
from dask_vitals.reader.diagnosis.memory_advice import settings

_MOST_TIMES_THE_THREADS = 8
_THROTTLED_SHARE = 0.2


def _is_full(job: Job) -> bool:
    """More threads or processes help only if all threads were taken, and tasks were left waiting for one."""
    return job.busy_seconds >= 0.6 * job.threads * job.compute_seconds and job.finished_tasks > job.threads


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
    if waits.library_cpu + waits.library_core < 0.3 * job.busy_seconds or wanted < 1.4 * waits.cores:
        return None
    if in_all <= waits.cores or not matters(job, job.compute_seconds * (1 - waits.cores / wanted)):
        return None
    each = max(1, waits.cores // job.threads)
    change: Change = dict.fromkeys(waits.variables, str(each))
    advice = f"Limit the thread pool inside each task to {count(each, 'thread')}."
    if change:
        variables = " ".join(f"{variable}={each}" for variable in change)
        advice = f"Start the workers with {code(variables, 200)} in their environment."
    return Finding(
        FindingCause.OVERSUBSCRIBED,
        f"A library ran {count(waits.library_threads, 'more thread')} inside each worker, so about "
        f"{wanted:.0f} threads competed for {count(waits.cores, 'core')}. They waited {span(queued)} in all.",
        advice,
        (change,) if change else (),
        saves=job.busy_seconds * (1 - waits.cores / wanted),
    )


def _too_many_threads(job: Job, waits: Waits) -> Finding | None:
    # A thread that holds the GIL while it waits for a core holds up the others too.
    queued = waits.core + waits.gil
    if waits.cpu + queued < 1.6 * waits.cores * job.compute_seconds or not matters(job, queued / job.threads):
        return None
    # Threads that also wait for I/O must outnumber the cores to fill them.
    enough = math.ceil(waits.cores * job.busy_seconds / (waits.cpu + queued) - 0.25)
    workers = min(job.workers, enough)
    if (threads := math.ceil(enough / workers)) * workers >= job.threads:
        return None
    change = reshaped(job, workers, threads)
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
    if (workers := min(job.threads, waits.cores, job.finished_tasks)) <= job.workers:
        return None
    # What ran without the GIL was parallel already, and what waited for I/O still needs its threads.
    threads = max(1, round((waits.cpu + waits.io) / max(waits.cpu, 1e-9)))
    compute = max(waits.cpu / workers, (waits.cpu + waits.io + waits.lock) / (workers * threads))
    # Other idle time came of the worker's own loop waiting for the GIL.
    compute += (job.narrow_seconds or 0.0) / job.threads / 2
    if not matters(job, job.compute_seconds - compute):
        return None
    change = {"threads_per_worker": threads} | reshaped(job, workers, threads)
    return Finding(
        FindingCause.NOT_ON_CPU,
        f"Its tasks waited for the GIL for {_share(job, waits.gil)}, since only one of a worker's "
        f"{job.threads_each:,} threads can run Python at a time.",
        f"Use processes instead of threads: {settings(change)}.",
        (change,),
        duration_with(job, compute),
        (job.compute_seconds - compute) * job.threads,
    )


def _lock(job: Job, waits: Waits) -> Finding | None:
    if waits.lock < 0.3 * job.busy_seconds or not matters(job, waits.lock / job.threads):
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
    if blocked < 0.6 * job.busy_seconds or waits.throttled > _THROTTLED_SHARE or not _is_full(job):
        return None
    if not may_use_memory:
        return None
    room = 0.7 * min(job.workers, waits.cores) * job.compute_seconds / max(cpu, 1e-9)
    factor = min(_MOST_TIMES_THE_THREADS, math.ceil(job.finished_tasks / job.threads), int(room))
    while factor > 1 and 0 < job.worker_limit * SPILL_SHARE < worker_memory(
        job, job.workers, job.threads_each * factor
    ):
        factor -= 1
    if factor < 2:
        return None
    threads = job.threads_each * factor
    turns = math.ceil(job.finished_tasks / (threads * job.workers))
    # The threads of a worker start together, and so take turns at the computing before they wait.
    each, crowding = job.busy_seconds / job.finished_tasks, cpu / job.finished_tasks * (factor - 1)
    idle = max(0.0, job.compute_seconds - job.busy_seconds / job.threads)
    compute = turns * each + crowding + idle
    if not matters(job, job.compute_seconds - compute):
        return None
    return Finding(
        FindingCause.NOT_ON_CPU,
        f"Its tasks waited for a disk, a network or another process for {_share(job, blocked)}"
        f"{_where_blocked(job, blocked)}. All threads were taken meanwhile.",
        f"Run more at once, with `threads_per_worker={threads}`, if what they wait for can take it.",
        ({"threads_per_worker": threads},),
        duration_with(job, compute),
        (job.compute_seconds - compute) * job.threads,
    )


def _unmeasured(job: Job) -> Finding | None:
    cpu, waiting, seconds = job.uses.get(Use.CPU, 0.0), job.uses.get(Use.WAITING, 0.0), job.compute_seconds
    if not _is_full(job) or not matters(job, waiting / job.threads) or (job.cores and cpu > 0.7 * job.cores * seconds):
        return None
    share, per_worker = cpu / (cpu + waiting), cpu / seconds / job.workers
    summary = f"Its tasks were on a CPU for {_share(job, cpu)}. Why is unknown, since the workers did not measure it."
    if job.threads_each >= 2 and 0.6 <= per_worker <= 1.2 and share < 0.6:
        advice = (
            f"Each worker used {per_worker:.1f} of a core, as when threads take turns at the GIL or at a lock. Try "
            f"`n_workers={min(job.threads, job.cores or job.threads)}, threads_per_worker=1`."
        )
    elif share < 0.15 and per_worker < 0.4:
        most = int(0.8 / max(per_worker, 0.01))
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
    has_cores_to_spare = job.workers < waits.cores and waits.cpu < 0.7 * waits.cores * job.compute_seconds
    if waits.gil >= 0.3 * job.busy_seconds and has_cores_to_spare:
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
    if (waits := job.waits) is None or job.others_seconds > 0.1 * job.busy_seconds:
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
