"""One call can trip several symptoms. This says whose message covers the others."""

from __future__ import annotations

from collections.abc import Mapping

from dask_vitals.model import DEATHS, SERIALISATION, SEVERITY_RANKS, Cause, Incident, Kind, Outcome, Severity
from dask_vitals.reader.diagnosis.clients import SENT_ALONE_SECONDS
from dask_vitals.reader.diagnosis.phrases import WITHOUT_WORKERS
from dask_vitals.reader.diagnosis.spikes import GRAPH_CAUSES

HANDOVER_SECONDS = 5.0  # Between a client's finishing its graph and the scheduler's showing it.
_BEFORE_A_DEATH_SECONDS = 10.0
_LONG_FREEZE_SECONDS = 300.0
_BETWEEN_DEATHS_SECONDS = 60.0
# What the scheduler is seen in while it passes a client's data on.
_PASSING_ON = (SERIALISATION, "broadcast", "gather", "scatter", "register_worker_plugin", "register_nanny_plugin")

# Lasting conditions are watched by Prometheus. While a message with these labels is on offer, it covers their alerts.
_FROZEN_OR_BUSY = ({"kind": (Kind.STALL, Kind.OVERLOAD)}, {"kind": (Kind.MEMORY_SPIKE,), "cause": GRAPH_CAUSES})
COVERED_ALERTS: dict[str, tuple[Mapping[str, tuple[str, ...]], ...]] = {
    "DaskSchedulerMemoryHigh": ({"kind": (Kind.MEMORY_SPIKE,), "severity": (Severity.CRITICAL,)},),
    "DaskSchedulerGCPressure": _FROZEN_OR_BUSY,
    "DaskSchedulerSaturated": _FROZEN_OR_BUSY,
    "DaskWorkersMemoryPressure": (
        {
            "kind": (Kind.STUCK,),
            "cause": (Cause.WORKER_LEAK, Cause.TASK_PAYLOAD, Cause.SPILL_FAILED, Cause.SHUFFLE_BUFFERS),
        },
    ),
}


def overlap(one: Incident, other: Incident, slack: float = 0.0) -> bool:
    return one.started < other.ended + slack and other.started < one.ended + slack


def _same_caller(one: Incident, other: Incident) -> bool:
    return (
        one.client is not None
        and one.client == other.client
        and (one.site == other.site or not (one.site and other.site))
    )


def _spike_made_the_stall(spike: Incident, stall: Incident) -> bool:
    if stall.client is None:
        # Passing a graph's data on to the workers, or collecting after it, names no client.
        may_be_its_data = stall.subject in _PASSING_ON or (stall.cause == Cause.UNKNOWN and stall.subject is None)
        passing_on = may_be_its_data and spike.cause != Cause.UNKNOWN and overlap(spike, stall, HANDOVER_SECONDS)
        aftermath = spike.cause in GRAPH_CAUSES and stall.cause in (Cause.GC, Cause.UNKNOWN)
        return passing_on or (aftermath and (overlap(spike, stall) or not spike.settled))
    return _same_caller(spike, stall) and (overlap(spike, stall, 2.0) or not spike.settled)


def _loss_holds_up_the_work(loss: Incident, stuck: Incident) -> bool:
    """Work stands still while its workers keep dying. Once it outlasts those deaths, that is news."""
    explained = Cause.UNKNOWN, Cause.SILENT_WORKER, Cause.RESTART_LOOP, loss.cause
    if stuck.kind != Kind.STUCK or stuck.cause not in explained:
        return False
    if loss.cause == Cause.MISSING_MODULE and loss.job_state == WITHOUT_WORKERS and loss.job == stuck.job:
        return True  # Its message has said that the job cannot go on, and why new workers would not help.
    same_work = stuck.subject in (None, loss.subject) or (stuck.client is not None and stuck.client == loss.client)
    meanwhile = overlap(loss, stuck, _BETWEEN_DEATHS_SECONDS) and stuck.ended < loss.ended + _BETWEEN_DEATHS_SECONDS
    return same_work and meanwhile


def _is_about_that_job(leader: Incident, failure: Incident) -> bool:
    if leader.kind == Kind.STUCK:  # Whoever gives up stuck work knows of it.
        return leader.job == failure.job and failure.job_state == Outcome.CANCELLED
    if leader.kind not in (Kind.WORKER_LOSS, Kind.TASK_FAILURE, Kind.GUARD):
        return False
    if leader.job is not None:
        return leader.job == failure.job
    return leader.client in (None, failure.client) and overlap(leader, failure, 2 * HANDOVER_SECONDS)


def _is_an_earlier_stall_of_its_graph(first: Incident, stall: Incident) -> bool:
    if first.call is None or stall.call is None or abs(first.call - stall.call) > 0.05:
        return False
    return first.started < stall.started and SEVERITY_RANKS[first.severity] >= SEVERITY_RANKS[stall.severity]


def is_a_long_freeze(incident: Incident) -> bool:
    """Whatever began it, a message about memory does not say that the cluster has stopped."""
    return incident.kind == Kind.STALL and incident.duration_seconds >= _LONG_FREEZE_SECONDS


def covers(leader: Incident, other: Incident) -> bool:
    """Whether both come from one call, and the leader has the fix for it."""
    if other.kind == Kind.JOB_FAILURE:
        return _is_about_that_job(leader, other)
    if leader.kind == Kind.STUCK and other.kind == Kind.SLOW_CLIENT:
        return _same_caller(leader, other) and overlap(leader, other)
    if leader.kind in DEATHS:
        led_up_to_it = other.kind in (Kind.MEMORY_SPIKE, Kind.MEMORY_LEAK, Kind.STALL, Kind.SLOW_CLIENT)
        recent = abs(other.ended - leader.started) < _BEFORE_A_DEATH_SECONDS or overlap(leader, other)
        return led_up_to_it and recent and other.client in (None, leader.client)
    if leader.kind == Kind.WORKER_LOSS:
        return _loss_holds_up_the_work(leader, other)
    if other.kind == Kind.TASK_FAILURE:
        by_their_exceptions = leader.kind in (Kind.MEMORY_SPIKE, Kind.MEMORY_LEAK) and leader.cause == Cause.TASK_ERRORS
        return by_their_exceptions and leader.client == other.client and overlap(leader, other, HANDOVER_SECONDS)
    if is_a_long_freeze(other):
        return False
    if other.kind == Kind.SLOW_CLIENT:
        from_its_graph = leader.kind in (Kind.MEMORY_SPIKE, Kind.STALL, Kind.GUARD) and _same_caller(leader, other)
        follows = leader.started > other.started and overlap(leader, other, HANDOVER_SECONDS)
        return from_its_graph and follows and other.duration_seconds < SENT_ALONE_SECONDS
    if leader.kind == Kind.GUARD:
        same_work = other.kind == Kind.STALL or (other.kind == Kind.MEMORY_SPIKE and other.cause == leader.cause)
        return same_work and _same_caller(leader, other) and overlap(leader, other, 2.0)
    if other.kind == Kind.STALL and leader.kind == Kind.OVERLOAD:
        return other.cause == leader.cause == Cause.DASHBOARD and overlap(leader, other, HANDOVER_SECONDS)
    if other.kind == Kind.STALL and leader.kind == Kind.MEMORY_SPIKE:
        return _spike_made_the_stall(leader, other)
    return other.kind == leader.kind == Kind.STALL and _is_an_earlier_stall_of_its_graph(leader, other)
