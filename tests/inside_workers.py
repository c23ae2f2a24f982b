"""Troubles that happen inside workers and tasks, each with its right answer, and sound work that looks like them.

Usage: python -m tests.inside_workers NAME ADDRESS    runs one, with a watched client
       python -m tests.inside_workers NAME            prints its right answer and the cluster that it needs

Each expects a disposable cluster on loopback, with nannies and ``vitals.stuck-threshold: 10s``. A comment
``# culprit`` marks the line that the product must give. Random numbers stand in for files.
"""

from __future__ import annotations

import ctypes
import inspect
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import dask_vitals
from tests.troubles import MB, Workload, call_a_while

WATCH_SECONDS = 90
# A test follows the advice by setting these.
CHUNK_FACTOR = float(os.environ.get("CHUNK_FACTOR", 1))
ON_DISK = os.environ.get("DASK_DISTRIBUTED__P2P__STORAGE__DISK") == "True"


@dataclass(frozen=True)
class Case:
    run: Workload
    verdict: str | None = None  # The "kind/cause" that is sent. None means that nothing may be.
    names: str = ""  # A word that its summary must hold.
    finding: str | None = None  # For jobs that finish: their one finding, apart from `busy_machine`.
    needs: int | None = None  # The bytes that one task takes, or would take if it were let.
    change: str | None = None  # A key that the first of `changes` must hold.
    workers: int = 2
    threads: int = 1
    nanny: bool = True
    worker_memory: str = "900MiB"
    environment: dict[str, str] = field(default_factory=dict)
    line_from: tuple[int, int] = (3, 10)  # The first Python on which its line can be known.

    @property
    def culprit(self) -> str | None:
        if sys.version_info < self.line_from:
            return None
        lines, first = inspect.getsourcelines(self.run)
        name = Path(self.run.__code__.co_filename).name
        return next((f"{name}:{n}" for n, line in enumerate(lines, first) if line.endswith("# culprit\n")), None)


CASES: dict[str, Case] = {}


def case(*answer: Any, **more: Any) -> Callable[[Workload], Workload]:
    def register(run: Workload) -> Workload:
        CASES[run.__name__.replace("_", "-")] = Case(run, *answer, **more)
        return run

    return register


def scaled(length: int) -> int:
    return max(1, int(length * CHUNK_FACTOR))


def read_events(part: int, rows: int, anonymous: float = 0) -> pd.DataFrame:
    random = np.random.default_rng(part)
    user = np.where(random.random(rows) < anonymous, 0, random.integers(1, 500, rows))
    return pd.DataFrame({"user": user, **{name: random.random(rows) for name in ("amount", "dwell", "score")}})


def burn(seconds: float) -> None:
    """Use this much CPU, mostly without the GIL."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        np.sort(np.random.random(200_000))


# Memory inside workers


@case("worker_loss/memory_all_tasks", "nearest", needs=1536 * MB, change="chunk_factor")
def huge_temporary(client: Client) -> None:
    """Chunks of half a megabyte broadcast to a temporary that is larger than a worker."""
    centres = np.random.default_rng(1).random((3000, 32))

    def nearest(block: np.ndarray) -> np.ndarray:
        gaps = block[:, None, :] - centres[None, :, :]  # culprit
        return np.einsum("ijk,ijk->ij", gaps, gaps).argmin(1)

    points = da.random.default_rng(0).random((16_000, 32), chunks=(scaled(2000), -1))
    points.map_blocks(nearest, drop_axis=1, dtype=int).sum().compute()


@case("worker_loss/memory_all_tasks", "shingles")
def many_small_objects(client: Client) -> None:
    """Pure Python fills the worker a few bytes at a time, so only a lower bound can be known."""

    def shingles(document: int) -> int:
        seen = {}
        for position in range(30_000_000):
            seen[position] = f"{document}:{position:0200d}"  # culprit
        return len(seen)

    client.gather(client.map(shingles, range(4)))


@case("worker_loss/memory_all_tasks", "chunk", change="chunk_factor", worker_memory="600MiB")
def oversized_chunks(client: Client) -> None:
    """Each chunk fits, but not beside the one that is computed from it. No line of the user's runs in a task."""
    sea = da.random.default_rng(0).random((4 * 365, 360, 360), chunks=(scaled(365), -1, -1))
    ((sea - 0.5) ** 2).mean(0).compute()


@case("worker_loss/memory_all_tasks", "merge")
def exploding_merge(client: Client) -> None:
    """A join leaves out one of its keys, so that 10 MB of rows become 5 GB."""

    def read_table(part: int, rows: int, column: str) -> pd.DataFrame:
        random = np.random.default_rng([part, len(column)])
        keys = {"store": random.integers(0, 10, rows), "day": random.integers(0, 365, rows)}
        return pd.DataFrame({**keys, column: random.random(rows)})

    sales = dd.from_map(read_table, range(8 * 50_000 // scaled(50_000)), rows=scaled(50_000), column="amount")
    offers = dd.from_map(read_table, range(1), rows=8000, column="discount")
    joined = sales.merge(offers, on="store")
    (joined.amount * joined.discount).sum().compute()


@case("worker_loss/memory_skewed_task", worker_memory="800MiB")
def skewed_group(client: Client) -> None:
    """Three fifths of the rows share a key, so one partition of the shuffle is far larger than the rest."""
    events = dd.from_map(read_events, range(40), rows=500_000, anonymous=0.6)
    events.groupby("user").apply(lambda g: (g.amount * g.dwell + g.score).std(), meta=("spread", "f8")).compute()


@case("worker_loss/memory_too_many_threads", "denoise", change="threads_per_worker", threads=4)
def fits_only_alone(client: Client) -> None:
    """One task takes a third of a worker, and four run at once."""

    def denoise(tile: int) -> float:
        image = np.full(300 * MB // 8, float(tile))  # culprit
        time.sleep(2)
        return float(image.mean())

    client.gather(client.map(denoise, range(16)))


@case("worker_loss/shuffle_buffers", "rechunk", change="distributed.p2p.storage.disk")
def rechunk_in_memory(client: Client) -> None:
    """Every task is small and nothing leaks, but the rechunk keeps all its shards in memory."""
    maps = da.random.default_rng(0).random((1200, 500, 500), chunks=(10, -1, -1))
    with dask.config.set({"distributed.p2p.storage.disk": ON_DISK}):
        maps.rechunk((-1, 50, 50), method="p2p").std(0).compute()


@case("worker_loss/task_crash", "decode")
def crash_in_a_library(client: Client) -> None:
    """Native code reads a null pointer."""

    def decode(_: int) -> bytes:
        return ctypes.string_at(0)  # culprit

    client.submit(decode, 0).result()


@case(finding="near_memory_limit", needs=750 * MB)
def only_just_fits(client: Client) -> None:
    """The job finishes, but each task briefly brings its worker close to being killed."""
    limit = dask.utils.parse_bytes("900MiB")

    def fold(_: int, size: int) -> float:
        burn(1.5)
        return float(np.ones(size // 8).sum())

    rest = max(client.run(lambda dask_worker: dask_worker.monitor.get_process_memory()).values())
    client.gather(client.map(fold, range(16), size=max(700 * MB, int(0.88 * limit) - rest)))


@case()
def reserved_but_untouched(client: Client) -> None:
    """Tasks reserve four times the worker's limit, and touch almost none of it."""

    def accumulate(_: int) -> float:
        table = np.zeros(3600 * MB // 8)
        table[:1000] = 1
        burn(1.5)
        return float(table[:1000].sum())

    client.gather(client.map(accumulate, range(16)))


# Other shapes


@case("worker_loss/memory_all_tasks", "one_hot", needs=1600 * MB, change="chunk_factor", worker_memory="700MiB")
def wide_encoding(client: Client) -> None:
    """A small partition becomes a wide table inside pandas."""

    def one_hot(part: pd.DataFrame) -> pd.Series:
        wide = pd.get_dummies(part.user, dtype=float)  # culprit
        return pd.Series([wide.shape[1]])

    events = dd.from_map(read_events, range(4 * 400_000 // scaled(400_000)), rows=scaled(400_000))
    events.map_partitions(one_hot, meta=(None, int)).sum().compute()


@case("worker_loss/memory_all_tasks", "slurp", change="memory_limit", worker_memory="500MiB", line_from=(3, 13))
def filled_under_the_gil(client: Client) -> None:
    """One call fills the worker, and no other thread can run meanwhile."""

    def slurp(number: int) -> int:
        text = bytes([65 + number]) * (1200 * MB)  # culprit
        return len(text)

    client.gather(client.map(slurp, range(4)))


@case("worker_loss/memory_skewed_task", "upsample", change="memory_limit", worker_memory="600MiB")
def one_large_file(client: Client) -> None:
    """One input is thirty times as large as the rest."""

    def load(megabytes: int, _: int) -> np.ndarray:
        return np.ones(megabytes * MB // 8)

    def upsample(signal: np.ndarray) -> float:
        dense = np.repeat(signal, 6)  # culprit
        return float(dense.sum())

    signals = [dask.delayed(load)(150 if number == 9 else 5, number) for number in range(14)]
    dask.compute(*map(dask.delayed(upsample), signals))


@case("worker_loss/memory_skewed_task", "square of their input", change="memory_limit", worker_memory="700MiB")
def pairs_in_the_largest_field(client: Client) -> None:
    """A function pairs all rows of a partition, one allocation after another. One partition is far larger."""

    def read_field(rows: int) -> pd.DataFrame:
        return pd.DataFrame({"ra": np.random.default_rng(rows).random(rows)})

    def neighbours(field: pd.DataFrame) -> pd.Series:
        gaps = [np.subtract.outer(field.ra.values + shift, field.ra.values) for shift in range(6)]  # culprit
        time.sleep(0.4)
        return pd.Series([sum(gap[0, -1] for gap in gaps)])

    fields = dd.from_map(read_field, [*range(1000, 2600, 100), 8000][::-1], meta=read_field(1))
    fields.map_partitions(neighbours, meta=(None, float)).sum().compute()


@case(finding="skew", names="commonest value of `user` has about")
def one_user_has_most_rows(client: Client) -> None:
    """Three fifths of the rows share a key, and the work for a group grows with its rows."""

    def profile(group: pd.DataFrame) -> float:
        time.sleep(len(group) / 50_000)
        return float(group.amount.mean())

    events = dd.from_map(read_events, range(12), rows=50_000, anonymous=0.6)
    events.groupby("user").apply(profile, meta=("mean", "f8")).compute()


@case("worker_loss/memory_too_many_threads", "stack_frames", change="threads_per_worker", workers=1, threads=3)
def frames_pile_up_on_three_threads(client: Client) -> None:
    """Each task grows in small steps to two fifths of a worker, and they start one after another."""

    def stack_frames(video: int) -> int:
        time.sleep(video % 3 * 0.7)
        frames = []
        for _ in range(36):
            frames.append(np.ones(10 * MB // 8))  # culprit
            time.sleep(0.01)
        time.sleep(2)
        return len(frames)

    client.gather(client.map(stack_frames, range(6)))


@case("worker_loss/memory_all_tasks", "concatenate_batches", change="memory_limit", worker_memory="600MiB")
def arrow_tables_pile_up(client: Client) -> None:
    """Arrow's allocator reserves far more than it uses, which must not count as a need."""

    def concatenate_batches(_: int) -> int:
        import pyarrow as pa
        import pyarrow.compute as pc

        column, batches = pa.array(np.arange(2_500_000)), []
        for shift in range(35):
            batches.append(pc.add(column, shift))  # culprit
        return len(batches)

    client.gather(client.map(concatenate_batches, range(4)))


@case(worker_memory="700MiB")
def large_results_pass_through(client: Client) -> None:
    """Results spill and move between workers, and no task is large."""
    noise = da.random.default_rng(0).random((12_000, 10_000), chunks=2000).persist()
    (noise[:10_000] + noise[:10_000].T).std().compute()


def main(cases: dict[str, Case]) -> None:
    name, *address = sys.argv[1:]
    chosen = cases[name]
    if not address:
        print(json.dumps(vars(chosen) | {"run": None, "culprit": chosen.culprit}))
        return
    client = Client(address[0], name=name)
    client.wait_for_workers(int(os.environ.get("WORKERS", chosen.workers)), timeout=60)
    dask_vitals.watch(client)

    def run() -> None:
        chosen.run(client)
        print("The job finished.", flush=True)

    call_a_while(run, float(os.environ.get("WATCH_SECONDS", WATCH_SECONDS if chosen.verdict else 300)))
    time.sleep(2)
    os._exit(0)  # Closing would wait for what is stuck.


if __name__ == "__main__":
    main(CASES)
