"""Turns the fleet into metric families. ``refresh`` does all the reading, so a scrape waits for no disk."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

from prometheus_client.core import GaugeMetricFamily, Metric, Sample
from prometheus_client.registry import Collector

from dask_vitals.common.text import printable, who
from dask_vitals.exporter import catalog, exposition
from dask_vitals.exporter.catalog import CATALOG, CLUSTER_LABEL, PREFIX
from dask_vitals.exporter.jobs import job_numbers
from dask_vitals.exporter.readings import Labels, Numbers, Readings
from dask_vitals.model import DEATHS, Cause, Histogram, Incident, Kind
from dask_vitals.reader.diagnosis.kinds import KINDS
from dask_vitals.reader.observe.board import Board, Notice
from dask_vitals.reader.observe.fleet import Fleet, Member
from dask_vitals.reader.observe.outbox import Offer

_MOST_LATEST, _MOST_DESCRIBED, _MOST_MESSAGES, _MOST_RUNS = 8, 30, 60, 12
EVENT_SERIES = 195  # About runs, jobs and incidents. The probe's own numbers take the rest of a cluster's 500.
_NOTHING: tuple[Any, str, list[str]] = None, "", []
_WITH_MANY_CAUSES = (*DEATHS, Kind.SILENCE, Kind.JOB_FAILURE)
# Counters start at zero, so that a rate sees the first incident.
_NO_INCIDENTS = {(kind, Cause.UNKNOWN): 0 for kind in _WITH_MANY_CAUSES} | {
    (kind, cause): 0 for kind, diagnoser in KINDS.items() if kind not in _WITH_MANY_CAUSES for cause in diagnoser.advice
}


@dataclass(frozen=True)
class ClusterView:
    name: str
    numbers: Numbers
    histograms: dict[str, dict[str, Histogram]]
    notices: tuple[Notice, ...]
    counts: tuple[dict[tuple[str, str], int], ...]
    offers: tuple[tuple[str, Offer], ...] = ()  # With the id of the run.
    owners: dict[str, dict[str, str]] = field(default_factory=dict)  # By the id of the run, newest first.


class _Cluster:
    """The runs of one name. Numbers come from the newest, and incidents from all."""

    def __init__(self, name: str, runs: list[Member], readings: Readings, before: _Cluster | None) -> None:
        """It takes only what is cheap, since the recordings are read more often than they are scraped."""
        newest, self._readings = runs[0], readings
        self._reading = readings.take(newest.observed)
        self._in_sight = newest.in_sight
        self._changes = [member.changes for member in runs]
        if before is not None and before._changes == self._changes:
            self._events: ClusterView = before._events
        else:
            self._events = _view_of_events(name, runs)

    def view(self) -> ClusterView:
        status = self._reading.recording.status
        histograms = status.histograms if status and self._in_sight else {}
        return replace(
            self._events, numbers=self._readings.update(self._reading) | self._events.numbers, histograms=histograms
        )


def _view_of_events(name: str, runs: list[Member]) -> ClusterView:
    """What changes only with a run, an incident or a job."""
    up: dict[Labels, float] = {
        (printable(member.observed.run.id),): float(member.in_sight) for member in runs[:_MOST_RUNS]
    }
    own: Numbers = {"run_up": up, "exporter_errors_total": {(): sum(member.faults.total() for member in runs)}}
    notices = tuple(notice for member in runs for notice in member.board.notices)
    view = ClusterView(
        name=name,
        numbers=own | job_numbers([member.jobs for member in runs], (notice.incident for notice in notices)),
        histograms={},
        notices=notices,
        counts=tuple(dict(member.board.counts) for member in runs),
        offers=tuple((m.observed.run.id, offer) for m in runs for offer in m.board.outbox.offers.values()),
        owners={printable(member.observed.run.id): member.owner for member in runs},
    )
    view.numbers.update(_incident_numbers(view, EVENT_SERIES - sum(map(len, view.numbers.values()))))
    return view


class FleetCollector(Collector):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._readings: WeakKeyDictionary[Board, Readings] = WeakKeyDictionary()
        self._clusters: dict[str, _Cluster] = {}
        self._unreadable = 0
        self._digests: tuple[Offer, ...] = ()
        self._texts: dict[str, _ClusterText] = {}
        self._scraping = threading.Lock()

    def refresh(self) -> None:
        self._fleet.poll()
        runs_by_name: defaultdict[str, list[Member]] = defaultdict(list)
        for member in self._fleet.members.values():
            runs_by_name[member.cluster].append(member)
        self._clusters = {name: self._cluster(name, runs) for name, runs in runs_by_name.items()}
        self._unreadable, self._digests = len(self._fleet.unreadable), tuple(self._fleet.digests.offers.values())

    def _cluster(self, name: str, runs: list[Member]) -> _Cluster:
        if len(runs) > 1:
            runs.sort(key=lambda member: (member.in_sight, member.observed.run.started), reverse=True)
        readings = self._readings.get(runs[0].board) or self._readings.setdefault(runs[0].board, Readings())
        return _Cluster(name, runs, readings, self._clusters.get(name))

    def collect(self) -> Iterator[Metric]:
        with self._scraping:
            views = [cluster.view() for cluster in self._clusters.values()]
        for metric in CATALOG.values():
            family = Metric((PREFIX + metric.name).removesuffix("_total"), metric.help, metric.type)
            family.samples = [sample for view in views for sample in _samples(metric, view)]
            family.samples += self._digest_samples(metric)
            yield family
        yield self._unreadable_family()

    def text(self) -> bytes:
        """What ``collect`` gives, in the text format, and ten times as quickly."""
        with self._scraping:
            views = [cluster.view() for cluster in self._clusters.values()]
            self._texts = {view.name: self._texts.get(view.name) or _ClusterText() for view in views}
            columns = [self._texts[view.name].of(view) for view in views]
        parts = []
        for metric, *texts in zip(CATALOG.values(), *columns, strict=True):
            parts += [exposition.heading(PREFIX + metric.name, metric.help, metric.type), *texts]
            parts += [exposition.line(sample) for sample in self._digest_samples(metric)]
        return "".join(parts).encode(errors="replace") + exposition.render([self._unreadable_family()])

    def _digest_samples(self, metric: catalog.Metric) -> list[Sample]:
        """A digest belongs to an owner, whose clusters may all be gone."""
        return [_digest_sample(metric, offer) for offer in self._digests] if metric.name == "incident_message" else []

    def _unreadable_family(self) -> Metric:
        return GaugeMetricFamily(PREFIX + catalog.UNREADABLE.name, catalog.UNREADABLE.help, self._unreadable)


class _ClusterText:
    """Most numbers stay the same between two scrapes, and nearly all labels do."""

    def __init__(self) -> None:
        self._owners: object = None
        self._known: dict[str, tuple[Any, str, list[str]]] = {}  # By metric: the numbers, their text, and its labels.

    def of(self, view: ClusterView) -> list[str]:
        """The lines of each metric in the catalog."""
        if view.owners != self._owners:
            self._owners, self._known = view.owners, {}
        texts = []
        for name, metric in CATALOG.items():
            table: Any = (view.histograms if metric.buckets else view.numbers).get(name)
            before, text, starts = self._known.get(name, _NOTHING)
            if table != before:
                if not (table and before and _series(metric, table) == _series(metric, before)):
                    starts = [exposition.start_of_line(sample) for sample in _samples(metric, view)]
                values = _histogram_values(metric, view) if metric.buckets else table.values() if table else ()
                text = "".join([f"{start}{float(value)}\n" for start, value in zip(starts, values, strict=True)])
                self._known[name] = table, text, starts
            texts.append(text)
        return texts


def _series(metric: catalog.Metric, table: dict[Any, Any]) -> list[Any]:
    """Two tables for which it is equal have the same lines, but for their numbers."""
    return [(label, len(found.counts)) for label, found in table.items()] if metric.buckets else list(table)


def _samples(metric: catalog.Metric, view: ClusterView) -> list[Sample]:
    if metric.buckets:
        return list(_histogram_samples(metric, view))
    samples = [
        Sample(PREFIX + metric.name, _label_set(metric.labels, view.name, labels), value)
        for labels, value in view.numbers.get(metric.name, {}).items()
    ]
    if metric.name in catalog.WITH_OWNER:
        newest = next(iter(view.owners.values()), {})
        for sample in samples:
            sample.labels.update(view.owners.get(sample.labels.get("run", ""), newest))
    return samples


def _label_set(names: tuple[str, ...], cluster: str, values: tuple[str, ...]) -> dict[str, str]:
    if len(names) > 1:
        return {CLUSTER_LABEL: cluster} | dict(zip(names, values, strict=True))
    return {CLUSTER_LABEL: cluster, names[0]: values[0]} if names else {CLUSTER_LABEL: cluster}  # Most, and faster.


def _digest_sample(metric: catalog.Metric, offer: Offer) -> Sample:
    digest = offer.message.incident
    values = offer.message.id, "", digest.kind, digest.cause, digest.severity, *_text(digest)
    return Sample(PREFIX + metric.name, _label_set(metric.labels, digest.cluster, values) | digest.labels, offer.since)


def _histograms(metric: catalog.Metric, view: ClusterView) -> list[tuple[str, Histogram]]:
    found = list(view.histograms.get(metric.name, {}).items())[: 3 if metric.labels else 1]
    return [(label, histogram) for label, histogram in found if len(histogram.counts) == len(metric.buckets) + 1]


def _histogram_values(metric: catalog.Metric, view: ClusterView) -> list[float]:
    """In the order of the samples."""
    values: list[float] = []
    for _, histogram in _histograms(metric, view):
        values += *accumulate(histogram.counts), sum(histogram.counts), histogram.total
    return values


def _histogram_samples(metric: catalog.Metric, view: ClusterView) -> Iterator[Sample]:
    name, values = PREFIX + metric.name, iter(_histogram_values(metric, view))
    for label, _ in _histograms(metric, view):
        labels = {CLUSTER_LABEL: view.name} | dict.fromkeys(metric.labels, printable(label))
        for bound in (*map(str, metric.buckets), "+Inf"):
            yield Sample(f"{name}_bucket", labels | {"le": bound}, next(values))
        yield Sample(f"{name}_count", labels, next(values))
        yield Sample(f"{name}_sum", labels, next(values))


def _incident_numbers(view: ClusterView, room: int) -> Numbers:
    """In at most ``room`` series. The messages come before what only dashboards show."""
    counts = Counter(_NO_INCIDENTS)
    for of_one_run in view.counts:
        counts.update(of_one_run)
    numbers: Numbers = defaultdict(dict)
    numbers["incidents_total"].update(counts.items())
    room -= len(counts)
    # Prometheus remembers those that it has seen, so the oldest can make room.
    for run, offer in sorted(view.offers, key=lambda item: -item[1].since)[: min(_MOST_MESSAGES, room)]:
        incident = offer.message.incident
        identity = offer.message.id, printable(run), incident.kind, incident.cause, incident.severity
        numbers["incident_message"][(*identity, *_text(incident))] = offer.since
        room -= 1
    ranked = sorted(view.notices, key=lambda notice: (not notice.incident.is_serious, -notice.timestamp))
    for notice in ranked[:_MOST_DESCRIBED]:
        incident, latest = notice.incident, numbers["last_incident_timestamp_seconds"]
        sort = incident.kind, incident.cause, incident.severity, notice.part_of
        figures: dict[str, float] = {}
        if sort not in latest and len(latest) < _MOST_LATEST:
            figures = {
                "last_incident_timestamp_seconds": notice.timestamp,
                "last_incident_peak_bytes": incident.peak_bytes or 0,
                "last_incident_payload_bytes": incident.payload_bytes or 0,
                "last_incident_duration_seconds": incident.duration_seconds,
            }
        if (room := room - 1 - len(figures)) < 0:
            break
        described = (*sort, str(notice.number), *_text(incident))
        numbers["last_incident_description"][described] = (notice.number + notice.revision) / 1000
        for name, figure in figures.items():
            numbers[name][sort] = figure
    return numbers


def _text(incident: Incident) -> tuple[str, ...]:
    return (
        who(incident.client, incident.caller),
        incident.headline,
        incident.evidence,
        incident.advice,
    )
