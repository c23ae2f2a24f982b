"""Tasks that take memory in different ways. Each gives the kernel's own figure for what it added."""

import functools
import re
import time
from pathlib import Path

import dask_vitals


def _status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def with_its_peak(task):
    @functools.wraps(task)
    def run():
        Path("/proc/self/clear_refs").write_text("5")
        before, started = _status("VmRSS"), time.monotonic()
        task()
        return _status("VmHWM") - before, time.monotonic() - started

    return run


@with_its_peak
def numpy_temporaries():
    import numpy as np

    values = np.ones(20_000_000)
    (np.sqrt(values) + values * 2).sum()


@with_its_peak
def pandas_merge():
    import numpy as np
    import pandas as pd

    left = pd.DataFrame({"key": np.arange(600_000) % 1000, "x": 1.0})
    left.merge(pd.DataFrame({"key": np.arange(8000) % 1000, "y": 2.0}), on="key").groupby("key").sum()


@with_its_peak
def arrow_columns():
    import pyarrow as pa
    import pyarrow.compute as pc

    column = pa.repeat(1.5, 8_000_000)
    pc.sum(pa.chunked_array([pc.add(column, number) for number in range(3)]))


@with_its_peak
def python_objects():
    len({number: str(number) for number in range(1_200_000)})


def measure(client):
    """By task: the probe's figure, the kernel's, and the task's length."""
    client.run(exec, "import pandas, pyarrow.compute")
    tasks = numpy_temporaries, pandas_merge, arrow_columns, python_objects
    truths = {task.__name__: client.submit(task, pure=False).result() for task in tasks}
    jobs = dask_vitals.report(client, last=100).jobs
    found = {operation["name"]: operation["peak_bytes"] for job in jobs for operation in job["operations"]}
    return {name: (found[name], *truth) for name, truth in truths.items()}
