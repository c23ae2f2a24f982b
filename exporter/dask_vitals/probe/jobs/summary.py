"""Turns a job's running totals into its record."""

from __future__ import annotations

import heapq
import math

from dask_vitals.model import CLIENT_TIME, WALL_SPLIT, WORKER_SPLIT, Job, Operation, Outcome, Part, Use
from dask_vitals.probe.core.ledger import brief, wall_time
from dask_vitals.probe.jobs.books import Book
from dask_vitals.text import shorten

_MOST_OPERATIONS = 5


def _outcome(book: Book, unfinished: Outcome) -> Outcome:
    if book.computed is None:
        return unfinished
    if book.failed:
        return Outcome.FAILED
    # Only a sample of a graph's tasks shows which older groups it added to, so a few may go uncounted.
    lacking = book.tasks - book.finished_tasks
    return Outcome.CANCELLED if lacking > book.tasks / 20 and not book.shares_groups else Outcome.FINISHED


def _parts(book: Book, first_run: float, computed: float, ended: float) -> dict[str, float]:
    parts: dict[str, float] = {
        Part.CLIENT_BUILD: book.client_build,
        Part.GRAPH_RECEIVE: book.receive,
        Part.GRAPH_BUILD: book.build,
        Part.WAITING: first_run - book.first_built,
        Part.COMPUTE: 0.0,
        Part.RESULT_GATHER: ended - computed if book.submissions == 1 else max(ended - computed, book.gather),
    }
    # In a burst these overlap each other and the tasks, which ran for at least this long.
    duration = ended - book.started
    least = min(computed - first_run, book.busy_seconds / max(1, book.threads))
    scale = min(1.0, (duration - least) / max(sum(parts.values()), 1e-9))
    parts = {part: round(seconds * scale, 3) for part, seconds in parts.items()}
    parts[Part.COMPUTE] = max(0.0, round(duration - sum(parts.values()), 3))
    return parts


def _uses(book: Book, running_seconds: float) -> dict[str, float]:
    cpu = unknown = 0.0
    for totals in book.operations.values():
        if explained := totals.cpu + totals.waiting:
            cpu += totals.seconds * min(1.0, max(0.0, totals.cpu / explained))
        else:
            unknown += totals.seconds
    # Libraries such as BLAS and Polars compute on threads of their own, while the task's thread waits for them.
    beside = book.process_cpu - cpu
    if beside > max(0.3 * cpu, 0.3 * book.busy_seconds * book.workers / max(1, book.threads)):
        cpu = min(book.busy_seconds - unknown, book.process_cpu)
    threads = book.thread_seconds / book.active_seconds if book.active_seconds else book.threads
    free = max(0.0, threads * running_seconds - book.lent_seconds - book.busy_seconds - book.failed_seconds)
    # Workers move data beside their tasks, so only what left a thread without work counts.
    transfer = min(book.transfer, max(0.0, free - book.spill))
    uses: dict[str, float] = {
        Use.CPU: cpu,
        Use.WAITING: max(0.0, book.busy_seconds - cpu - unknown),
        Use.TRANSFER: transfer,
        Use.SPILL: book.spill,
        Use.IDLE: max(0.0, free - book.spill - transfer),
    }
    uses |= {use: seconds for use, seconds in ((Use.UNKNOWN, unknown), (Use.FAILED, book.failed_seconds)) if seconds}
    return {use: round(seconds, 3) for use, seconds in uses.items()}


def _estimated(book: Book) -> tuple[str, ...]:
    overlapped = book.lent_seconds > 0.05 * book.thread_seconds
    doubtful = book.shares_groups or book.is_blended or book.unexplained_seconds > 0.2 * book.busy_seconds
    found = {
        WALL_SPLIT: book.submissions > 1 or book.shares_groups,
        WORKER_SPLIT: overlapped or doubtful or book.computed is None,
        CLIENT_TIME: not book.times_client,
    }
    return tuple(name for name, is_estimated in found.items() if is_estimated)


def summarise(book: Book, now: float, unfinished: Outcome, scheduler_peak: int, caller: str | None) -> Job:
    computed = now if book.computed is None else book.computed
    first_run = computed if book.first_run == math.inf else min(computed, max(book.first_built, book.first_run))
    if not book.shares_groups and book.threads:
        first_run = max(book.first_built, min(first_run, computed - book.busy_seconds / book.threads))
    parts = _parts(book, first_run, computed, max(computed, book.ended))
    largest = heapq.nlargest(_MOST_OPERATIONS, book.operations.items(), key=lambda item: item[1].seconds)
    return Job(
        id=book.id,
        started=wall_time(book.started),
        duration=round(sum(parts.values()), 3),
        state=_outcome(book, unfinished),
        client=brief(book.client, 120),
        caller=caller,
        site=book.site,
        library=book.library,
        submissions=book.submissions,
        tasks=book.tasks if book.shares_groups else max(book.tasks, round(book.finished_tasks)),
        finished_tasks=round(book.finished_tasks),
        bytes_in=book.bytes_in,
        bytes_out=book.bytes_out,
        scheduler_peak=scheduler_peak,
        parts=parts,
        uses=_uses(book, computed - first_run),
        operations=tuple(
            Operation(shorten(name, 40), round(totals.tasks), round(totals.seconds, 3), round(totals.longest, 2))
            for name, totals in largest
        ),
        estimated=_estimated(book),
        workers=book.workers,
        threads=book.threads,
        cores=book.cores,
        at_once={str(count): round(seconds, 2) for count, seconds in sorted(book.at_once.items())},
        others_seconds=round(book.others_seconds, 2),
        worker_peak=book.worker_peak,
        worker_limit=book.worker_limit,
        worker_held=book.worker_held,
        spilled_bytes=round(book.spilled_bytes),
    )
