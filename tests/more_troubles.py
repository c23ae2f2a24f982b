"""For each cause, a trouble of another shape than in troubles.py, and healthy work that looks like it.

Usage: python -m tests.more_troubles NAME ADDRESS. The cluster is as troubles.py describes.
"""

import contextlib
import ctypes
import functools
import os
import resource
import signal
import subprocess
import sys
import threading
import time
import uuid
from urllib.request import urlopen

import dask.array as da
import numpy as np
from distributed import (
    Client,
    Event,
    Lock,
    Queue,
    Reschedule,
    Semaphore,
    WorkerPlugin,
    get_client,
    get_worker,
    wait,
    worker_client,
)

from tests.troubles import CASES, MB, UNTIL_STOPPED, WATCH_SECONDS, call_a_while, case, main, wait_a_while

SECONDS = min(25, WATCH_SECONDS)


def keep_busy(client, seconds=SECONDS):
    """Other work, which goes on finishing."""
    end = time.monotonic() + seconds
    while UNTIL_STOPPED or time.monotonic() < end:
        client.gather(client.map(time.sleep, [0.1] * 2, pure=False))


def in_a_loop(function, seconds=SECONDS, pause=0.0):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        function()
        time.sleep(pause)


@case("stuck/unmet_requirement", "memory_gb", worker__resources__memory_gb="8")
def too_little_of_a_resource(client):
    """Workers have the resource, but too little, and other work goes on."""
    _waiting = client.submit(abs, -1, resources={"memory_gb": 64})
    keep_busy(client)


@case(None, worker__resources__licence="1")
def taking_turns_at_a_resource(client):
    wait(client.map(time.sleep, [1.5] * 24, resources={"licence": 1}, pure=False))


@case("stuck/silent_worker", "render")
def stopped_under_a_task(client):
    def render(number):
        time.sleep(0.2)
        if number == 10:
            os.kill(os.getpid(), signal.SIGSTOP)

    wait_a_while(client.map(render, range(150)), SECONDS)


@case(None)
def brief_holds_of_the_gil(client):
    def compress(_):
        ctypes.PyDLL(None).sleep(4)

    wait(client.map(compress, range(10)))


@case(None)
def two_clients_with_different_lambdas(client):
    slow = client.submit(lambda: time.sleep(SECONDS))
    with Client(client.scheduler.address, set_as_default=False) as other:
        in_a_loop(lambda: other.gather(other.map(lambda number: number, range(20), pure=False)), pause=0.5)
    slow.result()


@case(None)
def one_client_with_different_lambdas(client):
    wait(quick := client.map(lambda number: number, range(20)))
    client.submit(lambda numbers: time.sleep(SECONDS), quick).result()


@case(None, worker_memory="500MiB")
def a_rechunk_by_tasks_that_spills(client):
    import dask.array as da

    rows = da.random.default_rng(0).random((9000, 9000), chunks=(250, -1))
    # Dask's own steps would take 250 MiB for each task, which now and then kills a worker.
    rows.rechunk((-1, 250), block_size_limit=2**25, method="tasks").map_blocks(np.sort, axis=0).sum().compute()


@case("task_failure/all_tasks", "parse")
def failures_beside_a_bystander(client):
    def parse(text):
        raise ValueError(text)

    with Client(client.scheduler.address, set_as_default=False) as other:
        bystander = threading.Thread(target=keep_busy, args=(other, 8))
        bystander.start()
        wait(client.map(parse, range(100)))
        bystander.join()


@case("stuck/straggler", "converge")
def one_block_never_converges(client):
    """It spins, inside a fused task that has another name."""
    import dask.array as da

    def converge(block):
        while block[0] == 370:
            sum(range(1000))
        return block

    wait_a_while(client.compute(da.arange(400, chunks=10).map_blocks(converge, dtype=int).sum()), SECONDS)


@case(None)
def a_slow_last_step(client):
    def combine(parts):
        time.sleep(SECONDS)

    client.submit(combine, client.map(abs, range(100))).result()


@case("stuck/deadlock", "ledger")
def a_lock_that_is_never_released(client):
    def post(number):
        lock = Lock("ledger")
        lock.acquire()
        if number != 5:
            lock.release()
        else:
            vars(sys)["kept"] = lock

    wait_a_while(client.map(post, range(20)), SECONDS)


@case(None)
def children_that_get_on_under_a_lock(client):
    def rebuild():
        with Lock("table"), worker_client() as inner:
            Event("held").set()
            for _ in range(2 * SECONDS):
                inner.submit(time.sleep, 0.5, pure=False, workers=[get_worker().address]).result()

    def read():
        with Lock("table"):
            pass

    first, second = client.nthreads()
    holder = client.submit(rebuild, workers=[first])
    Event("held").wait()
    client.gather([holder, client.submit(read, workers=[second])])


@case(None)
def a_long_turn_under_a_semaphore(client):
    def write(seconds, semaphore):
        with semaphore:
            time.sleep(seconds)

    semaphore = Semaphore(1, "database", scheduler_rpc=client.scheduler, loop=client.loop)
    wait(client.map(write, [16, 16], semaphore=semaphore, pure=False))


@case(None)
def parents_that_leave_children_for_later(client):
    def parent(number):
        children = get_client().map(abs, range(10 * number, 10 * number + 10))
        time.sleep(20)
        return len(children)

    wait(client.map(parent, range(2)))


@case("stuck/worker_leak", "tokenise", "500MiB")
def a_cache_without_a_bound(client):
    """Small Python objects, under tasks that take longer."""

    def tokenise(number):
        vars(sys).setdefault("cache", {})[number] = [str(n) * 20 for n in range(100_000)]
        time.sleep(0.3)

    wait_a_while(client.map(tokenise, range(300)), 45)


@case(None, worker_memory="500MiB")
def a_cache_that_levels_off(client):
    def look_up(number):
        vars(sys).setdefault("cache", {})[number % 20] = b"x" * 10 * MB
        time.sleep(0.15)

    wait(client.map(look_up, range(280)))


@case("stuck/task_payload", "predict", "700MiB")
def a_model_in_every_task(client):
    """An argument rather than a closure, and bytes rather than small objects."""

    class Model:
        def __init__(self):
            self.weights = os.urandom(5 * MB)

    def predict(number, model):
        time.sleep(0.05)
        return number

    wait_a_while(client.map(predict, range(600), model=Model(), pure=False), 40)


@case(None, worker_memory="700MiB")
def a_model_scattered_once(client):
    def predict(number, weights):
        time.sleep(0.05)
        return number

    wait(client.map(predict, range(600), weights=client.scatter(os.urandom(5 * MB), broadcast=True)))


@case("stuck/spill_failed", "disk", "400MiB", worker__memory__max_spill="1MB")
def no_room_to_spill(client):
    def load(_):
        time.sleep(0.1)
        return os.urandom(10 * MB)

    wait_a_while(client.map(load, range(120)), 30)


@case("stuck/spill_failed", "disk", "400MiB")
def results_that_cannot_be_pickled(client):
    class Handle:
        def __init__(self):
            self.data, self.lock = b"x" * 10 * MB, threading.Lock()

        def __sizeof__(self):
            return len(self.data)

    def connect(_):
        time.sleep(0.1)
        return Handle()

    wait_a_while(client.map(connect, range(120)), 30)


@case(None, worker_memory="400MiB")
def spilling_that_works(client):
    def load(_):
        time.sleep(0.25)
        return os.urandom(6 * MB)

    wait(client.map(load, range(150)))


@case("stuck/restart_loop", "fetch")
def always_rescheduled(client):
    def fetch():
        time.sleep(1.5)
        raise Reschedule

    wait_a_while(client.submit(fetch), SECONDS)


@case(None, worker__lifetime__duration="15s", worker__lifetime__stagger="4s", worker__lifetime__restart="True")
def short_tasks_on_short_lived_workers(client):
    wait_a_while(client.map(time.sleep, [1] * 200, pure=False), 45)


@case(None)
def a_long_run_after_failed_tries(client):
    def fetch(tries):
        if tries.qsize() < 4:
            tries.put(1)
            time.sleep(1.2)
            raise OSError
        time.sleep(SECONDS)

    client.submit(fetch, Queue(), retries=5).result()


@case("stuck/unknown", "cancelled task")
def behind_a_cancelled_task(client):
    worker = next(iter(client.nthreads()))
    unwanted = client.map(time.sleep, [300] * client.nthreads()[worker], workers=[worker], pure=False)
    time.sleep(2)
    client.cancel(unwanted)
    wait_a_while(client.submit(abs, -1, workers=[worker]), SECONDS)


@case("overload/polling", "identity")
def clients_that_poll(client):
    async def poll():
        while True:
            await client.scheduler.identity()

    for _ in range(40):
        client.loop.add_callback(poll)
    time.sleep(SECONDS)


@case("overload/polling", "get_story", admin__low_level_log_length="100000")
def costly_polls(client):
    for _ in range(10):
        wait(client.map(abs, range(400), pure=False))
    # The scheduler searches its whole log for each, and the answer costs the client nothing.
    ask = functools.partial(client.sync, client.scheduler.get_story, keys_or_stimuli=["nothing"])
    threads = [threading.Thread(target=in_a_loop, args=(ask,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@case(None)
def a_progress_bar(client):
    _running = client.map(time.sleep, [0.5] * 100, pure=False)
    in_a_loop(client.scheduler_info, pause=0.2)


@case("overload/tiny_tasks", "tasks a second")
def a_flood_of_tiny_tasks(client):
    # A task costs a worker more than it costs the scheduler, so it takes several to overload one.
    worker = [sys.executable, "-m", "dask", "worker", client.scheduler.address, "--host", "127.0.0.1"]
    more = [subprocess.Popen([*worker, "--nthreads", "1", "--no-nanny", "--no-dashboard"]) for _ in range(6)]
    client.wait_for_workers(8)
    batches, end = [], time.monotonic() + SECONDS
    while time.monotonic() < end:  # A client that made a future for each task could not keep the scheduler busy.
        batches.append(client.compute(da.full(1000, time.time(), chunks=1).sum(), optimize_graph=False))
        if len(batches) > 2:
            wait(batches.pop(0))
    client.cancel(batches)
    client.retire_workers(list(client.nthreads()), close_workers=True)
    for process in more:
        process.wait()


@case(None)
def tasks_of_a_tenth_of_a_second(client):
    wait(client.map(time.sleep, [0.1] * 400, pure=False))


@case("overload/dashboard", "/workers")
def a_crawler_on_another_page(client):
    url = f"http://127.0.0.1:{client.scheduler_info()['services']['dashboard']}/workers"
    threads = [threading.Thread(target=in_a_loop, args=(lambda: urlopen(url, timeout=60).read(),)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@case(None)
def a_proper_health_check(client):
    url = f"http://127.0.0.1:{client.scheduler_info()['services']['dashboard']}/health"
    in_a_loop(lambda: urlopen(url, timeout=60).read(), pause=0.05)


@case("worker_loss/task_crash", "solve")
def a_library_that_aborts(client):
    """After some seconds of work, inside a graph."""
    import dask

    def solve(number):
        time.sleep(1.5)
        if number == 3:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.abort()

    wait_a_while(client.compute(dask.delayed(len)([dask.delayed(solve)(number) for number in range(6)])), 60)


@case(None)
def workers_restarted_on_purpose(client):
    _running = client.map(time.sleep, [0.3] * 100, pure=False)
    for _ in range(2):
        time.sleep(3)
        client.restart_workers(list(client.nthreads()))
    time.sleep(12)


@case("worker_loss/heartbeat_timeout", "match", scheduler__worker_ttl="5s")
def a_regular_expression_that_explodes(client):
    """One input of many, which holds the GIL while it uses a whole core."""
    import re

    def match(number):
        return bool(re.match(r"(a+)+$", "a" * (60 if number == 7 else 5) + "b"))

    wait_a_while(client.map(match, range(20)), 90)


@case(None, scheduler__worker_ttl="5s")
def a_long_call_that_frees_the_gil(client):
    wait(client.submit(lambda: ctypes.CDLL(None).sleep(20)))


@case("worker_loss/worker_leak", "plot", "500MiB", worker__memory__pause="False")
def figures_that_are_never_closed(client):
    """Fewer and larger steps, in a graph."""
    import dask

    def plot(_):
        vars(sys).setdefault("figures", []).append(np.ones(45 * MB, "u1"))
        time.sleep(0.8)

    wait_a_while(client.compute([dask.delayed(plot)(number) for number in range(100)]), 45)


@case(None, worker_memory="500MiB", worker__memory__pause="False")
def large_tasks_that_clean_up(client):
    def plot(number):
        figure = np.ones((100 + number % 5 * 40) * MB, "u1")
        time.sleep(0.8)
        return len(figure)

    wait(client.map(plot, range(50)))


@case("worker_loss/result_gather", "tabulate", "600MiB")
def a_result_that_grows_when_it_is_pickled(client):
    class Table:
        def __reduce__(self):
            ballast = b"x" * 700 * MB
            time.sleep(5)
            return bytes, (ballast[:1],)

    def tabulate():
        return Table()

    call_a_while(lambda: client.gather([*client.map(abs, range(5)), client.submit(tabulate)]), 40)


@case(None, worker_memory="600MiB")
def a_large_result_that_fits_twice(client):
    def read_notes():
        return [f"{number:01000d}" for number in range(70_000)]

    client.submit(read_notes).result()
    time.sleep(3)


@case("memory_spike/graph_shape")
def a_deep_delayed_recurrence(client):
    """Each step needs all of the step before, and fresh inputs of its own."""
    import dask

    add, state = dask.delayed(max), [dask.delayed(abs)(number) for number in range(4)]
    for step in range(500):
        state = [add(*state, *(dask.delayed(abs)(step * 100 + n * 10 + m) for m in range(6))) for n in range(4)]
    wait_a_while(client.compute(add(*state)), 40)


@case(None)
def the_same_recurrence_in_stages(client):
    import dask.array as da

    state = da.random.random((60, 6), chunks=6)
    for step in range(24):
        state = da.random.random((60, 60), chunks=6) @ state + da.random.random((60, 6), chunks=6)
        if step % 4 == 3:
            wait(state := state.persist())


@case("memory_spike/plugin_upload", "embeddings")
def a_plugin_that_holds_an_array(client):
    class Embeddings(WorkerPlugin):
        name = "embeddings"

        def __init__(self):
            self.table = np.random.random(30 * MB)

    client.register_plugin(Embeddings())
    time.sleep(3)


@case(None)
def a_small_upload(client):
    client.upload_file(__file__, load=False)
    time.sleep(3)


@case("memory_leak/message_log")
def one_client_that_sends_arrays(client):
    """A steady loop with arguments, rather than runs with closures."""
    in_a_loop(lambda: client.submit(len, np.random.random(50_000), key=f"step-{uuid.uuid4().hex}").result(), 80, 0.08)


@case(None, admin__low_level_log_length="0")
def the_same_without_the_log(client):
    in_a_loop(lambda: client.submit(len, np.random.random(50_000), key=f"step-{uuid.uuid4().hex}").result(), 80, 0.08)


@case("task_failure/graph_rejected", "AttributeError")
def an_older_module_on_the_scheduler(client):
    """The module is there, but lacks the function."""
    import colorsys

    def brighten(value):
        return value

    brighten.__module__, brighten.__qualname__, colorsys.brighten = "colorsys", "brighten", brighten
    wait_a_while(client.submit(brighten, 1), 5)
    time.sleep(5)


@case(None)
def some_inputs_are_bad(client):
    """This is some_tasks, which is recorded and never sent."""
    with contextlib.suppress(ValueError):
        client.gather(
            client.map(int, ["secret" if number % 10 == 0 else str(number) for number in range(60)], pure=False)
        )
    time.sleep(4)


@case(None)
def an_idle_actor(client):
    class Counter:
        def add(self):
            return 1

    actor = client.submit(Counter, actor=True).result()
    time.sleep(18)
    actor.add().result()


@case(None)
def workers_that_come_late(client):
    client.retire_workers()
    _waiting = client.map(abs, range(20), resources={"GPU": 1})
    time.sleep(18)


if __name__ == "__main__":
    main(CASES)
