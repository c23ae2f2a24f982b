"""Jobs with one flaw each, each again with its advice followed, and sound ones. Their work is counted in CPU time."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import dask
import dask.array as da


def burn(seconds, *_):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return seconds


def doze(seconds, *_):
    time.sleep(seconds)


def fetch(client, function, amounts):
    client.gather(futures := client.map(function, amounts, pure=False))
    return futures  # Releasing thousands takes the client a while, and is no part of the job.


def tiny_tasks(client, batch=1):
    return fetch(client, sum, [range(start, start + batch) for start in range(0, 4000, batch)])


def chain(client):
    last = None
    for _ in range(16):
        last = dask.delayed(burn)(0.25, last)
    client.compute(last).result()


def skewed(client, pieces=1):
    fetch(client, doze, [0.05] * 10 + [5 / pieces] * pieces)


def sleeping(client):
    fetch(client, doze, [0.25] * 32)


def gil_bound(client):
    fetch(client, count_up, [0.25] * 16)


def count_up(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(20_000))  # Reading the clock lets go of the GIL, so it must be rare.


_TURN = threading.Lock()


def in_turn(seconds):
    with _TURN:
        count_up(seconds)


def until_there_is(path, *_):
    while not os.path.exists(path):
        time.sleep(0.05)


def on_another_thread(seconds):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(burn, seconds).result()


def sound_library(client):
    fetch(client, on_another_thread, [0.4] * 20)


def slower(client, factor=2):
    for seconds in (0.25, 0.25, 0.25 * factor):
        fetch(client, burn, [seconds] * 16)


def spilling(client):
    held = client.persist(da.ones((40_000, 5000), chunks=(500, 5000), name=f"ones-{os.urandom(16).hex()}") + 1)
    client.compute([(held - held.mean()).max(), held.std()], sync=True)


def sound_futures(client):
    fetch(client, burn, [0.25] * 20)


def sound_array(client):
    client.compute(da.random.random((24_000, 8000), chunks=2000).std(), sync=True)


def sound_frame(client):
    frame = dask.datasets.timeseries("2000-01-01", "2000-03-01", freq="1s", partition_freq="3d", seed=1)
    client.compute(frame.groupby("name").x.mean(), sync=True)


@dataclass
class Shape:
    workers: int = 2
    threads: int = 1
    memory: str = "0"
    arguments: dict = field(default_factory=dict)


# By cause: the job, its cluster, and what its advice changes.
FLAWED = {
    "tiny_tasks": (tiny_tasks, Shape(), Shape(arguments={"batch": 500})),
    "idle_workers": (chain, Shape(workers=3), Shape(workers=1)),
    "skew": (skewed, Shape(), Shape(arguments={"pieces": 50})),
    "spill": (spilling, Shape(memory="600MiB"), Shape(memory="2GiB")),
    "not_on_cpu": (sleeping, Shape(), Shape(threads=8)),
    "not_on_cpu, for the GIL": (gil_bound, Shape(workers=1, threads=4), Shape(workers=2)),
    "slower_than_usual": (slower, Shape(), Shape(arguments={"factor": 1})),
}
SOUND = (sound_futures, sound_array, sound_frame, sound_library)
