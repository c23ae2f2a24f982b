"""Jobs that are slow or fail, each with its right answer, and sound ones that look like them.

They are run like those of inside_workers.py, whose cases they join: python -m tests.slow_jobs NAME ADDRESS
"""

from __future__ import annotations

import os
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from tests.inside_workers import CASES, burn, case, main, read_events, scaled

CORES = len(os.sched_getaffinity(0))


@case(finding="not_on_cpu", change="threads_per_worker", workers=1, threads=4)
def takes_turns_at_the_gil(client: Client) -> None:
    """Pure Python runs on four threads of one process."""

    def checksum(account: int) -> int:
        total = account
        for step in range(6_000_000):
            total = (total * 31 + step) % 1_000_003
        return total

    client.gather(client.map(checksum, range(48)))


@case(finding="not_on_cpu", change="threads_per_worker")
def waits_for_a_service(client: Client) -> None:
    """Tasks wait, as for a slow service, and nine tenths of the time is on one line."""

    def fetch(_: int) -> None:
        burn(0.03)
        time.sleep(0.5)  # culprit

    client.gather(client.map(fetch, range(80)))


@case(finding="oversubscribed", change="OPENBLAS_NUM_THREADS", environment={"OPENBLAS_NUM_THREADS": str(CORES)})
def threads_within_threads(client: Client) -> None:
    """Each worker starts a BLAS thread for every core, because its environment overrides the nanny's default."""

    def fit_ridge(seed: int) -> float:
        random = np.random.default_rng(seed)
        x, y = random.random((800, 400)), random.random(800)
        return sum(np.linalg.solve(x.T @ x + k * np.eye(400), x.T @ y).sum() for k in range(1, 41))

    client.gather(client.map(fit_ridge, range(48)))


def cleaned_events(seed: int = 0) -> dd.DataFrame:
    def clean(part: pd.DataFrame) -> pd.DataFrame:
        return part.assign(smooth=part.amount.rolling(101, min_periods=1).median())

    return dd.from_map(read_events, range(seed, seed + 12), rows=600_000).map_partitions(clean)


@case(finding="recomputed")
def computed_on_every_turn(client: Client) -> None:
    """A costly table is made again for each threshold."""
    events = cleaned_events()
    for threshold in np.linspace(0.4, 0.6, 8):
        (events.smooth > threshold).sum().compute()


@case(finding="resent_data")
def sent_on_every_turn(client: Client) -> None:
    """The same 40 MB go from the client to the workers for each candidate."""
    training = np.random.default_rng(0).random((50_000, 100))

    def score(data: np.ndarray, penalty: float) -> float:
        return float(np.abs(data - penalty).mean())

    for penalty in np.linspace(0, 1, 40):
        client.gather(client.map(score, [client.scatter(training, hash=False)] * 2, [penalty, -penalty]))


@case("worker_loss/missing_module", "tidal_tools")
def workers_lack_a_module(client: Client) -> None:
    """The client and the scheduler can import a module that the workers cannot."""
    folder = tempfile.mkdtemp(dir=dask.config.get("temporary-directory", None))
    Path(folder, "tidal_tools.py").write_text("def smooth(block):\n    return block / 2\n")
    sys.path.append(folder)
    client.run_on_scheduler(lambda: sys.path.append(folder))
    import tidal_tools

    da.ones(1000, chunks=100).map_blocks(tidal_tools.smooth).sum().compute()


@case("stuck/peers_unreachable", "127.0.0.1", environment={"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s"})
def workers_cannot_reach_each_other(client: Client) -> None:
    """Workers reach the scheduler, but their own ports never answer, as behind a firewall."""

    def wall_up(dask_worker: Any) -> None:
        dask_worker.listeners[0].stop()
        wall = vars(sys)["wall"] = socket.socket()
        wall.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        wall.bind(("127.0.0.1", dask_worker.port))
        wall.listen(100)

    client.run(wall_up)
    pressure = da.random.default_rng(0).random((2000, 2000), chunks=500)
    (pressure + pressure.T).sum().compute()


@case("task_failure/all_tasks", "KeyError")
def misspelt_column(client: Client) -> None:
    """Every task raises inside pandas, several frames below the user's line."""

    def revenue(part: int) -> float:
        events = read_events(part, 1000)
        return float(events["ammount"].sum())  # culprit

    client.gather(client.map(revenue, range(60)), errors="skip")
    time.sleep(10)


@case()
def fresh_data_on_every_turn(client: Client) -> None:
    """A loop runs the same operations from the same line, but on other data each time."""
    for month in range(8):
        (cleaned_events(12 * month).smooth > 0.5).sum().compute()


@case()
def keeps_every_core_busy(client: Client) -> None:
    """Even tasks compute on one thread for each process."""
    client.gather(client.map(burn, [0.5] * 60, pure=False))


@case(finding="not_on_cpu", names="lock", workers=1, threads=4)
def queues_for_a_lock(client: Client) -> None:
    """Pure Python runs under one lock, so the worker uses one core, just as with the GIL."""

    def append(record: int) -> int:
        with vars(sys).setdefault("ledger", threading.Lock()):  # culprit
            return sum(step * record % 7 for step in range(3_000_000))

    client.gather(client.map(append, range(48)))


@case(finding="oversubscribed", change="threads_per_worker", threads=2 * CORES)
def more_threads_than_cores(client: Client) -> None:
    """Tasks that free the GIL run on four times as many threads as there are cores."""
    client.gather(client.map(burn, [0.25] * 24 * CORES, pure=False))


@case(finding="recomputed")
def an_array_for_each_statistic(client: Client) -> None:
    """Three lines each compute the same costly array, fused with what they take from it."""

    def smooth(block: np.ndarray) -> np.ndarray:
        burn(0.4)
        return block

    field = da.random.default_rng(0).random((4000, 500), chunks=(250, -1)).map_blocks(smooth, dtype=float)
    field.mean().compute()
    field.max().compute()
    (field > 0.5).sum().compute()


@case()
def other_slices_on_every_turn(client: Client) -> None:
    """A loop computes the same array, but another part of it each time."""

    def smooth(block: np.ndarray) -> np.ndarray:
        burn(0.4)
        return block

    field = da.random.default_rng(0).random((32, 5000), chunks=(1, -1)).map_blocks(smooth, dtype=float)
    for first in range(0, 32, 8):
        field[first : first + 8].sum().compute()


@case()
def a_cheap_table_for_each_model(client: Client) -> None:
    """The table is read again on each turn, but nearly all the time goes into what is new."""

    def fit(part: pd.DataFrame, penalty: float) -> pd.Series:
        burn(0.4)
        return part.amount * penalty

    events = dd.from_map(read_events, range(8), rows=20_000)
    for penalty in range(1, 5):
        events.map_partitions(fit, penalty, meta=("amount", "f8")).sum().compute()


@case(finding="resent_data")
def embedded_on_every_turn(client: Client) -> None:
    """An array of the client's goes into the graph of each turn."""
    grid = da.from_array(np.random.default_rng(0).random((4000, 2000)), chunks=1000)
    for level in np.linspace(0, 1, 16):
        (grid > level).sum().compute()


@case()
def fresh_data_is_sent_on_every_turn(client: Client) -> None:
    """Each batch has the same shape, and other numbers."""
    for seed in range(16):
        batch = client.scatter(np.random.default_rng(seed).random((50_000, 100)), hash=False)
        client.gather(client.map(lambda data, _: burn(0.3), [batch] * 2, range(2)))


@case(finding="idle_workers", change="n_workers", workers=3)
def one_step_after_another(client: Client) -> None:
    """Each task needs the one before."""
    last = None
    for _ in range(16):
        last = dask.delayed(lambda _: burn(0.3))(last)
    last.compute()


@case(finding="tiny_tasks", change="chunk_factor")
def chunks_of_a_few_numbers(client: Client) -> None:
    """Each task is over in microseconds."""
    da.random.default_rng(0).random(200_000, chunks=scaled(100)).std().compute()


@case(finding="spill", change="memory_limit", worker_memory="600MiB")
def persists_more_than_fits(client: Client) -> None:
    """A persisted array is larger than the workers, and is read twice."""
    held = (da.ones((40_000, 5000), chunks=(500, 5000)) + 1).persist()
    dask.compute((held - held.mean()).max(), held.std())


@case(worker_memory="8GiB")
def asks_for_too_much_memory(client: Client) -> None:
    """Workers of 8 GiB never hold a twentieth of that."""
    client.gather(client.map(burn, [0.25] * 32, pure=False))


if __name__ == "__main__":
    main(CASES)
