"""Why workers ran out of memory. Where their own probe measured that, nothing is inferred from heartbeats."""

from __future__ import annotations

from dask_vitals.common.text import code, count, size, task_name
from dask_vitals.model import Cause, Change, Departures, Library, MiB, Removal, Run, costs
from dask_vitals.reader.diagnosis import fixes, footprints, memory_advice, skew
from dask_vitals.reader.diagnosis.diagnoser import Verdict, cause, unless
from dask_vitals.reader.diagnosis.losses import FEW, ONLY_ONCE, OUT_OF_MEMORY, deaths_in, lost_in, suspects_in
from dask_vitals.reader.diagnosis.memory_advice import Way
from dask_vitals.reader.diagnosis.task_needs import Need, need_in, place_of, splits_of

_FETCH_ADVICE = (
    "Sending a result makes a second copy of it on its worker. Write it to storage from the task, return it in "
    "parts, or give workers room for it twice."
)
_EVEN_OUT: dict[str | None, str] = {
    Library.DATAFRAME: "Split or drop the commonest key before you group or join, or even out the partitions",
    Library.LSDB: "Let your function work through a large partition in slices of rows",
    Library.BAG: "Split the largest item, or use `.repartition(partition_size=...)`",
    **dict.fromkeys((Library.ARRAY, Library.XARRAY), "Make the chunks even, with `chunks=` where you create the array"),
}


def _out_of_memory(loss: Departures) -> str:
    killed = loss.unconfirmed * 2 > lost_in(loss)
    evidence = deaths_in(loss, "vanished while running out of memory" if killed else "ran out of memory")
    if killed:
        evidence += " That is how a kill by the kernel looks."
    if loss.worker_limit:
        evidence += f" A worker has {size(loss.worker_limit)} for {count(loss.worker_threads, 'thread')}."
    return evidence


def _progress(loss: Departures) -> str:
    if not loss.prefix:
        return ""
    involved = count(loss.tasks_involved, f"{code(loss.prefix)} task")
    return f" The deaths involved {involved}. By then, {loss.tasks_done:,} of {loss.tasks_total:,} had finished."


def _unless_repeated(loss: Departures) -> str:
    """A worker without a nanny does not come back, so there may never be a second time."""
    return unless(lost_in(loss) >= 2 or (loss.unconfirmed and not loss.restarted), ONLY_ONCE)


def _measured(need: Need, headline: str, more: str, *ways: Way | None) -> Verdict:
    advice, facts = need.facts(*ways)
    evidence = f"{_out_of_memory(need.loss)} {need.story()} {more}".strip()
    if need.built:  # Dask's own name for the task says nothing to the user.
        evidence = evidence.replace(code(need.task.prefix), need.name).replace(
            code(task_name(need.task.prefix)), need.name
        )
    return Verdict(headline, evidence, advice, _unless_repeated(need.loss), facts)


def _needs(need: Need, which: str = "one") -> str:
    needed, limit = need.task.needed, need.worker.limit
    against = "and workers have" if needed > limit else "and does not fit in a worker of"
    return f"{which} {need.name} task needs at least {size(needed)}, {against} {size(limit)}"


@cause(Cause.RESULT_GATHER, _FETCH_ADVICE, OUT_OF_MEMORY)
def fatal_download(run: Run, loss: Departures) -> Verdict | None:
    """Workers died twice or more while the same result was being fetched, mostly with no task running."""
    download, advice, changes = loss.download, _FETCH_ADVICE, list[Change]()
    if download is None or download.deaths < 2 or download.idle_deaths * 2 < download.deaths:
        return None
    # Dask's estimate of a result can be far too low. Only one that is a good part of the limit singles it out.
    weighty = download.nbytes >= (loss.worker_limit or 1024 * MiB) / 10
    what = " or ".join(map(code, (download.prefix, *(() if weighty else download.others))))
    which = f"the same result of about {size(download.nbytes)} was" if weighty else "the same results were"
    evidence = _out_of_memory(loss) if Removal.MEMORY in loss.reasons else deaths_in(loss, "died")
    evidence += f" In {download.deaths:,} of those deaths, {which} being fetched. Dask computes a lost result again."
    if loss.worker_limit and download.nbytes >= loss.worker_limit / 4:
        besides = min((memory.unmanaged for memory in loss.footprints), default=0)
        needed = (besides + costs.to_send_from_a_worker(download.nbytes)) / memory_advice.PAUSE_SHARE
        limit = fixes.round_up(max(needed, 1.5 * loss.worker_limit))
        advice, changes = f"{advice} A `--memory-limit` of {size(limit)} would hold it.", [{"memory_limit": limit}]
    facts = {"client": download.client, "subject": download.prefix, "changes": tuple(changes)}
    return Verdict(f"fetching {what} keeps killing its worker", evidence, advice, facts=facts)


def _grew(loss: Departures, cause: Cause, how: str) -> Verdict | None:
    grown = [memory for memory in loss.footprints if footprints.grew_with_each_task(memory, loss.prefix) == cause]
    if Removal.MEMORY not in loss.reasons or not loss.prefix or len(grown) * 2 < max(1, len(loss.footprints)):
        return None
    return Verdict(
        f"{suspects_in(loss)} tasks {how}, and workers keep being restarted",
        f"{_out_of_memory(loss)} No one task is too large. {footprints.growth(grown[-1])}",
        footprints.leak_advice(cause, grown[-1]),
        minor=_unless_repeated(loss),
    )


@cause(Cause.WORKER_LEAK, footprints.ADVICE[Cause.WORKER_LEAK], OUT_OF_MEMORY)
def leak(run: Run, loss: Departures) -> Verdict | None:
    """In half of the deaths, a quarter of the limit had stayed behind after tasks ended, in three steps or more. It
    was no result or buffer."""
    return _grew(loss, Cause.WORKER_LEAK, "leak memory")


@cause(Cause.TASK_PAYLOAD, footprints.ADVICE[Cause.TASK_PAYLOAD], OUT_OF_MEMORY)
def payload(run: Run, loss: Departures) -> Verdict | None:
    """It had grown as in a leak, but the scheduler sent those tasks with data of at least 4% of that growth."""
    return _grew(loss, Cause.TASK_PAYLOAD, "each carry a large object")


@cause(Cause.SHUFFLE_BUFFERS, footprints.ADVICE[Cause.SHUFFLE_BUFFERS], OUT_OF_MEMORY)
def shuffle(run: Run, loss: Departures) -> Verdict | None:
    """In half of the deaths, the shards of a shuffle or a rechunk were the largest part of the worker's memory."""
    splits = splits_of(loss)
    if not (filled := list(filter(footprints.shuffle_filled, splits))) or len(filled) * 2 < len(splits):
        return None
    advice, changes = footprints.shuffle_advice(split := filled[-1], loss.worker_limit or split.fatal)
    return Verdict(
        f"a {split.shuffle}'s buffers fill the workers' memory",
        f"{_out_of_memory(loss)} One of them held {footprints.contents(split)}.",
        advice,
        _unless_repeated(loss),
        {"changes": changes},
    )


@cause(Cause.MEMORY_TOO_MANY_THREADS, "Run fewer threads in each worker.", OUT_OF_MEMORY)
def too_many_threads(run: Run, loss: Departures) -> Verdict | None:
    """Several tasks filled a worker together, and each would have fitted alone: it had allocated all that it was
    filling, or had stopped growing, or others like it had finished."""
    need = need_in(loss)
    if need is None or need.is_alone or need.is_too_large or need.split.large_tasks < 2:
        return None
    levelled_off = any(not task.growing and task.held > need.task.held / 2 for task in need.split.tasks)
    if need.is_open and not (levelled_off or loss.tasks_done):
        return None
    each = max(need.task.needed, (loss.job.finished_peak or 0) if loss.job else 0)
    advice, facts = need.facts(
        memory_advice.fewer_threads(need.worker, each * (2 if need.is_open else 1.1)),
        memory_advice.more_memory(need.worker, each * 1.25, each, need.worker.threads),
        memory_advice.smaller_pieces(need.worker, each * 1.25, need.library, need.task.place),
    )
    # Growth is divided less surely than it is measured, so the least of the large ones is the figure to give.
    least = min(task.needed for task in need.split.tasks if task.needed > need.task.needed / 2)
    place = place_of(need.task.place) if need.task.place else ""
    share = size((need.worker.limit - need.worker.baseline) / need.worker.threads)
    return Verdict(
        f"{need.split.large_tasks:,} {need.name} tasks at once do not fit in a worker, although one would",
        f"{_out_of_memory(loss)} That leaves {share} for each task, and one needs about {size(least)} or more. They "
        f"share the peak, so that figure is an estimate.{f' They were {place}.' if place else ''}",
        advice,
        _unless_repeated(loss),
        facts | {"needed_bytes": least},
    )


def _tasks_ran_out(loss: Departures) -> bool:
    """For workers that had no probe. A task is to blame only if no other thread and no shuffle could be."""
    alone = loss.worker_threads <= 1 or loss.most_deaths_of_one_task >= 2 * loss.tasks_involved
    unmeasured = Removal.MEMORY in loss.reasons and not splits_of(loss) and loss.prefix is not None
    shuffling = any(memory.shuffling for memory in loss.footprints)
    return unmeasured and alone and not shuffling and (loss.killed_tasks > 0 or lost_in(loss) >= 2)


def _is_unlike_its_peers(need: Need) -> bool:
    loss, peak = need.loss, need.loss.job.finished_peak if need.loss.job else None
    if need.has_a_large_input:
        return True
    if peak is not None and peak > need.task.needed * 0.6:
        return False  # The others only just fit.
    if loss.tasks_involved > 1 and loss.tasks_involved * 3 > loss.tasks_done:
        return False  # It is not one odd task if a quarter of them are.
    return loss.tasks_done >= (1 if peak is not None else 3) * loss.tasks_involved and loss.tasks_done > 0


def _even_out(need: Need) -> Way:
    if column := skew.column_of(need.inputs, need.built):
        return Way(skew.split_the_key(column))
    return Way(_EVEN_OUT.get(need.library, "Split that task's input into several tasks"))


@cause(
    Cause.MEMORY_SKEWED_TASK,
    "Raise the per-worker memory limit, even past each worker's share of the machine, since only one "
    "needs it at a time. Or repartition, so that the partitions are even.",
    OUT_OF_MEMORY,
)
def one_task_is_too_large(run: Run, loss: Departures) -> Verdict | None:
    """One task needed more than a worker has. Its input is four times that of its peers, or those finished with far
    less."""
    if (need := need_in(loss)) and need.is_alone and _is_unlike_its_peers(need):
        task, peak = need.task, loss.job.finished_peak if loss.job else None
        more = "" if need.built else "Its key is " + code(task.key.strip("'"), 80) + "."
        more += skew.evidence(need.inputs, need.built)
        if loss.tasks_done:
            took = "" if peak is None else f", and the largest took {size(peak)}"
            more += f" Of {count(loss.tasks_total, 'such task')}, {loss.tasks_done:,} finished{took}."
        ways = [need.more_memory(all_workers=False), _even_out(need)]
        if not need.predicted:  # No limit is known to be enough.
            ways.reverse()
        return _measured(need, _needs(need, "one oversized"), more.strip(), *ways)
    repeated = loss.most_deaths_of_one_task >= 2 or loss.killed_tasks > 0
    if _tasks_ran_out(loss) and repeated and loss.tasks_done >= 3 * loss.tasks_involved:
        headline = f"an oversized {suspects_in(loss)} task keeps killing workers"
        return Verdict(headline, _out_of_memory(loss) + _progress(loss))
    return None


@cause(Cause.MEMORY_ALL_TASKS, "Give each worker more memory, or make the chunks or partitions smaller.", OUT_OF_MEMORY)
def no_task_fits(run: Run, loss: Departures) -> Verdict | None:
    """One task alone needs about all that a worker has, and more tasks of its name killed a worker than finished."""
    several = loss.tasks_involved >= min(2, loss.tasks_total)
    if loss.tasks_done >= loss.tasks_involved:
        return None
    if (need := need_in(loss)) and need.is_too_large:
        if not (several or need.library in (Library.ARRAY, Library.XARRAY)):  # Chunks are alike, and other inputs not.
            return None
        more = _progress(loss) if loss.tasks_done else f"Every {need.name} task that started did the same."
        ways = need.smaller_pieces(), need.more_memory()
        return _measured(need, _needs(need), more.strip() if loss.tasks_total > 1 else "", *ways)
    if _tasks_ran_out(loss) and several and loss.worker_threads <= 1:
        return Verdict(f"no {suspects_in(loss)} task fits in a worker's memory", _out_of_memory(loss) + _progress(loss))
    return None


@cause(Cause.UNKNOWN, "Give the workers more memory, and see on the dashboard what fills it.")
def unexplained(run: Run, loss: Departures) -> Verdict | None:
    if Removal.MEMORY not in loss.reasons:
        return None
    lost, splits = lost_in(loss), splits_of(loss)
    headline, minor = f"workers ran out of memory {count(lost, 'time')}", unless(lost >= 3, FEW)
    held = f" One of them held {footprints.contents(splits[-1])}." if splits else ""
    if need := need_in(loss):
        more = f"The worker held {footprints.contents(need.split)}."
        if need.is_too_large:
            headline, more = _needs(need), "Whether the other tasks of its name need as much is not known."
        elif not need.is_alone:
            more += f" That peak is shared by {count(need.split.large_tasks, 'task')}, and cannot be pinned on one."
        ways: list[Way | None] = [need.smaller_pieces(), need.more_memory()]
        if not need.is_too_large and not need.is_alone:
            ways.insert(0, memory_advice.fewer_threads(need.worker, need.wanted))
        return _measured(need, headline, more + _progress(loss), *ways)
    advice = footprints.allocator_advice(splits[-1]) if splits else ""
    if loss.unconfirmed and not loss.restarted:
        minor = ""
    return Verdict(headline, _out_of_memory(loss) + held + _progress(loss), advice, minor)
