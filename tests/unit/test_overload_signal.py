"""Which busy periods of the loop are overload, and which belong to one large piece of work."""

from types import SimpleNamespace

import pytest

from dask_vitals.scheduler.core.bus import Bus, PageRequested
from dask_vitals.scheduler.symptoms.overloads import Overloads


def overloads(seconds, threshold, work_at=lambda now: None, is_busy=lambda now: True, page_at=lambda now: None):
    put, clock, timer, bus = [], SimpleNamespace(busy=0.0), SimpleNamespace(calls=0, seconds=0.0), Bus()
    signal = Overloads(
        scheduler=None,
        run=SimpleNamespace(stall_threshold=3.0, stuck_threshold=threshold),
        episodes=SimpleNamespace(new_id=iter(range(1, 100)).__next__, put=put.append),
        loop_timer=SimpleNamespace(lag=lambda: 0.0),
        waiting=SimpleNamespace(is_measured=True, busy_seconds=lambda: clock.busy),
        handlers=SimpleNamespace(timers={"task-finished": timer}, polls={}),
        progress=SimpleNamespace(largest=None),
        bus=bus,
    )
    signal._sample = lambda period: None
    for now in (tick / 4 for tick in range(1, 4 * seconds)):
        clock.busy += 0.25 * is_busy(now)
        if path := page_at(now):
            bus.emit(PageRequested(path))
        works = [SimpleNamespace(ended=None, **work)] if (work := work_at(now)) else []
        signal.on_tick(SimpleNamespace(now=now, since=now - 0.25, works=works))
    return list({record.id: record for record in put}.values())


@pytest.mark.parametrize(
    ("phase", "notable", "is_overload"),
    [("graph_build", False, False), (None, True, False), (None, False, True), ("result_gather", False, True)],
    ids=["a long graph", "a large upload", "a small call that waits", "a small download that waits"],
)
def test_a_busy_loop_is_overload_unless_one_piece_of_work_explains_it(phase, notable, is_overload):
    assert bool(overloads(20, 6.0, lambda now: {"started": 0.0, "phase": phase, "notable": notable})) == is_overload


def test_large_graphs_back_to_back_never_add_up_to_an_overload():
    assert overloads(300, 6.0, lambda now: {"started": now // 10 * 10, "phase": "graph_build", "notable": True}) == []


@pytest.mark.parametrize("notable", [True, False])
@pytest.mark.parametrize("rests", [True, False])
def test_a_download_now_and_then_does_not_hide_an_overload(notable, rests):
    def download(now):
        return {"started": now // 100 * 100, "phase": "result_gather", "notable": notable} if now % 100 < 2.6 else None

    (found,) = overloads(1000, 300.0, download, lambda now: not (rests and download(now)))
    assert found.duration > 900


def test_an_overload_ends_when_the_loop_rests_and_the_next_counts_its_own_pages():
    first, second = overloads(
        200, 6.0, is_busy=lambda now: not 60 < now < 120, page_at=lambda now: f"/{now}" if now < 120 else "/status"
    )
    assert (first.ongoing, second.ongoing, list(second.pages)) == (False, True, ["/status"])
