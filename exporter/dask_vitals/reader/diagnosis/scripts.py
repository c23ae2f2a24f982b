"""What a script did outside its jobs: where it ended, and a line that took much of its time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from dask_vitals.common.text import code, size, span
from dask_vitals.model import Reason, Script, ScriptPlace
from dask_vitals.reader.diagnosis import fixes
from dask_vitals.reader.diagnosis.jobs.worth import LEAST_GAIN_SECONDS, LEAST_GAIN_SHARE

Said = tuple[str, str]  # What happened, and what to do.

_RUNNING_OUT = 0.6  # Of the limit. The last sample can be a fifth of a second early.
_UNBLOCK = "Check that whatever should release or set it does so, also after an error, and pass `timeout=`."


def _where(place: ScriptPlace) -> str:
    at = f"at {code(place.site, 100)}"
    if place.is_blocked:
        return f"{at}, waiting for a Dask {(place.call or 'lock').removesuffix('s').replace('_', ' ')}"
    if place.is_in_dask:
        return f"{at}, while {code(place.call or '?')} built a graph"
    return f"{at}, in its own code" + (f", calling {code(place.call)}" if place.call else "")


def ending(script: Script, reasons: Sequence[Reason], was_killed: bool) -> Said | None:
    """Unless a job's reason has said it. Dask cuts its own frames from a traceback, so those cannot tell."""
    if (place := script.last) is None or any(place.site in (reason.site, reason.task_site) for reason in reasons):
        return None
    if script.exception and any(reason.exception == script.exception for reason in reasons):
        return None
    if script.exception and place.lacks_a_guard:
        return f"Its cluster could not start at {code(place.site, 100)}.", fixes.MAIN_GUARD
    if script.exception and script.exception != "KeyboardInterrupt":
        advice = "Mend that line. The traceback above shows the error."
        if script.exception in ("TokenizationError", "PicklingError"):
            advice = fixes.UNPICKLABLE
        elif place.is_in_dask and not place.is_blocked:
            advice = "Check that call's columns, shapes and arguments. None of its tasks had run."
        return f"It raised {code(script.exception)} {_where(place)}.", advice
    if was_killed and script.rss > _RUNNING_OUT * script.memory_limit:
        held = f"It held {size(script.rss)} of {size(script.memory_limit)}, and was last seen {_where(place)}."
        return held, "Load less there, or leave the data to Dask and reduce it before `.compute()`."
    return f"It was stopped {_where(place)}.", _UNBLOCK if place.is_blocked else ""


def _advice(place: ScriptPlace) -> str:
    if place.is_blocked:
        return _UNBLOCK
    if place.eager_at:
        return f"`delayed(f(x))` at {code(place.eager_at, 100)} runs the function at once. Write `delayed(f)(x)`."
    if place.is_in_dask:
        return "Make fewer calls there. Replace a loop over items by one call on all of them, or use larger pieces."
    return "Dask cannot share that work out. If it can be split, do it in tasks, as with `dask.delayed(f)(x)`."


def outside_jobs(script: Script, seconds: float, job_seconds: float) -> Said | None:
    """Its leading kind of work. The main thread may also have waited in its own way for a job, which is no loss."""
    kinds: defaultdict[object, dict[ScriptPlace, float]] = defaultdict(dict)
    for line in script.lines:
        kinds[line.place.is_in_dask, line.place.is_blocked][line.place] = line.seconds
    places = max(kinds.values(), key=lambda kind: sum(kind.values()), default={})
    spent = sum(places.values()) - max(0.0, job_seconds - script.in_jobs)
    if spent < max(LEAST_GAIN_SECONDS, LEAST_GAIN_SHARE * seconds):
        return None
    place = max(places, key=places.__getitem__)
    return f"It spent {span(spent)} of its {span(seconds)} outside any job, above all {_where(place)}.", _advice(place)
