"""Sends the exporter's series by remote write, and keeps them through an outage."""

from __future__ import annotations

import math
import socket
import time
from collections import deque
from dataclasses import dataclass

from prometheus_client.registry import Collector

from dask_vitals.common.settings import Settings
from dask_vitals.exporter import remote_write
from dask_vitals.exporter.catalog import FOR_ALERTS, PREFIX
from dask_vitals.exporter.outlets.outlet import Outlet, logger
from dask_vitals.exporter.outlets.receiver import Receiver, RequestRefused
from dask_vitals.exporter.remote_write import Series, Value
from dask_vitals.model import OUTAGE_MINUTES, PUSH_JOB, MiB, identity
from dask_vitals.reader.observe.fleet import Fleet

PERIOD_IN_AN_OUTAGE = 15.0
MOST_KEPT_BYTES = 32 * MiB
_PERIOD_FOR_ALERTS = 15.0
_FOR_ALERTS = {("__name__", PREFIX + name) for name in FOR_ALERTS}
_MOST_KEPT_SECONDS = OUTAGE_MINUTES * 60.0
_SERIES_IN_A_REQUEST = 2000
_CONFLICT, _MOST_CONFLICTS = 409, 20


@dataclass(frozen=True)
class _Request:
    body: bytes
    read_at: float
    is_last: bool  # Of its reading.


class Pusher(Outlet):
    def __init__(self, fleet: Fleet, collector: Collector, settings: Settings) -> None:
        super().__init__()
        self.delivered = 0.0
        self._fleet, self._collector, self._interval = fleet, collector, settings.push_interval
        self._receiver = Receiver(settings)
        self._sender = {
            "job": PUSH_JOB,
            "instance": f"{socket.gethostname()}-{identity(settings.directory, settings.exporter_id)[:6]}",
        }
        self._waiting: deque[_Request] = deque()
        self._current: set[Series] = set()
        self._news: object = None
        self._took_all = self._took_any = -math.inf
        self._conflicts = 0

    def take(self, read_at: float) -> None:
        news = [(path, m.in_sight, *m.board.outbox.offers) for path, m in self._fleet.members.items()]
        interval = max(self._interval, PERIOD_IN_AN_OUTAGE if self.problem else 0.0)
        if news != self._news or read_at - self._took_all >= interval:
            self._news, self._took_all = news, read_at
            self._queue(self._samples(), read_at)
        elif read_at - self._took_any >= _PERIOD_FOR_ALERTS:
            self._queue(self._samples(), read_at, only_for_alerts=True)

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

    def _queue(self, samples: dict[Series, Value], read_at: float, only_for_alerts: bool = False) -> None:
        stale, self._current, self._took_any = self._current - samples.keys(), set(samples), read_at
        every = [sample for sample in samples.items() if not (only_for_alerts and _FOR_ALERTS.isdisjoint(sample[0]))]
        every += [(series, None) for series in stale]
        for start in range(0, len(every), _SERIES_IN_A_REQUEST):
            end = start + _SERIES_IN_A_REQUEST
            self._waiting.append(_Request(remote_write.encode(every[start:end], 0), read_at, end >= len(every)))
        self.wake()

    @property
    def kept_bytes(self) -> int:
        return sum(len(request.body) for request in self._waiting.copy())

    def deliver(self) -> None:
        excess, too_old = self.kept_bytes - MOST_KEPT_BYTES, time.monotonic() - _MOST_KEPT_SECONDS
        while self._waiting and (excess > 0 or self._waiting[0].read_at < too_old):
            excess -= len(self._waiting.popleft().body)
        while self._waiting:
            if self._send(request := self._waiting[0]) and request.is_last:
                self.delivered = request.read_at
            self._waiting.popleft()

    def _send(self, request: _Request) -> bool:
        """Return whether the receiver has it."""
        try:
            self._receiver.write(request.body, request.read_at)
            self._conflicts = 0
        except RequestRefused as refusal:
            # Thanos says so of samples that it has already, as after a timeout. Only a long row of these is a fault.
            self._conflicts += refusal.status == _CONFLICT
            if refusal.status != _CONFLICT or self._conflicts > _MOST_CONFLICTS:
                self.complain(str(refusal))
                return False
            if self._conflicts == 1:
                logger.info("%s", refusal)
        self.problem = None
        return True
