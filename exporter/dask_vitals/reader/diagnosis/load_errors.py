"""Workers that closed because they could not unpickle a task."""

from __future__ import annotations

from dask_vitals.common.text import clock, code, count, printable
from dask_vitals.model import Cause, Departures, LoadError, Run
from dask_vitals.reader.diagnosis.diagnoser import Verdict, cause
from dask_vitals.reader.diagnosis.losses import closed_over_a_task

_INSTALL = (
    "Install that module on every worker, at the client's version. For a single file, use `client.upload_file`. "
    "Then start the workers again."
)
_ALIGN = "Give the client, the scheduler and every worker the same versions. Then start the workers again."


def _evidence(loss: Departures, error: LoadError) -> str:
    more = error.deaths - len(error.workers)
    named = ", ".join(code(worker, 80) for worker in error.workers) + (f" and {more:,} more" if more > 0 else "")
    evidence = (
        f"Starting at {clock(loss.started)}, {count(error.deaths, 'worker')} closed with {code(error.exception)} while "
        f"unpickling a task: {named}. Dask sends such a task to the next worker."
    )
    for package, (theirs, ours, *_) in error.versions.items():
        evidence += f" They have {printable(package)} {printable(theirs)}, and the scheduler has {printable(ours)}."
    return evidence


@cause(Cause.MISSING_MODULE, _INSTALL)
def missing_module(run: Run, loss: Departures) -> Verdict | None:
    """Workers said, as they closed, that unpickling a task failed for lack of a module or of a name in it."""
    if (error := loss.load_error) is None or error.module is None or not closed_over_a_task(loss):
        return None
    module = code(error.module, 80)
    if error.name:
        headline = f"the workers' {module} has no {code(error.name, 80)}"
    else:
        headline = f"workers lack the module {module}"
    advice = _ALIGN if error.name or error.versions else ""
    return Verdict(headline, _evidence(loss, error), advice, facts={"subject": error.module})


@cause(Cause.MISSING_MODULE, _ALIGN)
def other_versions(run: Run, loss: Departures) -> Verdict | None:
    """Unpickling failed in another way, on workers whose Python, Dask or cloudpickle is not the scheduler's."""
    if (error := loss.load_error) is None or not error.versions or not closed_over_a_task(loss):
        return None
    headline = f"workers cannot load a task, probably because their {printable(next(iter(error.versions)))} differs"
    return Verdict(headline, _evidence(loss, error), _ALIGN)
