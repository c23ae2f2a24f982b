import os
import shutil
import time

import pytest


def wait_for(condition, seconds=60, what=None):
    """The first truthy result of ``condition``. A server that is not up yet counts as false."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except OSError as error:
            last = error
        time.sleep(0.05)
    raise AssertionError(f"waited {seconds} s for {what() if callable(what) else what or condition}; last: {last!r}")


def need(*programs):
    """The first of these that is on PATH. Without one the test skips, except in CI, which installs them all."""
    if found := next(filter(None, map(shutil.which, programs)), None):
        return found
    return (pytest.fail if os.environ.get("VITALS_NO_SKIPS") else pytest.skip)(f"{programs[0]} is not on PATH")


def wait(futures):
    """Like distributed.wait, which needs a default client."""
    wait_for(lambda: all(future.done() for future in (futures if isinstance(futures, list) else [futures])))
