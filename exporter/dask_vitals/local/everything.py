"""What ``dask-vitals run`` does inside the script: it watches every client, and every computation that has none."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from distributed import Client

from dask_vitals.client import watching
from dask_vitals.client.news import warn
from dask_vitals.client.origins import ORIGINS
from dask_vitals.local import recorder
from dask_vitals.local.main_thread import MainThread
from dask_vitals.scheduler.core.owners import WORKER_CLIENT


def watch(runs_file: str) -> None:
    MainThread(Path(runs_file))
    recorder.start()
    original = Client._start

    @functools.wraps(original)
    async def start(client: Any, *args: Any, **kwargs: Any) -> Any:
        started = await original(client, *args, **kwargs)
        if not client.id.startswith(WORKER_CLIENT):
            try:
                await watching.watch(client, None)
            except Exception as error:  # The script did not ask to be watched, so it must not fail for that.
                warn(f"This client is not watched. {error}")
        return started

    Client._start = start


def notice_imports() -> None:
    ORIGINS.look_for_libraries()
