"""What the probe keeps of small calls, and when its timers rest."""

from types import SimpleNamespace

import numpy as np
import pytest

from dask_vitals.client import transfers
from dask_vitals.client.calls import Origin
from dask_vitals.model import Source
from dask_vitals.scheduler.core import ledger as ledger_module
from dask_vitals.scheduler.core import pace as pace_module
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.scheduler.core.ledger import Ledger
from dask_vitals.scheduler.core.pace import Pace
from dask_vitals.scheduler.taps import events


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    for module in (ledger_module, pace_module, transfers):
        monkeypatch.setattr(module, "monotonic", lambda: now[0])
    return now


@pytest.fixture
def ledger():
    return Ledger(lambda: 1000, lambda rss: None)


def submit(ledger, client="A"):
    work = ledger.begin_light("graph", "deserialize", "graph_build")
    work.client, work.nbytes, work.tasks = client, 500, 1
    return work


def test_small_graphs_reach_the_watcher_as_one_total_for_each_client(ledger, clock):
    for client in "AAAB":
        work = submit(ledger, client)
        clock[0] += 0.01
        ledger.end_light(work)
    totals = {work.client: (work.messages, work.tasks, work.nbytes) for work in ledger.take()}
    assert totals == {"A": (3, 3, 1500), "B": (1, 1, 500)}
    assert ledger.clocks["graph_build"].seconds(clock[0]) == pytest.approx(0.04)
    assert ledger.take() == []


def test_each_line_keeps_its_own_total(ledger, clock):
    for site, nbytes in [("a.py:1", 300), ("a.py:2", 200_000)] * 2:
        work = submit(ledger)
        work.site, work.nbytes = site, nbytes
        ledger.end_light(work)
    assert {work.site: work.nbytes for work in ledger.take()} == {"a.py:1": 600, "a.py:2": 400_000}


def test_an_event_that_cannot_be_compared_is_still_logged():
    scheduler = SimpleNamespace(_broker=SimpleNamespace(publish=lambda topics, msg: "logged"))
    events.listen(scheduler, Hook("events", ""), lambda topic, event: None)
    assert scheduler._broker.publish("topic", {"action": np.array([1, 2])}) == "logged"


def test_one_that_proves_slow_is_seen_while_it_runs_and_kept_on_its_own(ledger, clock):
    slow = submit(ledger)
    clock[0] += 5
    assert [activity.client for activity in ledger.activities()] == ["A"]
    ledger.end_light(submit(ledger))
    ledger.end_light(slow)
    assert sorted(work.ended - work.started for work in ledger.take()) == [0, 5]
    assert ledger.step_seconds["deserialize"] == 5


@pytest.mark.parametrize("quick_seconds", [0.01, 0.04])
def test_time_in_a_phase_counts_once_and_in_full_when_calls_overlap(ledger, clock, quick_seconds):
    slow, large = submit(ledger), submit(ledger)
    clock[0] += 1
    quick = submit(ledger)
    clock[0] += quick_seconds
    ledger.end_light(quick)
    ledger.mark(large)
    ledger.end(large)
    ledger.end_light(slow)
    assert ledger.clocks["graph_build"].seconds(clock[0]) == pytest.approx(1 + quick_seconds)


def test_the_timers_rest_only_after_a_quiet_while_and_wake_at_once(clock):
    pace, speeds = Pace(), []
    for seconds, step in ((1, pace.rest), (9, pace.rest), (0, pace.rouse), (1, pace.rest)):
        clock[0] += seconds
        step()
        speeds.append(pace.tick_seconds)
    assert speeds == [0.15, 0.3, 0.15, 0.15]


@pytest.fixture
def lines(clock):
    sent, timers = [], []
    loop = SimpleNamespace(call_later=None, add_callback=lambda _, seconds, callback: timers.append(callback))
    made = transfers.TransferLines(lambda **event: sent.append(event["site"]), loop)

    def gather(*sites):
        for site in sites:
            clock[0] += 0.003
            made.note(Source.RESULT_GATHER, Origin(site))

    return gather, sent, timers


def test_the_line_of_a_gather_is_sent_at_once_and_only_when_it_changes(lines):
    gather, sent, timers = lines
    gather("a.py:1", "a.py:1", "a.py:2", "a.py:2")
    assert (sent, timers) == (["a.py:1", "a.py:2"], [])


def test_a_quick_loop_over_two_lines_sends_only_the_line_of_a_call_that_lasts(lines):
    gather, sent, timers = lines
    gather(*["a.py:1", "a.py:2"] * 500)
    assert sent[9:] == [None]
    for timer in timers:
        timer()
    assert sent[9:] == [None, "a.py:2"]
    gather("a.py:1")
    assert sent[-1] is None


def test_a_loop_that_settles_on_one_line_sends_it(lines):
    gather, sent, _ = lines
    gather(*["a.py:1", "a.py:2"] * 10, *["a.py:3"] * 400)
    assert sent[9:] == [None, "a.py:3"]
