"""Short ways to state what the probe would have recorded."""

from dask_vitals.model import Contribution, GiB, MemorySpike, MiB, Run

RUN = Run("id", "test", "tcp://scheduler", 0, memory_limit=8 * GiB, spike_threshold=128 * MiB, stall_threshold=3)


class Episodes(dict):
    def new_id(self):
        return len(self) + 1

    def put(self, episode):
        self[episode.id] = episode


def moved(source, client, size, grew, **more):
    """Sizes are in MiB."""
    nbytes = int(size * MiB)
    facts = {"total_bytes": nbytes, "inflight_bytes": nbytes, "least_bytes": nbytes, "messages": 1} | more
    return Contribution(source, 100.0, client, grew * MiB, **facts)


def rose(by, *contributions, base=100, **more):
    return MemorySpike(
        1, 100.0, 2.0, False, base * MiB, (base + by) * MiB, by * MiB, contributions=contributions, **more
    )
