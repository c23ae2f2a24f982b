"""Follows a scheduler over Dask's own connection, and brings its recording home if it is not here."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from dask_vitals.client import link
from dask_vitals.common import settings
from dask_vitals.common.host import process
from dask_vitals.common.recording import codec, folder, layout, steps
from dask_vitals.model import CUT_OFF_SECONDS, READ_HANDLER, Job, OpenJobs, Run, VitalsError
from dask_vitals.scheduler import remote
from dask_vitals.scheduler.core.hooks import logger
from dask_vitals.scheduler.core.threads import off_the_loop

Result = TypeVar("Result")
_RETRY_SECONDS = 1.0
_LAST_STEP_SECONDS = 3.0
_followed: weakref.WeakKeyDictionary[Any, Follower] = weakref.WeakKeyDictionary()


async def how_it_ended(copy: Path, successor: Any, was_followed: bool) -> Callable[[Path], None]:
    """What to note on the copy, now that another scheduler answers at its address.

    A scheduler that shuts down says so to whoever follows it, and its successor may have its recording.
    """
    try:
        has_closed = await link.call(successor, remote.has_closed, recording=copy.name)
    except VitalsError:
        has_closed = None
    if has_closed:
        return steps.note_contact
    return steps.note_death if was_followed or has_closed is False else steps.note_cut_off


class Follower:
    """Without a ``directory``, it only waits for the run's end. It outlives a connection that breaks."""

    def __init__(self, run: Run, identity: str, directory: Path | None) -> None:
        self.run, self.identity, self.directory, self.is_over = run, identity, directory, False
        self._mirror: steps.Mirror | None = None
        self._cut_off_at: float | None = None
        self._is_leaving = False

    @property
    def _was_just_followed(self) -> bool:
        return self._cut_off_at is None or monotonic() - self._cut_off_at < CUT_OFF_SECONDS

    async def follow(self, scheduler: Any, has_left: Callable[[], bool]) -> None:
        """Until the run ends, it is no longer watched, the connection breaks, or our own side ``has_left``."""
        wait = False
        try:
            while not (self.is_over or has_left()):
                if self.directory and self._mirror is None:
                    await self._on_disk(self._open_if_wanted)
                wait = await self._step(scheduler, wait)
        except OSError:
            if not self.is_over:
                await self._on_disk(partial(self.lose_contact, scheduler.address))
        except RuntimeError:
            self.is_over = True  # Our own side has closed its connections.

    def lose_contact(self, address: str) -> None:
        """It may wait for the network. Call it after each try that fails."""
        self._cut_off_at = self._cut_off_at or monotonic()
        if self._mirror is None:
            return
        if self._was_just_followed and link.has_ended(self.run, address):
            steps.note_death(self._mirror.path)
            self.is_over = True
        else:
            steps.note_cut_off(self._mirror.path)

    async def end(self, scheduler: Any) -> None:
        """Something other than this run answers: the same scheduler after a detach, or its successor."""
        if self._mirror is not None:
            note: Callable[[Path], None] = steps.note_contact
            if await link.identity_of(scheduler) != self.identity:
                note = await how_it_ended(self._mirror.path, scheduler, self._was_just_followed)
            await self._on_disk(partial(note, self._mirror.path))
        self.is_over = True

    def close(self) -> None:
        self.is_over = True
        if self._mirror is not None:
            self._mirror.close()

    async def _on_disk(self, function: Callable[[], Result]) -> Result:
        """Off the loop, except when leaving, since no thread can start at a program's exit."""
        try:
            return function() if self._is_leaving else await off_the_loop(function)
        except OSError as error:  # It must not pass for a broken connection.
            raise VitalsError(f"Cannot write to {self.directory}: {error.strerror}. Set vitals.directory.") from None

    def _open_if_wanted(self) -> None:
        if self.directory and steps.is_wanted(self.directory, self.run):
            self._mirror, kept = steps.Mirror(self.directory, self.run), settings.load()[0]
            folder.expire(self.directory, kept.keep_runs, kept.keep_age)

    async def _step(self, scheduler: Any, wait: bool) -> bool:
        """Return whether it has caught up."""
        cursor = None if self._mirror is None else dict(self._mirror.cursor)
        answer = await getattr(scheduler, READ_HANDLER)(cursor=cursor, wait=wait)
        if answer is None or answer["run"] != self.run.id:
            await self.end(scheduler)
            return True
        if self._mirror is not None and not self.is_over:
            await self._on_disk(partial(self._mirror.add, answer["cells"], not answer["more"]))
            if self._cut_off_at is not None:
                await self._on_disk(partial(steps.note_contact, self._mirror.path))
        self._cut_off_at = None
        self.is_over |= answer["closing"]
        return not answer["more"]

    async def leave(self, scheduler: Any) -> None:
        """A script often ends a moment after its job, which the recording does not hold yet, or because of a death."""
        self._is_leaving = True
        with contextlib.suppress(OSError, VitalsError, asyncio.TimeoutError, RuntimeError):
            if self._mirror is not None and not self.is_over:
                if self._cut_off_at is not None or link.has_ended(self.run, scheduler.address):
                    self.lose_contact(scheduler.address)
                else:
                    await asyncio.wait_for(self._take_the_last_jobs(scheduler, self._mirror), _LAST_STEP_SECONDS)
        self.is_over = True

    async def _take_the_last_jobs(self, scheduler: Any, mirror: steps.Mirror) -> None:
        answer = await link.call(scheduler, remote.jobs)
        await self._step(scheduler, wait=False)
        self.is_over = True
        jobs = [codec.decode(body, Job) for body in answer["jobs"][-24:]] if answer else []
        mirror.write(layout.OPEN_JOBS, OpenJobs(tuple(jobs), filed=-1))


def run_of(probe: dict[str, Any]) -> Run:
    return codec.decode(probe["about_run"], Run)


async def start(client: Any, probe: dict[str, Any]) -> None:
    """Call it on the client's loop."""
    directory, recording, scheduler = settings.load()[0].directory, Path(probe["recording"]), client.scheduler
    run = run_of(probe)
    # A recording on this machine stays where it is, unless it is in a folder that nobody here chose.
    if process.is_in_sight(run) and (recording.parent == directory or not probe["was_sent"]):
        return
    identity = await link.identity_of(scheduler)
    if client in _followed and not _followed[client].is_over and _followed[client].run.id == run.id:
        return
    follower = _followed[client] = Follower(run, identity, directory)
    reference, close = weakref.ref(client), type(client)._close

    async def follow() -> None:
        try:
            with contextlib.closing(follower):
                while not (follower.is_over or reference() is None):
                    await follower.follow(scheduler, lambda: reference() is None)
                    await asyncio.sleep(0 if follower.is_over else _RETRY_SECONDS)
        except (VitalsError, OSError) as error:
            logger.warning("dask-vitals: the recording is not copied to this machine. %s", error)

    async def leave_and_close(*args: Any, **kwargs: Any) -> Any:
        if (closing := reference()) is None:
            return None
        if closing.status != "closed":
            await follower.leave(scheduler)
        return await close(closing, *args, **kwargs)

    client._close = leave_and_close
    client.loop.add_callback(follow)


async def stop(client: Any) -> None:
    if follower := _followed.pop(client, None):
        vars(client).pop("_close", None)
        await follower.leave(client.scheduler)
