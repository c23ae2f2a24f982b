"""Workers that speak Dask's protocol and run nothing. Usage: python -m tests.harness.simulated ADDRESS COUNT SECONDS"""

import asyncio
import pickle
import sys
import time

from distributed.batched import BatchedSend
from distributed.comm import connect


async def _work(scheduler, number, seconds):
    comm, address = await connect(scheduler, timeout=300), f"tcp://127.0.0.1:{number + 1}"
    metrics = {
        "bandwidth": {"total": 1e8, "workers": {}, "types": {}},
        "digests_total_since_heartbeat": {},
        "spilled_bytes": {"memory": 0, "disk": 0},
        **dict.fromkeys(("memory", "managed_bytes"), 0),
    }
    facts = {"address": address, "name": number, "server_id": address, "nthreads": 1, "memory_limit": 2**32}
    facts |= {"resources": {}, "services": {}, "versions": {}, "extra": {}, "local_directory": "", "nanny": None}
    greeting = {
        "op": "register-worker",
        "reply": False,
        "status": "running",
        "now": time.time(),
        "stimulus_id": "hello",
    }
    await comm.write(greeting | facts | {"metrics": metrics})
    await comm.read()
    stream, free_at = BatchedSend("2ms"), 0.0
    stream.start(comm)
    comm.deserialize = False
    while True:
        for task in (message for message in await comm.read() if message["op"] == "compute-task"):
            free_at = max(free_at, time.time()) + seconds
            done = {"op": "task-finished", "status": "OK", "key": task["key"], "run_id": task["run_id"], "nbytes": 8}
            done |= {"type": pickle.dumps(int), "typename": "int", "metadata": {}, "thread": 1, "stimulus_id": "done"}
            done["startstops"] = [{"action": "compute", "start": free_at - seconds, "stop": free_at}]
            asyncio.get_running_loop().call_later(free_at - time.time(), stream.send, done)


async def _main(scheduler, count, seconds):
    await asyncio.gather(*(_work(scheduler, number, float(seconds)) for number in range(int(count))))


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
