"""How a tick's growth is shared out, and how ticks are cut into rises."""

import pytest

from dask_vitals.model import MiB
from dask_vitals.scheduler.core.ledger import Ledger
from dask_vitals.scheduler.core.signal import Step
from dask_vitals.scheduler.symptoms.growth import Growth
from dask_vitals.scheduler.symptoms.spikes import SpikeDetector
from tests.unit.facts import Episodes


def works(*specifications):
    """Finished work, each as its source, client and MiB."""
    ledger = Ledger(lambda: MiB, lambda rss: None)
    for source, client, size in specifications:
        work = ledger.begin(source, client=client)
        work.nbytes = int(size * MiB)
        ledger.end(work)
    return ledger.take()


SHARES = {
    "alone": ([("scatter", "A", 100)], 100, {"A": 100}),
    "by size": ([("scatter", "A", 300), ("result_gather", "B", 100)], 200, {"A": 150, "B": 50}),
    "no more than its copies": ([("result_gather", "A", 10)], 500, {"A": 25}),
    "a graph may be unpacked": ([("graph", "A", 10)], 500, {"A": 50}),
    "own code before mere possibilities": ([("graph", "A", 10), ("handler", None, 0)], 500, {"A": 10, None: 490}),
    "memory fell": ([("scatter", "A", 100)], -50, {"A": 0}),
}


@pytest.mark.parametrize(("traffic", "grown", "shares"), SHARES.values(), ids=SHARES)
def test_growth_goes_to_what_can_explain_it(traffic, grown, shares):
    snapshots = works(*traffic)
    claims, _ = Growth().share(snapshots, grown * MiB, 0.0)
    assert {client: round(claim.growth / MiB) for (_, client), claim in claims.items()} == shares


def test_work_is_counted_once_however_many_ticks_see_it():
    ledger, growth, total = Ledger(lambda: MiB, lambda rss: None), Growth(), 0
    work = ledger.begin("scatter", client="A")
    for work.nbytes in (MiB, 5 * MiB, 5 * MiB, 9 * MiB):
        total += growth.share(ledger.take(), 0, 0.0)[0]["scatter", "A"].nbytes
    assert total == 9 * MiB


def test_steady_harmless_traffic_saves_up_no_blame():
    ticks, growth = [works(("graph", "A", 1)) for _ in range(101)], Growth()
    shares = [growth.share(tick, 500 * MiB * (tick is ticks[-1]), 0.0)[0]["graph", "A"].growth for tick in ticks]
    assert shares[-1] < 11 * MiB


def rises(*ticks, seconds=0.5):
    """Each tick is the MiB in use, and then the work that ended in it. Gives each rise's growth and clients."""
    ticks = [(tick, []) if isinstance(tick, int) else (tick[0], works(*tick[1:])) for tick in ticks]
    episodes, growth, before = Episodes(), Growth(), 100 * MiB
    cutter = SpikeDetector(episodes, 128 * MiB, before, 0.0)
    for number, (level, snapshots) in enumerate(ticks, 1):
        step, now, before = Step(before, max(before, level * MiB), level * MiB), number * seconds, level * MiB
        cutter.tick(now, now - seconds, step, *growth.share(snapshots, step.high - step.before, now))
    cutter.finish()
    return [(rise.growth_bytes // MiB, *(part.client for part in rise.contributions)) for rise in episodes.values()]


SPIKES_ = {
    "below the threshold": ([100, 200, 100], []),
    "up and down": ([100, 400, 400, 100], [(300,)]),
    "twice": ([400, 100, 100, 500, 100], [(300,), (400,)]),
    "in small steps": (list(range(100, 400, 10)), [(290,)]),
    "too slowly": ([100 + number // 4 for number in range(1000)], []),
    "large work in reused memory": ([(100, ("scatter", "A", 200))], [(0, "A")]),
    "a newcomer is a rise of its own": (
        [(300, ("scatter", "A", 200)), 300, (600, ("result_gather", "B", 300))],
        [(200, "A"), (300, "B")],
    ),
}


@pytest.mark.parametrize(("ticks", "expected"), SPIKES_.values(), ids=SPIKES_)
def test_where_rises_begin_and_end(ticks, expected):
    assert rises(*ticks) == expected
