"""One incident is one message."""

from dataclasses import replace

import pytest

from dask_vitals.model import SERIALISATION, Incident
from dask_vitals.reader.observe.board import Board
from dask_vitals.reader.observe.outbox import EXPIRY_SECONDS

SPIKE = Incident("memory_spike", "graph_tasks", "c", 100, 5, "", "", "", "warning", "1/graph/A", True, False, "A")
STALL = Incident("stall", "gc", "c", 103, 3, "", "", "", "warning", "stall/103", True, False, "A")
DEATH = Incident("oom_kill", "graph_tasks", "c", 106, 0, "", "", "", "critical", "death", client="A")


def sent(*steps):
    """The distinct messages that result from (time, incidents...) steps."""
    board, messages = Board(), {}
    for now, *incidents in steps:
        board.update(incidents, now, None, [])
        for key, offer in board.outbox.offers.items():
            incident = offer.message.incident
            messages[key] = incident.kind, incident.cause, incident.severity
    return list(messages.values())


def test_a_provisional_cause_is_not_sent():
    unknown = replace(SPIKE, cause="unknown", key="1//None", client=None)
    assert sent((101, unknown), (103, SPIKE), (108,), (200,)) == [("memory_spike", "graph_tasks", "warning")]


def test_serialising_a_result_is_covered_by_its_spike_but_another_handler_is_not():
    result = replace(SPIKE, cause="result_gather")
    stall = replace(STALL, cause="handler", client=None, subject=SERIALISATION)
    assert [kind for kind, *_ in sent((105, result), (106, stall), (110,))] == ["memory_spike"]
    other = replace(stall, subject="run_on_scheduler")
    assert [kind for kind, *_ in sent((105, result), (106, other), (110,))] == ["stall", "memory_spike"]


def test_the_stall_that_a_spike_causes_is_covered_although_it_is_critical():
    steps = (105, SPIKE), (106, STALL), (110,)
    assert sent(*steps) == [("memory_spike", "graph_tasks", "warning")]
    long = replace(STALL, duration_seconds=31, severity="critical")
    assert sent(*steps, (134, long)) == sent(*steps)


@pytest.mark.parametrize("client", ["A", None])
def test_a_freeze_of_minutes_is_sent_once_although_a_spike_began_it(client):
    stall = replace(STALL, client=client)
    later = [(103 + n, replace(stall, duration_seconds=n, severity="critical")) for n in (31, 290, 310, 900)]
    assert len(sent((105, SPIKE), (106, stall), (110,), *later[:2])) == 1
    assert sent((105, SPIKE), (106, stall), (110,), *later)[1:] == [("stall", "gc", "critical")]


def test_a_stall_whose_cause_shifts_is_sent_once():
    final = replace(
        STALL, cause="graph_build", started=102.8, key="stall/102.8", duration_seconds=9, ongoing=False, settled=True
    )
    assert sent((106, STALL), (112, final)) == [("stall", "gc", "warning")]


def test_a_death_covers_the_spike_that_led_to_it():
    ended = replace(SPIKE, ongoing=False, settled=True)
    assert sent((105, SPIKE), (106, ended, DEATH)) == [("oom_kill", "graph_tasks", "critical")]


def test_a_slow_leak_is_told_although_its_last_floor_is_hours_old():
    leak = Incident("memory_leak", "unknown", "c", 0, 18_000, "", "", "", "warning", "7", ongoing=True)
    assert sent((22_000, leak)) == [("memory_leak", "unknown", "warning")]


def test_two_nameless_verdicts_on_one_rise_are_both_told():
    one = replace(SPIKE, cause="result_gather", key="1/result_gather/None", client=None)
    other = replace(one, cause="unknown", key="1//None")
    assert len(sent((101, one, other), (103, one, other), (112, one, other))) == 2


def test_incidents_outlast_an_outage_and_then_expire():
    board = Board()
    board.update([DEATH], 107, None, [])
    board.update([], 107 + 31 * 60, None, [])
    assert len(board.notices) == len(board.outbox.offers) == 1
    board.update([], 108 + EXPIRY_SECONDS, None, [])
    assert (board.notices, board.outbox.offers) == ((), {})


def test_a_freeze_that_is_not_confirmed_is_withdrawn():
    guess, board = replace(STALL, cause="unknown", client=None, confirmed=False), Board()
    assert sent((106, guess), (107, guess), (110,), (200,)) == []
    for now in range(106, 120):
        board.update([guess], now, None, [])
    assert board.notices
    board.update([], 125, None, [])
    assert board.notices == ()


def test_a_real_stall_after_a_false_alarm_is_its_own_message():
    guess = replace(STALL, client=None, confirmed=False)
    real = replace(guess, started=400, confirmed=True, ongoing=False, settled=True)
    assert len(sent((106, guess), (110,), (404, real))) == 3  # The guess, its correction and the stall.


def over(incident, **changes):
    return replace(incident, ongoing=False, settled=True, **changes)


SLOW = Incident("slow_client", "graph_build", "c", 80, 19, "", "", "", "warning", "9", client="A", site="a.py:1")
GUARD = Incident("guard", "graph_tasks", "c", 104, 0, "", "", "", "warning", "8", client="A")
CALLS = {
    "a slow build, its spike and its stall": ([(99, SLOW), (102, SPIKE), (106, STALL), (112,)], ["memory_spike"]),
    "a slow build alone": ([(99, SLOW), (110,)], ["slow_client"]),
    "a slow build and another's spike": (
        [(99, SLOW), (102, over(SPIKE, client="B")), (110,)],
        ["memory_spike", "slow_client"],
    ),
    "a slow build and another line's spike": (
        [(99, SLOW), (102, over(SPIKE, site="a.py:2")), (110,)],
        ["memory_spike", "slow_client"],
    ),
    "a slow build and a spike too small to send": (
        [(99, SLOW), (102, over(SPIKE, severity="info")), (110,)],
        ["slow_client"],
    ),
    "a refused graph and the memory that it took": ([(102, SPIKE), (104, GUARD), (112,)], ["guard"]),
    "two stalls of one graph": (
        [(106, over(STALL, call=99.0)), (112, over(STALL, key="2", cause="graph_build", started=108, call=99.001))],
        ["stall"],
    ),
    "a death and a bystander's spike": ([(106, over(SPIKE, client="B"), DEATH)], ["memory_spike", "oom_kill"]),
}


@pytest.mark.parametrize(("steps", "kinds"), CALLS.values(), ids=CALLS)
def test_one_call_is_one_message(steps, kinds):
    assert [kind for kind, *_ in sent(*steps)] == kinds


def test_a_higher_severity_or_a_first_cause_is_news_but_other_revisions_are_not():
    unknown = replace(STALL, cause="unknown", client=None)
    steps = (
        (106, unknown),
        (117, unknown),
        (120, replace(unknown, cause="gc")),
        (135, replace(unknown, cause="gc", severity="critical")),
    )
    assert sent(*steps, (140, over(unknown, severity="critical"))) == [
        ("stall", "unknown", "warning"),
        ("stall", "gc", "warning"),
        ("stall", "gc", "critical"),
    ]


def test_a_verdict_that_its_episode_no_longer_bears_out_ends():
    board, stuck = Board(), Incident("stuck", "straggler", "c", 100, 5, "", "", "", "warning", "7", True, True)
    board.update([stuck], 105, None, [], judged=frozenset({"7"}))
    board.update([], 106, None, [], judged=frozenset({"8"}))
    assert [notice.incident.ongoing for notice in board.notices] == [True]
    board.update([], 107, None, [], judged=frozenset({"7"}))
    assert [notice.incident.ongoing for notice in board.notices] == [False]
