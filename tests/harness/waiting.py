import os
import shutil
import time

import pytest

from tests.harness.metrics import MissingMetric


def wait_for(condition, seconds=120, what=None):
    """The first truthy result of ``condition``. A server or a series that is not there yet counts as false."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        began = time.thread_time()
        try:
            if last := condition():
                return last
        except (OSError, MissingMetric) as error:
            last = error
        # A costly check must leave the cores to what it waits for.
        time.sleep(min(0.7, 0.05 + 20 * (time.thread_time() - began)))
    raise AssertionError(f"waited {seconds} s for {what() if callable(what) else what or condition}; last: {last!r}")


def need(*programs):
    """The first of these that is on PATH. Without one the test skips, except in CI, which installs them all."""
    if found := next(filter(None, map(shutil.which, programs)), None):
        return found
    return lacking(f"{programs[0]} is not on PATH")


def lacking(reason):
    return (pytest.fail if os.environ.get("VITALS_NO_SKIPS") else pytest.skip)(reason)


def wait(futures):
    """Like distributed.wait, which needs a default client."""
    wait_for(lambda: all(future.done() for future in (futures if isinstance(futures, list) else [futures])))
