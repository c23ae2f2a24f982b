import pytest

from dask_vitals.model import Floor, GiB
from dask_vitals.reader.diagnosis import leaks
from dask_vitals.scheduler.symptoms.floors import Floors
from tests.harness.cluster import MiB
from tests.unit.facts import RUN, Episodes


def verdicts(seconds, rss, tasks=lambda t: 0, held=lambda t: {}, shared=False):
    episodes = Episodes()
    floors = Floors(episodes, RUN.spike_threshold, 0.0)
    for now in range(0, seconds, 2):
        floors.add(now, Floor(now, int(200 * MiB + rss(now)), int(tasks(now)), held(now)), shared)
    return [incident for leak in episodes.values() for incident in leaks.diagnose(RUN, leak)]


def test_a_slow_leak_under_spikes_gets_its_rate_and_time_to_the_limit():
    (leak,) = verdicts(12 * 3600, lambda t: t * 100 * MiB / 3600 + (GiB if t % 300 < 60 else 0))
    assert leak.cause == "unknown"
    assert "leaking 100 MiB an hour" in leak.headline
    assert leak.headline.endswith("limit in 3 days")


@pytest.mark.parametrize(
    "curve",
    [
        {"rss": lambda t: 2 * GiB if t > 600 else 0},
        {"rss": lambda t: min(t, 40) * 50 * MiB},
        {"rss": lambda t: t * MiB, "tasks": lambda t: t * 260},
        {"rss": lambda t: t * MiB, "shared": True},
        {"rss": lambda t: (t % 200) * 2 * MiB},
    ],
    ids=["kept by the allocator", "one slow graph", "a growing computation", "the user's own memory", "a sawtooth"],
)
def test_not_a_leak(curve):
    assert verdicts(2 * 3600, **curve) == []


@pytest.mark.parametrize(("tasks", "causes"), [(lambda t: 2, ["message_log"]), (lambda t: t * 10, [])])
def test_kept_messages_are_a_leak_only_once_their_tasks_are_gone(tasks, causes):
    found = verdicts(200, lambda t: t * 5 * MiB, tasks, lambda t: {"message_log": t * 5 * MiB})
    assert [leak.cause for leak in found] == causes
