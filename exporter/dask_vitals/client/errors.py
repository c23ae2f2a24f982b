"""Tells the scheduler how a client's calls end, where only the client can know. It never changes an exception."""

from __future__ import annotations

import importlib.metadata
import inspect
import re
import sys
import traceback
import weakref
from asyncio import TimeoutError as AsyncTimeout
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from time import monotonic
from typing import Any

from dask.callbacks import Callback
from distributed import default_client, futures_of

from dask_vitals.client import calls
from dask_vitals.common.text import error_text
from dask_vitals.model import Raiser
from dask_vitals.scheduler.core.hooks import Hook
from dask_vitals.worker.frames import in_error
from dask_vitals.worker.owners import PYTHON, USER, owner_of_file

_MOST_KEYS, _MOST_FRAMES = 8, 60
_LACKED = (
    re.compile(r"module '(?P<owner>[\w.]+)' has no attribute '(?P<name>\w+)'"),
    re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<owner>[\w.]+)'"),
    re.compile(r"attribute '(?P<name>\w+)' on <module '(?P<owner>[\w.]+)'"),
    re.compile(r"'(?P<owner>\w+)' (?:object )?has no attribute '(?P<name>\w+)'"),
    re.compile(r"No module named '(?P<owner>[\w.]+)\.(?P<name>\w+)'"),
    re.compile(r"(?:(?P<owner>\w+)\.)?(?P<name>\w+)\(\) got an unexpected keyword argument '(?P<keyword>\w+)'"),
)
# The ids of errors that a local scheduler's own account has. An exception itself would keep its frames alive.
explained_elsewhere: deque[int] = deque(maxlen=1)


def is_attended() -> bool:
    """Whether a person sees this program's errors as they happen."""
    has_a_shell = calls.shell() is not None
    return has_a_shell or hasattr(sys, "ps1") or (sys.stderr is not None and sys.stderr.isatty())


def _has(owner: Any, name: str, keyword: str | None) -> bool:
    found = inspect.getattr_static(owner, name, None)
    if found is None or keyword is None:
        return found is not None
    try:
        return keyword in inspect.signature(found).parameters
    except (TypeError, ValueError):
        return False


def _library_that_has(text: str) -> str | None:
    """The one library here that has the name or the keyword whose lack the text reports."""
    if (lacked := next(filter(None, (pattern.search(text) for pattern in _LACKED)), None)) is None:
        return None
    owner, name, keyword = lacked["owner"], lacked["name"], lacked.groupdict().get("keyword")
    found = set()
    for package, module in list(sys.modules.items()):
        if "." in package or owner_of_file(str(getattr(module, "__dict__", {}).get("__file__"))) in (USER, PYTHON):
            continue
        is_named = owner is not None and owner.partition(".")[0] == package
        holder = sys.modules.get(owner) if is_named else vars(module).get(owner) if owner else module
        if holder is not None and _has(holder, name, keyword):
            found.add(package)
    return found.pop() if len(found) == 1 else None


def _known_here(error: BaseException) -> tuple[str, str, str] | None:
    """That library's module, distribution and version."""
    if not isinstance(error, AttributeError | ImportError | TypeError):
        return None
    if (package := _library_that_has(str(error)[:1000])) is None:
        return None
    names = importlib.metadata.packages_distributions().get(package)
    return (package, names[0], importlib.metadata.version(names[0])) if names else None


class Errors:
    def __init__(self, client: Any, hook: Hook, send: Callable[..., None]) -> None:
        self.keeps_text = False
        self._client, self._send = weakref.ref(client), send
        self._reported: deque[int] = deque(maxlen=8)  # By id, since an exception would keep its frames alive.
        self._cancel_site: str | None = None
        self._last: tuple[object, float] = None, 0.0
        self._callback = (None, None, None, None, hook.safe(self._local_scheduler_ended))
        Callback.active.add(self._callback)

    def remove(self) -> None:
        Callback.active.discard(self._callback)

    def cancelling(self) -> None:
        if (site := calls.own_origin().site) != self._cancel_site:
            self._cancel_site = site
            self._send(action="cancelling", site=site)

    def while_waiting(self, error: BaseException, waited_for: Any) -> None:
        futures = futures_of(waited_for)
        failed = [future for future in futures if future.status == "error"]
        cancelled = [future for future in futures if future.status == "cancelled"]
        how: str = Raiser.TASK if failed else Raiser.CLIENT_FETCH
        if isinstance(error, CancelledError) or type(error).__name__ == "CancelledError":
            how = "cancelled"
        elif not failed and isinstance(error, TimeoutError | AsyncTimeout):
            how = "timed out"
        self.report(error, how, keys=[future.key for future in (failed or cancelled or futures)[:_MOST_KEYS]])

    def _local_scheduler_ended(self, graph: Any, state: Any, failed: bool) -> None:
        if failed and (error := sys.exc_info()[1]) is not None and self._is_the_default():
            if id(error) in explained_elsewhere:
                explained_elsewhere.clear()
            else:
                self.report(error, Raiser.LOCAL)

    def _is_the_default(self) -> bool:
        try:
            return default_client() is self._client()
        except ValueError:
            return False

    def report(self, error: BaseException, how: str, site: str | None = None, **more: Any) -> None:
        site = site or calls.own_origin().site
        self._reported.append(id(error))
        # A loop over many failed futures would send a message for each.
        if (sort := (type(error), how, site)) == self._last[0] and monotonic() - self._last[1] < 0.2:
            return
        self._last = sort, monotonic()
        self._send(
            action="raised",
            how="interrupted" if isinstance(error, KeyboardInterrupt) else str(how),
            exception=type(error).__name__,
            site=site,
            frames=in_error(error)[:_MOST_FRAMES],
            module=error.name if isinstance(error, ModuleNotFoundError) else None,
            text=error_text(error) if self.keeps_text else None,
            known=_known_here(error) if how == Raiser.TASK else None,
            **more,
        )

    def uncaught(self, error: BaseException) -> bool:
        """Return whether it came from a call to Dask. One that was raised before any graph is reported now."""
        chain = [link for link in (error, error.__cause__, error.__context__) if link is not None]
        if any(id(link) in self._reported for link in chain):
            return True
        stack = [(frame.f_code, line or 0) for frame, line in traceback.walk_tb(error.__traceback__)]
        if (site := calls.building_site(stack)) is None or not self._is_the_default():
            return False
        self.report(error, Raiser.CLIENT_BUILD, site)
        return True

    def exiting(self, error: BaseException | None) -> None:
        """The program ends, or closes its client, perhaps with an error in flight."""
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._send(action="exiting")
        else:
            self._send(action="exiting", exception=type(error).__name__, ours=self.uncaught(error))
