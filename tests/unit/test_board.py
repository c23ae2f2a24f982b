"""One incident is one message."""

from dataclasses import replace

from dask_vitals.model import SERIALISATION, Incident
from dask_vitals.observe.board import EXPIRY_SECONDS, Board

SPIKE = Incident("memory_spike", "graph_tasks", "c", 100, 5, "", "", "", "warning", "1/graph/A", True, False, "A")
STALL = Incident("stall", "gc", "c", 103, 3, "", "", "", "warning", "stall/103", True, False, "A")
DEATH = Incident("oom_kill", "graph_tasks", "c", 106, 0, "", "", "", "critical", "death")


def sent(*steps):
    """The distinct messages that result from (time, incidents...) steps."""
    board, messages = Board(), {}
    for now, *incidents in steps:
        board.update(incidents, now, None, [])
        for notice in board.notices:
            if notice.incident.severity != "info" and not notice.part_of:
                messages[notice.incident.kind, notice.incident.cause, notice.incident.severity] = None
    return list(messages)


def test_a_provisional_cause_is_not_sent():
    unknown = replace(SPIKE, cause="unknown", key="1//None", client=None)
    assert sent((101, unknown), (103, SPIKE), (108,), (200,)) == [("memory_spike", "graph_tasks", "warning")]


def test_serialising_a_result_is_covered_by_its_spike_but_another_handler_is_not():
    result = replace(SPIKE, cause="result_gather")
    stall = replace(STALL, cause="handler", client=None, subject=SERIALISATION)
    assert [kind for kind, *_ in sent((105, result), (106, stall), (110,))] == ["memory_spike"]
    other = replace(stall, subject="run_on_scheduler")
    assert [kind for kind, *_ in sent((105, result), (106, other), (110,))] == ["stall", "memory_spike"]


def test_the_stall_that_a_spike_causes_is_covered_until_it_is_critical():
    steps = (105, SPIKE), (106, STALL), (110,)
    assert sent(*steps) == [("memory_spike", "graph_tasks", "warning")]
    long = replace(STALL, duration_seconds=31, severity="critical")
    assert sent(*steps, (134, long))[1:] == [("stall", "gc", "critical")]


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


def test_incidents_expire_within_the_hour_that_the_rules_remember():
    board = Board()
    board.update([DEATH], 107, None, [])
    assert board.notices
    board.update([], 107 + EXPIRY_SECONDS, None, [])
    assert board.notices == ()
    assert EXPIRY_SECONDS < 3600 - 600


def test_a_freeze_that_is_not_confirmed_is_withdrawn():
    guess, board = replace(STALL, cause="unknown", client=None, confirmed=False), Board()
    assert sent((106, guess), (107, guess), (110,), (200,)) == []
    for now in range(106, 120):
        board.update([guess], now, None, [])
    assert board.notices
    board.update([], 125, None, [])
    assert board.notices == ()
