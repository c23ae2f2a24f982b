"""What modules and names were called in earlier releases. Nothing in this package uses the old ones."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_ONCE_DIRECTLY_IN_PROBE = {
    "core": "episodes hooks ledger sizes stacks watcher",
    "taps": "clients events garbage gathers graphs handlers preview uploads wire",
    "tables": "census holders objects progress tasks workers",
    "symptoms": "departures failures floors growth phases stalls starvation",
    "remedies": "guard ordering relief",
}
_ADVICE = {"ADVICE": "DIAGNOSER.advice"}

# The released path, and today's.
MODULES = {
    **{f"probe.{n}": f"probe.{folder}.{n}" for folder, names in _ONCE_DIRECTLY_IN_PROBE.items() for n in names.split()},
    **{
        f"probe.symptoms.holdups.{name}": f"probe.symptoms.pending.{name}"
        for name in ("placement", "restarts", "task_stacks", "tasks", "workers")
    },
    "diagnosis.advice": "diagnosis.kinds",
    "diagnosis.calls": "policy.covering",
    "diagnosis.repeats": "policy.repeats",
    "diagnosis.waiting": "diagnosis.starvation",
    "model.holdups": "model.pending",
    "model.things": "model.objects",
    "probe.core.heartbeat": "probe.core.loop_timer",
    "probe.core.looking": "probe.core.graph_inspector",
    "probe.core.scribe": "probe.core.writer_thread",
    "probe.core.uncollected": "worker.uncollected",
    "probe.heartbeat": "probe.core.loop_timer",
    "probe.jobs.books": "probe.jobs.totals",
    "probe.rises": "probe.symptoms.spikes",
    "probe.surveys": "probe.core.slicing",
    "probe.symptoms.holdups": "probe.symptoms.pending",
    "probe.symptoms.holdups.signs": "probe.symptoms.pending.samples",
    "probe.symptoms.rises": "probe.symptoms.spikes",
    "probe.symptoms.standstills": "probe.symptoms.stuck",
    "probe.tables.sharing": "probe.taps.sharing",
    "probe.tables.trails": "probe.tables.worker_memory",
    "recording.files": "host.files",
}

# By today's module: the released name, and today's. One that has moved to another module is "module:name".
NAMES = {
    "diagnosis.clients": _ADVICE,
    "diagnosis.deaths": {"Push": "MemorySuspect"},
    "diagnosis.failures": _ADVICE,
    "diagnosis.findings": {"LEAST_GAIN_SECONDS": "diagnosis.gains:LEAST_GAIN_SECONDS"},
    "diagnosis.interruptions": _ADVICE,
    "diagnosis.leaks": _ADVICE,
    "diagnosis.overloads": _ADVICE,
    "diagnosis.refusals": _ADVICE,
    "diagnosis.spikes": _ADVICE | {"CAUSES": "diagnosis.spike_causes:CAUSES"},
    "diagnosis.stalls": _ADVICE
    | {name: f"diagnosis.silence:{name}" for name in ("SILENT_SECONDS", "lag", "silent_shares", "with_silence")},
    "diagnosis.starvation": _ADVICE
    | {"diagnose_client": "diagnosis.clients:diagnose", "diagnose_starvation": "diagnose"},
    "diagnosis.stuck": _ADVICE,
    "diagnosis.workers": _ADVICE | {"diagnose_failures": "diagnosis.failures:diagnose"},
    "doctor.findings": {"Finding": "CheckResult"},
    "host.process": {"Glance": "ProcessStats"},
    "model.episodes": {"Climb": "MemoryLeak", "Rise": "MemorySpike", "Standstill": "StuckEpisode"},
    "model.evidence": {"Sighting": "Liveness", "Witness": "DeathRecord"},
    "model.jobs": {"Account": "JobReport"},
    "model.objects": {"Thing": "ObjectSummary"},
    "model.pending": {"Holdup": "PendingWork"},
    "model.records": {"Moment": "LiveState", "Pulse": "TimelinePoint"},
    "model.vocabulary": {"Flaw": "FindingCause"},
    "observe.survey": {"Findings": "SurveyResult"},
    "probe.core.graph_inspector": {"Look": "GraphInspector"},
    "probe.core.loop_timer": {"Heartbeat": "LoopTimer"},
    "probe.core.slicing": {"Survey": "PeriodicWalk", "Surveys": "Walks"},
    "probe.core.writer_thread": {"Scribe": "WriterThread"},
    "probe.jobs.groups": {"Claim": "GroupTotals"},
    "probe.jobs.heartbeats": {"Heartbeats": "WorkerHeartbeats"},
    "probe.jobs.totals": {"Book": "JobTotals", "Totals": "OperationTotals"},
    "probe.spawn": {"Chores": "HousekeepingThread"},
    "probe.symptoms.departures": {"Leavers": "WorkerLossDetector"},
    "probe.symptoms.growth": {"Claim": "GrowthShare"},
    "probe.symptoms.interruptions": {"Look": "ProgressSample"},
    "probe.symptoms.pending": {"Holdups": "PendingWorkFinder"},
    "probe.symptoms.pending.samples": {"Sign": "PendingSample", "Signs": "PendingSamples"},
    "probe.symptoms.pending.tasks": {"TaskHoldups": "PendingOnTasks"},
    "probe.symptoms.pending.workers": {"WorkerHoldups": "PendingOnWorkers"},
    "probe.symptoms.spikes": {"Rises": "SpikeDetector"},
    "probe.symptoms.starvation": {"Spell": "StarvedPeriod"},
    "probe.symptoms.stuck": {"Standstills": "StuckDetector"},
    "probe.taps.graphs": {name: f"probe.taps.graph_steps:{name}" for name in ("GraphContents", "GraphSteps")},
    "probe.taps.uploads": {"Failure": "probe.core.bus:TaskFailed"},
    "probe.tables.worker_memory": {"Trail": "WorkerMemoryHistory", "Trails": "WorkerMemory"},
    "report.notebook": {"JobReport": "RecentJobs"},
    "stack.inbox": {"Message": "ReceivedMessage"},
}


def _names_in(module: str) -> dict[str, str]:
    """Its released names and submodules, each with its place for ``pkgutil.resolve_name``."""
    moved = {old.rpartition(".")[2]: f"{new}:" for old, new in MODULES.items() if old.rpartition(".")[0] == module}
    return moved | {old: new if ":" in new else f"{module}:{new}" for old, new in NAMES.get(module, {}).items()}


def _answer_to(module: ModuleType, names: dict[str, str]) -> None:
    def find(name: str) -> Any:
        if name == "__all__":
            return [public for public in dir(module) if not public.startswith("_")]
        if name not in names:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"dask_vitals.{names[name]}")

    vars(module).update(__getattr__=find, __dir__=lambda: [*vars(module), *names])


class Importer:
    """A finder and loader for ``sys.meta_path``, so that no other module needs to know of the old names."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "dask_vitals":
            return None
        if module in MODULES:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        if (names := _names_in(module)) and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _Loader(spec.loader, names)  # type: ignore[assignment]
            return spec
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        today = MODULES[module.__name__.partition(".")[2]]
        sys.modules[module.__name__] = importlib.import_module(f"dask_vitals.{today}")


class _Loader:
    """Python's own loader, which also gives the module its released names."""

    def __init__(self, loader: Any, names: dict[str, str]) -> None:
        self._loader, self._names = loader, names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _answer_to(module, self._names)
