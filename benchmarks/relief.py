"""Submits and cancels 1 M tasks with and without ``vitals.gc-relief``. Its own thaws count as pauses."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import inside
from benchmarks.common import MB, Row, change, cluster
from benchmarks.freeze import submit_and_cancel
from tests.harness.cluster import PeakMemory


def _measure(relief: bool) -> tuple[float, float, int, float]:
    with cluster(gc_relief=relief) as made:
        admin = made.start(workers=0).client()
        admin.run_on_scheduler(inside.time_collections)
        with PeakMemory(made.scheduler.pid) as memory:
            submit_and_cancel(made.address, 1_000_000)
            if relief:
                made.wait_for_metric("gc_relief_thaws_total")
            made.catch_up(3)
        total, longest = admin.run_on_scheduler(inside.collection_times)
        return total, longest, memory.peak, sum(stall.duration_seconds for stall in made.incidents("stall"))


def run() -> Iterator[Row]:
    (total, longest, peak, stalled), (total_on, longest_on, peak_on, stalled_on) = _measure(False), _measure(True)
    yield Row(
        "Longest GC pause",
        f"{longest_on:.2f} s, {longest / longest_on:.1f}x shorter",
        f"off: {longest:.2f} s",
        target="10x",
    )
    yield Row("Total GC time", f"{total_on:.1f} s, {change(total_on, total)}", f"off: {total:.1f} s", target="-50%")
    yield Row(
        "Peak memory", f"{peak_on / MB:.0f} MB, {change(peak_on, peak)}", f"off: {peak / MB:.0f} MB", target="+25%"
    )
    yield Row("Time in stalls, of any cause", f"{stalled_on:.0f} s", f"off: {stalled:.0f} s")
