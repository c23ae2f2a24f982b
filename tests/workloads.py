"""Small Dask workloads, each with one known cause, for testing scheduler monitoring.

Usage: python workloads.py NAME tcp://127.0.0.1:PORT [--scale F]

Expects a separately started scheduler and two single-threaded workers. Give the workers
``--memory-limit 2GiB``, except for ``worker-oom-*``, which want about 400MiB.
Progress goes to stdout as JSON lines, so a test can line its own samples up with them.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, KilledWorker, wait

MB = 1_000_000
PAYLOAD = 400 * MB
PARTS = 16
COLUMNS = list("abcdefghij")
LARGEST_OOM_LIMIT = 1024 * MB

Workload = Callable[[Client, float], None]
WORKLOADS: dict[str, Workload] = {}


def workload(func: Workload) -> Workload:
    """Register a function under its dashed name."""
    WORKLOADS[func.__name__.replace("_", "-")] = func
    return func


def mark(event: str, **fields: Any) -> None:
    """Print one timestamped JSON line."""
    print(json.dumps({"time": time.time(), "event": event, **fields}), flush=True)


def scaled(count: float, scale: float, least: int = 1) -> int:
    """Scale a count without letting it fall below ``least``."""
    return max(least, round(count * scale))


def noise(nbytes: int, seed: int = 0) -> np.ndarray:
    """Make a float array that will not compress."""
    return np.random.default_rng(seed).random(nbytes // 8)


def noise_frame(seed: int, nbytes: int) -> pd.DataFrame:
    """Make a float frame that will not compress."""
    shape = (nbytes // 8 // len(COLUMNS), len(COLUMNS))
    values = np.random.default_rng(seed).random(shape)
    return pd.DataFrame(values, columns=COLUMNS, copy=False)


def lazy_array(nbytes: int) -> da.Array:
    """Describe an array that the workers generate themselves."""
    size = nbytes // 8
    return da.random.default_rng(0).random(size, chunks=max(1, size // PARTS))


def lazy_frame(nbytes: int, parts: int = PARTS, seed: int = 0) -> dd.DataFrame:
    """Describe a frame that the workers generate themselves."""
    seeds = list(range(seed * parts, (seed + 1) * parts))
    return dd.from_map(noise_frame, seeds, nbytes=nbytes // parts, meta=noise_frame(0, 0))


def nap(index: int, seconds: float) -> int:
    """Occupy a worker thread without using CPU or memory."""
    time.sleep(seconds)
    return index


def hog(index: int, nbytes: int) -> int:
    """Hold ``nbytes`` resident; large amounts stay long enough for a nanny to notice."""
    ballast = np.ones(nbytes, dtype=np.uint8)
    time.sleep(3 if nbytes > 10 * MB else 0.1)
    return index + int(ballast[0])


def lethal_size(client: Client) -> int:
    """Return an allocation no worker survives, refusing if that could hurt the host."""
    limits = [w["memory_limit"] for w in client.scheduler_info()["workers"].values()]
    if not all(limit and limit <= LARGEST_OOM_LIMIT for limit in limits):
        raise SystemExit("start the workers with a nanny and --memory-limit 400MiB")
    return int(max(limits))


def expect_killed_worker(client: Client, sizes: list[int]) -> None:
    """Run one ``hog`` per size and fail unless that ends in KilledWorker."""
    mark("submit", payload_bytes=0)
    futures = client.map(hog, range(len(sizes)), sizes, pure=False)
    try:
        client.gather(futures)
    except KilledWorker as error:
        mark("killed-worker", finished=sum(f.status == "finished" for f in futures))
        mark("error", message=str(error))
    else:
        raise SystemExit("expected KilledWorker, but every task finished")
    finally:
        client.cancel(futures)


@contextmanager
def busy_neighbour(client: Client) -> Iterator[None]:
    """Keep a second client's harmless computation running for the whole block."""
    address = client.scheduler_info()["address"]
    with Client(address, name="neighbour", set_as_default=False) as other:
        futures = other.map(nap, range(1200), seconds=0.1, priority=-10, pure=False)
        futures[0].result()
        time.sleep(2)
        yield
        time.sleep(2)
        mark("neighbour", unfinished=sum(not f.done() for f in futures))
        other.cancel(futures)


def keyed_frame(scale: float, seed: int) -> dd.DataFrame:
    """Describe a many-partition frame with a nearly unique integer ``key`` column."""
    parts = scaled(60, scale, least=20)
    frame = lazy_frame(parts * 2 * MB, parts, seed)
    return frame.assign(key=(frame["a"] * 1e9).astype("int64"))


def frame_bytes(part: pd.DataFrame) -> pd.Series:
    """Reduce a partition opaquely, so the optimiser keeps the shuffle and all columns."""
    return pd.Series([part.memory_usage().sum()], dtype="int64")


def dawdle(part: pd.DataFrame) -> pd.DataFrame:
    """Take some time on any machine."""
    time.sleep(0.05)
    return part


def drain(frame: dd.DataFrame) -> None:
    """Compute every partition of a frame while returning almost nothing."""
    mark("submit", payload_bytes=0)
    frame.map_partitions(frame_bytes, meta=(None, "int64")).sum().compute()


# The scheduler's memory grows because of what the client submitted.


@workload
def embedded_array(client: Client, scale: float) -> None:
    """Graph: a 400 MB NumPy array travels inside the task graph."""
    local = noise(scaled(PAYLOAD, scale))
    total = da.from_array(local, chunks=max(1, local.size // PARTS), name=False).sum()
    mark("submit", payload_bytes=local.nbytes)
    client.compute(total).result()


@workload
def embedded_frame(client: Client, scale: float) -> None:
    """Graph: a 400 MB pandas frame travels inside the task graph via from_pandas."""
    nbytes = scaled(PAYLOAD, scale)
    total = dd.from_pandas(noise_frame(0, nbytes), npartitions=PARTS).sum()
    mark("submit", payload_bytes=nbytes)
    client.compute(total).result()


@workload
def closure(client: Client, scale: float) -> None:
    """Graph: a function given to client.map drags a 200 MB table into eight tasks."""
    table = noise(scaled(PAYLOAD / 2, scale))

    def look_up(index: int) -> float:
        return float(table[index])

    mark("submit", payload_bytes=table.nbytes)
    client.gather(client.map(look_up, range(8), pure=False))


@workload
def many_tasks(client: Client, scale: float) -> None:
    """Graph: tiny chunks make about 100,000 tasks, cancelled once they have arrived."""
    total = da.arange(scaled(43_000, scale, least=100), chunks=1).sum()
    mark("submit", payload_bytes=0)
    future = client.compute(total)
    # One client's submissions are handled in order: when this ends, the graph is in.
    client.submit(nap, 0, 0, priority=10, pure=False).result()
    mark("graph-in")
    time.sleep(1)
    client.cancel(future)


# The scheduler's memory grows because it relays data.


@workload
def gather_array(client: Client, scale: float) -> None:
    """Result: .compute() pulls a 400 MB array through the scheduler."""
    array = lazy_array(scaled(PAYLOAD, scale))
    mark("submit", payload_bytes=array.nbytes)
    array.compute()


@workload
def gather_frame(client: Client, scale: float) -> None:
    """Result: .compute() pulls a 400 MB frame through the scheduler."""
    nbytes = scaled(PAYLOAD, scale)
    mark("submit", payload_bytes=nbytes)
    lazy_frame(nbytes).compute()


def gather_pieces(client: Client, scale: float, direct: bool) -> None:
    """Build a hundred mid-size results, then fetch them in one call."""
    count, each = 100, scaled(PAYLOAD / 100, scale)
    mark("submit", payload_bytes=count * each)
    futures = client.map(noise, [each] * count, range(count))
    wait(futures)
    mark("computed")
    client.gather(futures, direct=direct)


@workload
def gather_futures(client: Client, scale: float) -> None:
    """Result: client.gather pulls a hundred 4 MB results through the scheduler."""
    gather_pieces(client, scale, direct=False)


@workload
def scatter(client: Client, scale: float) -> None:
    """Scatter: 400 MB goes to a worker through the scheduler, with no graph at all."""
    local = noise(scaled(PAYLOAD, scale))
    mark("submit", payload_bytes=local.nbytes)
    wait(client.scatter(local, direct=False, hash=False))


# As much data, handled properly: nothing should be blamed.


@workload
def reduce(client: Client, scale: float) -> None:
    """Benign: a 400 MB array is summed on the workers."""
    array = lazy_array(scaled(PAYLOAD, scale))
    mark("submit", payload_bytes=array.nbytes)
    array.sum().compute()


@workload
def persist(client: Client, scale: float) -> None:
    """Benign: a 400 MB array stays on the workers and is never fetched."""
    array = lazy_array(scaled(PAYLOAD, scale))
    mark("submit", payload_bytes=array.nbytes)
    held = client.persist(array)
    wait(held)
    mark("computed")
    time.sleep(3)


@workload
def direct_gather(client: Client, scale: float) -> None:
    """Benign: 400 MB of results go from the workers straight to the client."""
    gather_pieces(client, scale, direct=True)


@workload
def etl(client: Client, scale: float) -> None:
    """Benign: the workers write a 400 MB frame to a temporary Parquet directory."""
    nbytes = scaled(PAYLOAD, scale)
    with tempfile.TemporaryDirectory(prefix="dask-etl-") as folder:
        mark("submit", payload_bytes=nbytes)
        lazy_frame(nbytes).to_parquet(Path(folder, "out"), compression=None)


# Two clients, so task counts say nothing about the culprit.


@workload
def overlap_gather(client: Client, scale: float) -> None:
    """Result: one client fetches 400 MB in the middle of another's computation."""
    with busy_neighbour(client):
        gather_array(client, scale)
        mark("culprit-done")


@workload
def overlap_graph(client: Client, scale: float) -> None:
    """Graph: one client embeds 400 MB in the middle of another's computation."""
    with busy_neighbour(client):
        embedded_array(client, scale)
        mark("culprit-done")


# Trouble that is not scheduler memory.


@workload
def worker_oom_all(client: Client, scale: float) -> None:
    """Worker memory: no task fits in a worker, so KilledWorker comes with no progress."""
    expect_killed_worker(client, [lethal_size(client)] * scaled(8, scale, least=2))


@workload
def worker_oom_skew(client: Client, scale: float) -> None:
    """Worker memory: only the last partition is too big, so KilledWorker comes late."""
    expect_killed_worker(client, [MB] * scaled(60, scale) + [lethal_size(client)])


@workload
def shuffle_starvation(client: Client, scale: float) -> None:
    """Queuing: of two P2P-shuffled frames, one's outputs block the other's inputs."""
    left, right = (keyed_frame(scale, seed).shuffle("key", shuffle_method="p2p", ignore_index=True) for seed in (0, 1))
    drain(left.map_partitions(dawdle, meta=left._meta) + right.map_partitions(dawdle, meta=right._meta))


@workload
def shuffle_single(client: Client, scale: float) -> None:
    """Benign: one P2P shuffle."""
    drain(keyed_frame(scale, 0).shuffle("key", shuffle_method="p2p"))


@workload
def shuffle_merge(client: Client, scale: float) -> None:
    """Benign: a P2P hash join of two frames."""
    left, right = keyed_frame(scale, 0), keyed_frame(scale, 1)
    drain(left.merge(right, on="key", shuffle_method="p2p", broadcast=False))


def pinned_block(index: int, gate: int) -> np.ndarray:
    """Slowly produce a 4 MB block once ``gate`` exists."""
    time.sleep(0.2)
    return noise(4 * MB, index + gate)


def consume(block: np.ndarray, gate: int) -> float:
    """Reduce a block, which lets the cluster drop it."""
    return float(block[0]) + gate


@workload
def restricted_starvation(client: Client, scale: float) -> None:
    """Queuing: low-priority tasks pinned to workers shut out queued high-priority roots."""
    count = scaled(80, scale, least=20)
    workers = sorted(client.nthreads())
    with dask.annotate(priority=20):  # Otherwise it may run last, when the queue is already empty.
        roots = [dask.delayed(nap)(0, 0.1)]
    with dask.annotate(priority=10):
        roots += [dask.delayed(nap)(i, 0.1) for i in range(1, count)]
        gate = dask.delayed(len)(roots)
    totals = []
    for i in range(count):
        with dask.annotate(workers=[workers[i % len(workers)]]):
            block = dask.delayed(pinned_block)(i, roots[0])
        totals.append(dask.delayed(consume)(block, gate))
    mark("submit", payload_bytes=0)
    # Unoptimised, because fusing tasks may drop their annotations.
    client.compute(dask.delayed(sum)(totals), optimize_graph=False).result()


@workload
def slow_client(client: Client, scale: float) -> None:
    """Client: seconds go into building and optimising a graph before anything is sent."""
    mark("building")
    pieces = [da.full(4, i, chunks=4) + 1 for i in range(scaled(4_000, scale, least=2))]
    # Optimising here leaves a handful of tasks, so the scheduler's share is negligible.
    (first,) = dask.optimize(da.concatenate(pieces)[:4].sum())
    mark("submit", payload_bytes=0)
    future = client.compute(first)
    mark("graph-sent")
    future.result()


def main() -> None:
    """Run the workload named on the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:22} {f.__doc__}" for name, f in WORKLOADS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=WORKLOADS, metavar="NAME")
    parser.add_argument("address", help="scheduler address")
    parser.add_argument("--scale", type=float, default=1.0, help="size multiplier")
    args = parser.parse_args()
    if not 0 < args.scale < float("inf"):
        parser.error("--scale must be a positive number")
    with Client(args.address, name=args.name) as client:
        client.wait_for_workers(2, timeout=30)
        mark("start", workload=args.name)
        WORKLOADS[args.name](client, args.scale)
        mark("done")


if __name__ == "__main__":
    main()
