import os
import time

import pytest

from dask_vitals.diagnosis import leaks
from dask_vitals.model import Floor, GiB, Run
from dask_vitals.probe.symptoms.floors import Floors
from tests import mischief
from tests.harness.cluster import MiB

RUN = Run("id", "test", "tcp://scheduler", 0, memory_limit=8 * GiB, spike_threshold=128 * MiB, stall_threshold=3)


class Episodes(dict):
    def new_id(self):
        return len(self) + 1

    def put(self, episode):
        self[episode.id] = episode


def verdicts(seconds, rss, tasks=lambda t: 0, held=lambda t: {}, shared=False):
    episodes = Episodes()
    floors = Floors(episodes, RUN.spike_threshold, 0.0)
    for now in range(0, seconds, 2):
        floors.add(now, Floor(now, int(200 * MiB + rss(now)), int(tasks(now)), held(now)), shared)
    return [incident for climb in episodes.values() for incident in leaks.diagnose(RUN, climb)]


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


def test_real_leaks_name_their_holders(make_cluster):
    def publish(client, step):
        client.publish_dataset(os.urandom(MiB // 2), name=f"part-{step}")

    def log(client, step):
        client.log_event(f"topic-{step % 7}", os.urandom(MiB // 2))

    def fail(client, step):
        return client.submit(mischief.fail_with, MiB // 2, pure=False)

    def invent_names(client, step):
        names = [f"{name}{mischief.names(step + 1)[-1]}" for name in mischief.names(120)]
        client.cancel(client.map(mischief.nothing, names, key=names))

    leakers = {"published_data": publish, "logs": log, "task_errors": fail, "task_history": invent_names}
    clusters = {cause: make_cluster(spike_threshold="16MiB", spawn_exporter="false") for cause in leakers}
    clients = {
        cause: cluster.start(workers=int(cause == "task_errors")).client() for cause, cluster in clusters.items()
    }
    found, kept = {}, []
    for step in range(400):
        for cause in leakers.keys() - found.keys():
            kept.append(leakers[cause](clients[cause], step))
            if step % 10 == 0 and (incidents := clusters[cause].incidents("memory_leak")):
                found[cause] = incidents[0].cause
        if len(found) == len(leakers):
            break
        time.sleep(0.4)  # The pace of the leak.
    assert found == {cause: cause for cause in leakers}
