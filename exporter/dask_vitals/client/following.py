"""Follows a scheduler over Dask's own connection, and brings its recording home if it is not here."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dask_vitals import settings
from dask_vitals.client import link
from dask_vitals.host import process
from dask_vitals.model import READ_HANDLER, Job, OpenJobs, Run, VitalsError
from dask_vitals.probe import remote
from dask_vitals.probe.core.hooks import logger
from dask_vitals.probe.core.threads import off_the_loop
from dask_vitals.recording import codec, folder, layout, steps

_RETRY_SECONDS = 4.0
_LAST_STEP_SECONDS = 3.0
_followed: weakref.WeakKeyDictionary[Any, Follower] = weakref.WeakKeyDictionary()


class Follower:
    """Without a ``directory``, it only waits for the run's end."""

    def __init__(self, scheduler: Any, run: Run, directory: Path | None) -> None:
        self.run, self.is_over = run, False
        self._scheduler, self._directory = scheduler, directory
        self._mirror: steps.Mirror | None = None
        self._is_broken = self._is_leaving = False

    async def follow(self, has_left: Callable[[], bool]) -> None:
        """Until the run ends, it is no longer watched, or our own side ``has_left``."""
        died = wait = False
        try:
            while not (self.is_over or has_left()):
                if self._directory and self._mirror is None:
                    await self._on_disk(self._open_if_wanted)
                try:
                    wait = await self._step(wait)
                except OSError:
                    self._is_broken = True
                    wait = await asyncio.wait_for(self._step(wait=False), _RETRY_SECONDS)
                    self._is_broken = False
        except (OSError, asyncio.TimeoutError):
            died = not (self.is_over or has_left())
        except RuntimeError:
            pass  # Our own side has closed its connections.
        finally:
            self.is_over = True
            if self._mirror is not None:
                self._mirror.close(died)

    async def _on_disk(self, function: Callable[[], object]) -> None:
        """Off the loop, except when leaving, since no thread can start at a program's exit."""
        try:
            if self._is_leaving:
                function()
            else:
                await off_the_loop(function)
        except OSError as error:  # It must not pass for a broken connection.
            raise VitalsError(f"Cannot write to {self._directory}: {error.strerror}. Set vitals.directory.") from None

    def _open_if_wanted(self) -> None:
        if self._directory and steps.is_wanted(self._directory, self.run):
            self._mirror, kept = steps.Mirror(self._directory, self.run), settings.load()[0]
            folder.expire(self._directory, kept.keep_runs, kept.keep_age)

    async def _step(self, wait: bool) -> bool:
        """Return whether it has caught up."""
        cursor = None if self._mirror is None else dict(self._mirror.cursor)
        answer = await getattr(self._scheduler, READ_HANDLER)(cursor=cursor, wait=wait)
        if answer is None or answer["run"] != self.run.id:
            if self._is_broken:
                raise ConnectionResetError("another scheduler answers now")
            self.is_over = True  # It was detached.
            return True
        if self._mirror is not None and not self.is_over:
            await self._on_disk(partial(self._mirror.add, answer["cells"], not answer["more"]))
        self.is_over |= answer["closing"]
        return not answer["more"]

    async def leave(self) -> None:
        """A script often ends a moment after its job, which the recording does not hold yet."""
        self._is_leaving = True
        with contextlib.suppress(OSError, VitalsError, asyncio.TimeoutError, RuntimeError):
            if self._mirror is not None and not (self.is_over or self._is_broken):
                await asyncio.wait_for(self._take_the_last_jobs(self._mirror), _LAST_STEP_SECONDS)
        while self._is_broken and not self.is_over:  # A death is often why a script ends.
            await asyncio.sleep(0.05)
        self.is_over = True

    async def _take_the_last_jobs(self, mirror: steps.Mirror) -> None:
        answer = await link.call(self._scheduler, remote.jobs)
        await self._step(wait=False)
        self.is_over = True
        jobs = [codec.decode(body, Job) for body in answer["jobs"][-24:]] if answer else []
        mirror.write(layout.OPEN_JOBS, OpenJobs(tuple(jobs), filed=-1))


def run_of(probe: dict[str, Any]) -> Run | None:
    """None for an older release, which cannot be followed."""
    return codec.decode(probe["about_run"], Run) if "about_run" in probe else None


def start(client: Any, probe: dict[str, Any]) -> None:
    """Call it on the client's loop."""
    directory, recording = settings.load()[0].directory, Path(probe["recording"])
    if (run := run_of(probe)) is None:
        return
    # A recording on this machine stays where it is, unless it is in a folder that nobody here chose.
    if process.is_in_sight(run) and (recording.parent == directory or not probe.get("was_sent")):
        return
    if client in _followed and not _followed[client].is_over and _followed[client].run.id == run.id:
        return
    follower = _followed[client] = Follower(client.scheduler, run, directory)
    reference, close = weakref.ref(client), type(client)._close

    async def follow() -> None:
        try:
            await follower.follow(lambda: reference() is None)
        except (VitalsError, OSError) as error:
            logger.warning("dask-vitals: the recording is not copied to this machine. %s", error)

    async def leave_and_close(*args: Any, **kwargs: Any) -> Any:
        if (closing := reference()) is None:
            return None
        if closing.status == "closing" or closing.status == "running":
            await follower.leave()
        return await close(closing, *args, **kwargs)

    client._close = leave_and_close
    client.loop.add_callback(follow)


async def stop(client: Any) -> None:
    if follower := _followed.pop(client, None):
        vars(client).pop("_close", None)
        await follower.leave()
