"""Calls that end in each way, with their right reasons. Usage: python -m tests.endings ADDRESS [NAME...]

Each runs with a client of its own name, on two workers with nannies and 400 MiB. `# culprit` marks its task_site.
"""

import _thread
import contextlib
import inspect
import os
import sys
import tempfile
import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
from distributed import Client, Event, wait

import dask_vitals

SECRET = "4111-1111-1111-1111"
CASES = {}


@dataclass
class Case:
    run: object
    cause: str
    words: tuple

    @property
    def culprit(self):
        lines, first = inspect.getsourcelines(self.run)
        return next((f"endings.py:{n}" for n, line in enumerate(lines, first) if "# culprit" in line), None)


def case(cause, *words):
    return lambda run: CASES.setdefault(run.__name__, Case(run, cause, words))


def start_blocked(client, name):
    """Futures that run until the event of that name is set, once the first has begun."""

    def block(number):
        Event(f"{name} began").set()
        Event(name).wait()

    futures = client.map(block, range(4), pure=False)
    Event(f"{name} began", client).wait()
    return futures


@case("task_error", "`ValueError`", "partition 2", "`day-2.csv`", "partitions[2]")
def bad_row_in_a_file(client):
    def parse(part):
        return part.card.astype(int)  # culprit

    with tempfile.TemporaryDirectory() as folder:
        for day in range(4):
            pd.DataFrame({"card": [SECRET if day == 2 else "1"]}).to_csv(Path(folder, f"day-{day}.csv"), index=False)
        dd.read_csv(f"{folder}/*.csv", dtype=str).map_partitions(parse, meta=("card", int)).sum().compute()


@case("task_error", "`ZeroDivisionError`", "future.exception()", "7 tasks", "1 failed")
def one_future_of_seven(client):
    def invert(number):
        return 1 / number  # culprit

    wait(client.map(invert, range(7)))


@case("killed_worker", "`KilledWorker`", "died under")
def task_ends_its_worker(client):
    client.submit(os._exit, 1).result()


@case("input_too_large", "of input", "400 MiB", "times smaller")
def chunk_larger_than_a_worker(client):
    class Large:
        def __sizeof__(self):
            return 300 * 2**20

    dask.delayed(len, name="join")([dask.delayed(Large)() for _ in range(2)], dask_key_name=("join", 0)).compute()


@case("shuffle_failed", "P2P")
def column_of_mixed_types(client):
    def part(number):
        return pd.DataFrame({"key": range(4), "value": [object(), 1, "a", threading.Lock()]})

    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(part, range(2), meta={"key": int, "value": object})
        frame.shuffle("key", shuffle_method="p2p").map_partitions(len).compute()


@case("graph_rejected", "scheduler raised `ModuleNotFoundError`", "Install `absent_tools`")
def module_that_the_scheduler_lacks(client):
    class Tool:
        def __reduce__(self):
            return __import__, ("absent_tools",)

    client.submit(str, Tool()).result()


@case("client_error", "pickling its graph")
def lock_in_an_argument(client):
    dask.delayed(str)(threading.Lock()).compute()


@case("client_error", "unpickling its result")
def result_that_cannot_be_unpickled(client):
    class Result:
        def __reduce__(self):
            return int, ("x",)

    client.submit(lambda: Result()).result()


@case("client_error", "bypassed the cluster")
def call_on_threads(client):
    dask.delayed(int)("x").compute(scheduler="threads")


@case("lost_data", "is gone")
def scattered_data_goes_with_its_worker(client):
    table = client.scatter(123)
    (holder,) = client.who_has([table])[table.key]
    future = client.submit(
        lambda table, gate: None, table, client.submit(lambda: Event("never").wait(), workers=holder)
    )
    while not client.run_on_scheduler(lambda dask_scheduler, key=future.key: key in dask_scheduler.tasks):
        time.sleep(0.01)  # The restart takes another way to the scheduler, and could overtake it.
    client.restart_workers([holder])
    future.result()


@case("cancelled", "called `cancel`")
def deliberate_cancel(client):
    futures = start_blocked(client, "deliberate_cancel")
    client.cancel(futures)  # culprit


@case("cancelled", "Ctrl-C")
def interrupted(client):
    futures = start_blocked(client, "interrupted")
    main = threading.main_thread().ident

    def interrupt_the_wait():
        while "sync" not in (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._current_frames()[main])):
            pass
        _thread.interrupt_main()

    threading.Thread(target=interrupt_the_wait).start()
    client.gather(futures)  # culprit


@case("cancelled", "dropped its futures")
def futures_are_dropped(client):
    start_blocked(client, "futures_are_dropped")
    while "dropped its futures" not in str(dask_vitals.report(client)):
        time.sleep(0.1)
    time.sleep(1.5)  # A client that closes as it drops them has left them.


@case("client_left", "closed with 4 tasks unfinished")
def client_closes(client):
    futures = start_blocked(client, "client_closes")
    client.close()
    return futures


def _main(address, *names):
    with Client(address, set_as_default=False) as keeper:
        for name in names or CASES:
            keeper.wait_for_workers(2)
            with Client(address, name=name) as client, contextlib.suppress(BaseException):
                dask_vitals.watch(client)
                CASES[name].run(client)
            Event(name, keeper).set()


if __name__ == "__main__":
    _main(*sys.argv[1:])
