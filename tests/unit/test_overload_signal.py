"""Which busy spells of the loop are overload, and which belong to one large piece of work."""

from types import SimpleNamespace

import pytest

from dask_vitals.probe.symptoms.overloads import Overloads


def overloads_while(**work):
    """Twenty seconds of a loop that never rests."""
    put, clock, timer = [], SimpleNamespace(now=0.0), SimpleNamespace(calls=0, seconds=0.0)
    signal = Overloads(
        scheduler=None,
        run=SimpleNamespace(stall_threshold=3.0, stuck_threshold=6.0),
        episodes=SimpleNamespace(new_id=lambda: 1, put=put.append),
        loop_timer=SimpleNamespace(lag=lambda: 0.0),
        waiting=SimpleNamespace(is_measured=True, busy_seconds=lambda: clock.now, pages={}),
        handlers=SimpleNamespace(timers={"task-finished": timer}, polls={}),
        progress=SimpleNamespace(largest=None),
    )
    signal._sample = lambda: None
    works = [SimpleNamespace(started=0.0, ended=None, **work)]
    for clock.now in range(1, 21):
        signal.on_tick(SimpleNamespace(now=clock.now, since=clock.now - 1, works=works))
    return put


@pytest.mark.parametrize(
    ("phase", "notable", "is_overload"),
    [("graph_build", False, False), (None, True, False), (None, False, True)],
    ids=["a long graph", "a large upload", "a small call that waits"],
)
def test_a_busy_loop_is_overload_unless_one_piece_of_work_explains_it(phase, notable, is_overload):
    assert bool(overloads_while(phase=phase, notable=notable)) == is_overload
