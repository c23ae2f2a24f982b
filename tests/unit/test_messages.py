"""Which incidents become messages, and that every exporter agrees on them."""

import time
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from dask_vitals.common.recording import layout
from dask_vitals.exporter.collector import EVENT_SERIES, FleetCollector
from dask_vitals.model import Incident, Status
from dask_vitals.reader.observe.board import Board
from dask_vitals.reader.observe.fleet import Fleet
from tests.harness.recordings import WrittenRun, metrics_of


def client(name, number):
    return f"Client-{name}{'-' if name else ''}{number:08x}-0000-0000-0000-000000000000"


def spike(at, name="etl", severity="warning", cause="scatter", site=None):
    facts = {"client": client(name, int(at)), "site": site}
    return Incident("memory_spike", cause, "c", at, 1, "a scatter", "It did.", "Stop.", severity, f"{at}/", **facts)


def messages(incidents, until=None, board=None):
    """Each message's text by its id, as an exporter that watched all along offers them."""
    board, found = board or Board(), {}
    ends = {int(incident.ended): incident for incident in incidents}
    for now in sorted({*ends, *range(0, until or max(ends) + 700, 20)}):
        board.update([ends[now]] if now in ends else [], now, None, [])
        found |= {key: offer.message.incident for key, offer in board.outbox.offers.items()}
    return found


def headlines(*incidents):
    return [incident.headline for incident in messages(incidents).values()]


@pytest.mark.parametrize(
    "other", [{"name": "other"}, {"name": ""}, {"site": "b.py:2"}, {"cause": "result_gather"}, {"severity": "critical"}]
)
def test_another_client_line_or_cause_is_its_own_message(other):
    assert headlines(spike(10), spike(20, **other)) == ["a scatter", "a scatter"]


@pytest.mark.parametrize("name", ["etl", ""])
@pytest.mark.parametrize("apart", [5, 240])
def test_repeats_are_counted_in_one_later_message_whatever_their_random_suffix(name, apart):
    assert headlines(*(spike(10 + n * apart, name) for n in range(8))) == ["a scatter", "7 more times: a scatter"]


def test_a_job_that_never_stops_is_summed_up_hourly_and_hides_no_one():
    found = headlines(*(spike(10 + n * 240) for n in range(46)), spike(5000, "other"))
    assert found == [
        "a scatter",
        "16 more times: a scatter",
        "a scatter",
        "16 more times: a scatter",
        "13 more times: a scatter",
    ]


@pytest.mark.parametrize("cause", ["unknown", "deadlock"])
def test_work_that_moves_and_sticks_again_is_sent_again(cause):
    board, first = Board(), Incident("stuck", cause, "c", 0, 120, "stuck", "", "", "warning", "1", ongoing=True)
    board.update([first], 120, None, [])
    board.update([replace(first, duration_seconds=900, ongoing=False, recovered=True)], 900, None, [])
    board.update([replace(first, started=950, key="2")], 1070, None, [])
    told = [offer.message.incident.headline for offer in board.outbox.offers.values()]
    assert told == ["stuck", "work moves again after 15 min", "stuck"]


def test_after_a_quiet_time_it_is_news_again():
    assert headlines(spike(10), spike(700)) == ["a scatter", "a scatter"]


def test_repeats_are_summed_up_at_once_when_the_run_ends():
    board = Board()
    board.update([spike(10), spike(20)], 21, None, [], ended=21)
    assert [offer.message.incident.headline for offer in board.outbox.offers.values()] == [
        "a scatter",
        "1 more time: a scatter",
    ]


def test_a_storm_is_summed_up_and_a_death_still_gets_through():
    death = Incident("death", "unknown", "c", 401, 0, "it died", "", "", "critical", "death")
    found = list(messages([*(spike(10 + 2 * n, f"user{n}") for n in range(100)), death]).values())
    assert [m.headline for m in found[20:]] == ["80 more incidents, too many to send singly", "it died"]
    assert "80 of `memory_spike/scatter`. The clients were `user20`," in found[20].evidence


@seed(1)
@settings(max_examples=60, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
@given(
    st.lists(
        st.tuples(st.integers(3, 900), st.sampled_from("ab"), st.sampled_from(["warning", "critical"])),
        min_size=1,
        max_size=12,
    ),
    st.integers(0, 1800),
)
def test_a_restarted_exporter_offers_nothing_new_and_misses_nothing_recent(steps, outage):
    incidents, now = [], 0
    for gap, name, severity in steps:
        incidents.append(spike(now := now + gap, name, severity))
    watched = messages(incidents, now + 4000)
    restarted = Board()
    restarted.update(incidents, now + 1 + outage, None, [], lead=0.0)
    offered = set(restarted.outbox.offers)
    restarted.update([], now + 700 + outage, None, [])
    offered |= set(restarted.outbox.offers)
    assert {key for key, incident in watched.items() if incident.ended >= now} <= offered <= watched.keys()


def offered(collector):
    return [sample.labels for sample in metrics_of(collector).all("incident_message")]


def test_two_exporters_give_the_same_messages_and_describe_every_client(tmp_path):
    run, early = WrittenRun(tmp_path, "etl"), FleetCollector(Fleet(lambda: [tmp_path]))
    for name in ("ann", "bob", "ann"):
        run.spike(client(name, time.time_ns() % 2**32))
        early.refresh()
    late = FleetCollector(Fleet(lambda: [tmp_path]))
    assert sorted(offered(early), key=str) == sorted(offered(late), key=str)
    assert sorted(labels["client"] for labels in offered(late)) == ["ann", "bob"]
    assert {s.labels["client"] for s in metrics_of(late).all("last_incident_description")} == {"ann", "bob"}


@pytest.mark.parametrize("ours_too", [False, True], ids=["the scheduler's clock", "both clocks"])
def test_a_clock_that_is_stepped_back_loses_nothing(tmp_path, monkeypatch, ours_too):
    run, collector, real = WrittenRun(tmp_path, "etl"), FleetCollector(Fleet(lambda: [tmp_path])), time.time
    run.spike("before")
    collector.refresh()
    if ours_too:
        monkeypatch.setattr(time, "time", lambda: real() - 7200)
    run.spike("after", real() - 7200)
    assert {labels["client"] for labels in offered(collector)} == {"before", "after"}
    assert "after" in {labels["client"] for labels in offered(FleetCollector(Fleet(lambda: [tmp_path])))}


def test_series_stay_bounded_in_a_storm_of_clients_and_runs(tmp_path):
    for number in range(40):
        run = WrittenRun(tmp_path, f"run{number}", cluster="etl", started=time.time() + 10 * number)
        for other in range(30):
            run.spike(f"client-{number}-{other}")
        run.writer.write(layout.STATUS, Status(time.time(), closed=True))
        run.writer.close()
    metrics = metrics_of(FleetCollector(Fleet(lambda: [tmp_path])))
    assert len(metrics.all("incident_message")) > 40 and len(metrics.about_events) <= EVENT_SERIES
    assert metrics("incidents_total") == 1200
