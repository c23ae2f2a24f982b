"""Sends the exporter's series by remote write, and keeps them through an outage."""

from __future__ import annotations

import base64
import http.client
import socket
import time
import urllib.error
import urllib.request
from collections import deque
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from prometheus_client.registry import Collector

from dask_vitals.metrics import remote_write
from dask_vitals.metrics.exporter import read_token
from dask_vitals.metrics.outlets.outlet import Outlet
from dask_vitals.metrics.remote_write import Series, Value
from dask_vitals.model import OUTAGE_MINUTES, PUSH_JOB, MiB, VitalsError, identity
from dask_vitals.observe.fleet import Fleet
from dask_vitals.settings import Settings
from dask_vitals.text import without_login

PERIOD_SECONDS = 5.0
PERIOD_IN_AN_OUTAGE = 15.0
MOST_KEPT_BYTES = 32 * MiB
_MOST_KEPT_SECONDS = OUTAGE_MINUTES * 60.0
_SERIES_IN_A_REQUEST = 2000
_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True)
class _Request:
    body: bytes
    read_at: float
    is_last: bool  # Of its reading.


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the body, and hand the token to another host."""

    def redirect_request(self, *_: Any) -> None:
        return None


class Pusher(Outlet):
    def __init__(self, fleet: Fleet, collector: Collector, settings: Settings) -> None:
        super().__init__()
        self.delivered = 0.0
        self._fleet, self._collector, self._settings = fleet, collector, settings
        self._url = urlsplit(settings.push_url or "")
        self._sender = {"job": PUSH_JOB, "instance": f"{socket.gethostname()}-{identity(settings.directory)[:6]}"}
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._waiting: deque[_Request] = deque()
        self._current: set[Series] = set()
        self._news: object = None
        self._taken = 0.0
        self._milliseconds = 0

    def take(self, read_at: float) -> None:
        news = [(path, m.in_sight, *m.board.outbox.offers) for path, m in self._fleet.members.items()]
        if news != self._news or read_at - self._taken >= (PERIOD_IN_AN_OUTAGE if self.problem else PERIOD_SECONDS):
            self._news, self._taken = news, read_at
            self._queue(self._samples(), read_at)

    def take_last(self, read_at: float) -> None:
        self._queue(self._samples(), read_at)
        self._queue({}, read_at)

    def _samples(self) -> dict[Series, Value]:
        samples: dict[Series, Value] = {}
        for family in self._collector.collect():
            for sample in family.samples:
                labels = sample.labels | self._sender | {"__name__": sample.name}
                samples[tuple(sorted([label for label in labels.items() if label[1]]))] = sample.value
        return samples

    def _queue(self, samples: dict[Series, Value], read_at: float) -> None:
        stale, self._current = self._current - samples.keys(), set(samples)
        every = [*samples.items(), *((series, None) for series in stale)]
        # A receiver refuses a sample that is no later than the one before, as after a step of the clock.
        self._milliseconds = max(self._milliseconds + 1, round(time.time() * 1000))
        for start in range(0, len(every), _SERIES_IN_A_REQUEST):
            end = start + _SERIES_IN_A_REQUEST
            body = remote_write.encode(every[start:end], self._milliseconds)
            self._waiting.append(_Request(body, read_at, end >= len(every)))
        self.wake()

    @property
    def kept_bytes(self) -> int:
        return sum(len(request.body) for request in self._waiting.copy())

    def deliver(self) -> None:
        excess, too_old = self.kept_bytes - MOST_KEPT_BYTES, time.monotonic() - _MOST_KEPT_SECONDS
        while self._waiting and (excess > 0 or self._waiting[0].read_at < too_old):
            excess -= len(self._waiting.popleft().body)
        while self._waiting:
            if self._send(self._waiting[0].body) and self._waiting[0].is_last:
                self.delivered = self._waiting[0].read_at
            self._waiting.popleft()

    def _credentials(self) -> dict[str, str]:
        token = read_token(self._settings.push_token_file, "vitals.push.token-file")
        if self._url.username is None:
            return {"Authorization": f"Bearer {token}"} if token else {}
        login = f"{unquote(self._url.username)}:{token or unquote(self._url.password or '')}"
        return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}

    def _send(self, body: bytes) -> bool:
        """Return whether it was accepted. Raise where the specification asks for another try."""
        url = self._url._replace(netloc=self._url.netloc.rpartition("@")[2]).geturl()
        request = urllib.request.Request(url, body, remote_write.HEADERS | self._credentials())
        failed = f"Cannot push to {without_login(url)}:"
        try:
            self._opener.open(request, timeout=_TIMEOUT_SECONDS).close()
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == 429 or error.code >= 500:
                raise VitalsError(f"{failed} it answered {error.code}. It is tried again.") from None
            fix = {
                400: "Check this machine's clock, and the receiver's log.",
                **dict.fromkeys((401, 403), "Check vitals.push.token-file."),
            }.get(error.code, "Check vitals.push.url, which usually ends in /api/v1/write or /api/v1/push.")
            self.complain(f"{failed} it answered {error.code}. {fix}")
            return False
        except OSError as error:
            reason = getattr(error, "reason", error)
            raise VitalsError(f"{failed} {reason}. It is tried again; check vitals.push.url and the network.") from None
        except (ValueError, http.client.HTTPException) as error:  # Their texts can hold the token.
            fix = "Check vitals.push.url, and that vitals.push.token-file holds one word."
            raise VitalsError(f"{failed} {type(error).__name__}. {fix}") from None
        self.problem = None
        return True
