"""Turns the fleet into metric families. ``refresh`` does all the reading, so a scrape changes no state."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from weakref import WeakKeyDictionary

from prometheus_client.core import GaugeMetricFamily, Metric, Sample
from prometheus_client.registry import Collector

from dask_vitals.diagnosis.kinds import ADVICE
from dask_vitals.metrics import catalog
from dask_vitals.metrics.catalog import CATALOG, CLUSTER_LABEL, PREFIX
from dask_vitals.metrics.jobs import JOB_SERIES, job_numbers
from dask_vitals.metrics.readings import Labels, Numbers, Readings
from dask_vitals.model import DEATHS, Cause, Histogram, Incident
from dask_vitals.observe.board import Board, Notice
from dask_vitals.observe.fleet import Fleet, Member
from dask_vitals.observe.outbox import Offer
from dask_vitals.text import printable, who

# With these, a cluster stays under 500 series in any storm.
_MOST_LATEST, _MOST_DESCRIBED, _MOST_MESSAGES, _MOST_RUNS = 8, 30, 60, 12
INCIDENT_SERIES = 4 * _MOST_LATEST + _MOST_DESCRIBED + _MOST_MESSAGES + _MOST_RUNS + JOB_SERIES
# Counters start at zero, so that a rate sees the first incident. Deaths have too many causes to list.
_NO_INCIDENTS = {
    (kind, cause): 0
    for kind, causes in ADVICE.items()
    for cause in causes
    if kind not in DEATHS or cause == Cause.UNKNOWN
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


class FleetCollector(Collector):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._readings: WeakKeyDictionary[Board, Readings] = WeakKeyDictionary()
        self._views: tuple[ClusterView, ...] = ()
        self._unreadable = 0
        self._digests: tuple[Offer, ...] = ()

    def refresh(self) -> None:
        self._fleet.poll()
        runs_by_name: defaultdict[str, list[Member]] = defaultdict(list)
        for member in self._fleet.members.values():
            runs_by_name[member.cluster].append(member)
        self._views = tuple(self._view(name, runs) for name, runs in runs_by_name.items())
        self._unreadable, self._digests = len(self._fleet.unreadable), tuple(self._fleet.digests.offers.values())

    def _view(self, name: str, runs: list[Member]) -> ClusterView:
        """A restarted scheduler keeps its name: numbers come from the newest run, incidents from all."""
        runs.sort(key=lambda member: (member.in_sight, member.observed.run.started), reverse=True)
        newest = runs[0]
        up: dict[Labels, float] = {
            (printable(member.observed.run.id),): float(member.in_sight) for member in runs[:_MOST_RUNS]
        }
        own: Numbers = {"run_up": up, "exporter_errors_total": {(): sum(member.faults.total() for member in runs)}}
        readings = self._readings.get(newest.board) or self._readings.setdefault(newest.board, Readings())
        status = newest.observed.recording.status
        notices = tuple(notice for member in runs for notice in member.board.notices)
        return ClusterView(
            name=name,
            numbers=readings.update(newest.observed)
            | own
            | job_numbers([member.jobs for member in runs], (n.incident for n in notices)),
            histograms=status.histograms if status and newest.in_sight else {},
            notices=notices,
            counts=tuple(dict(member.board.counts) for member in runs),
            offers=tuple((m.observed.run.id, offer) for m in runs for offer in m.board.outbox.offers.values()),
            owners={printable(member.observed.run.id): member.owner for member in runs},
        )

    def collect(self) -> Iterator[Metric]:
        views = self._views
        numbers = [view.numbers | _incident_numbers(view) for view in views]
        for metric in CATALOG.values():
            name = PREFIX + metric.name
            family = Metric(name.removesuffix("_total"), metric.help, metric.type)
            for view, found in zip(views, numbers, strict=True):
                if metric.buckets:
                    family.samples += _histogram_samples(metric, view)
                    continue
                samples = [
                    Sample(name, _label_set(metric.labels, view.name, labels), value)
                    for labels, value in found.get(metric.name, {}).items()
                ]
                if metric.name in catalog.WITH_OWNER:
                    newest = next(iter(view.owners.values()), {})
                    for sample in samples:
                        sample.labels.update(view.owners.get(sample.labels.get("run", ""), newest))
                family.samples += samples
            if metric.name == "incident_message":  # A digest belongs to an owner, whose clusters may all be gone.
                family.samples += (_digest_sample(metric, offer) for offer in self._digests)
            yield family
        yield GaugeMetricFamily(PREFIX + catalog.UNREADABLE.name, catalog.UNREADABLE.help, self._unreadable)


def _label_set(names: tuple[str, ...], cluster: str, values: tuple[str, ...]) -> dict[str, str]:
    if len(names) > 1:
        return {CLUSTER_LABEL: cluster} | dict(zip(names, values, strict=True))
    return {CLUSTER_LABEL: cluster, names[0]: values[0]} if names else {CLUSTER_LABEL: cluster}  # Most, and faster.


def _digest_sample(metric: catalog.Metric, offer: Offer) -> Sample:
    digest = offer.message.incident
    values = offer.message.id, "", digest.kind, digest.cause, digest.severity, *_text(digest)
    return Sample(PREFIX + metric.name, _label_set(metric.labels, digest.cluster, values) | digest.labels, offer.since)


def _histogram_samples(metric: catalog.Metric, view: ClusterView) -> Iterator[Sample]:
    name, bounds = PREFIX + metric.name, [*map(str, metric.buckets), "+Inf"]
    for label, histogram in list(view.histograms.get(metric.name, {}).items())[: 3 if metric.labels else 1]:
        if len(histogram.counts) == len(bounds):
            labels = {CLUSTER_LABEL: view.name} | dict.fromkeys(metric.labels, printable(label))
            for bound, count in zip(bounds, accumulate(histogram.counts), strict=True):
                yield Sample(f"{name}_bucket", labels | {"le": bound}, count)
            yield Sample(f"{name}_count", labels, sum(histogram.counts))
            yield Sample(f"{name}_sum", labels, histogram.total)


def _incident_numbers(view: ClusterView) -> Numbers:
    counts = Counter(_NO_INCIDENTS)
    for of_one_run in view.counts:
        counts.update(of_one_run)
    numbers: Numbers = defaultdict(dict)
    numbers["incidents_total"].update(counts.items())
    latest: dict[tuple[str, ...], Notice] = {}
    ranked = sorted(view.notices, key=lambda notice: (not notice.incident.is_serious, -notice.timestamp))
    for notice in ranked[:_MOST_DESCRIBED]:
        incident = notice.incident
        latest.setdefault(labels := (incident.kind, incident.cause, incident.severity, notice.part_of), notice)
        described = (*labels, str(notice.number), *_text(incident))
        numbers["last_incident_description"][described] = (notice.number + notice.revision) / 1000
    for sort, notice in list(latest.items())[:_MOST_LATEST]:
        numbers["last_incident_timestamp_seconds"][sort] = notice.timestamp
        numbers["last_incident_peak_bytes"][sort] = notice.incident.peak_bytes or 0
        numbers["last_incident_payload_bytes"][sort] = notice.incident.payload_bytes or 0
        numbers["last_incident_duration_seconds"][sort] = notice.incident.duration_seconds
    # Prometheus remembers those that it has seen, so the oldest can make room.
    for run, offer in sorted(view.offers, key=lambda item: -item[1].since)[:_MOST_MESSAGES]:
        incident = offer.message.incident
        identity = offer.message.id, printable(run), incident.kind, incident.cause, incident.severity
        numbers["incident_message"][(*identity, *_text(incident))] = offer.since
    return numbers


def _text(incident: Incident) -> tuple[str, ...]:
    return (
        who(incident.client, incident.caller),
        incident.headline,
        incident.evidence,
        incident.advice,
    )
