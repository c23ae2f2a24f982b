"""Wording that several kinds of incident share."""

from __future__ import annotations

from dataclasses import replace

from dask_vitals.common.text import client_name, code, printable
from dask_vitals.model import Built, Cause, Incident, Kind, Outcome, Run, Stage, identity

STEPS: dict[str, str] = {
    Stage.RECEIVE: "receiving",
    Stage.DESERIALIZE: "deserialising",
    Stage.MATERIALIZE: "materialising",
    Stage.ORDER: "ordering",
    Stage.TASK_STATES: "creating the tasks of",
}
HOLDERS = {
    Cause.PUBLISHED_DATA: "published datasets, queues and variables",
    Cause.TASK_ERRORS: "the exceptions of failed tasks",
    Cause.TASK_HISTORY: "old task names, groups and spans",
    Cause.LOGS: "logged events",
    Cause.MESSAGE_LOG: "Dask's log of its messages to workers",
    Cause.PLUGIN_UPLOAD: "uploaded files and plugins",
    Cause.GRAPH_TASKS: "tasks",
    Cause.GRAPH_DATA: "data inside earlier graphs",
}


def client(client_id: str | None) -> str:
    return f"client `{client_name(client_id)}`" if client_id else "an unidentified client"


def naming_callers(text: str, callers: dict[str, str]) -> str:
    """A client without a name is called by its script, user and host, where those are known."""
    for client_id, caller in callers.items():
        phrase, shown = client(client_id), _shown(caller)
        text = text.replace(phrase, shown).replace(sentence(phrase)[:-1], shown)
    return text


def with_caller(incident: Incident, callers: dict[str, str]) -> Incident:
    evidence, caller = naming_callers(incident.evidence, callers), callers.get(incident.client or "", "")
    return replace(incident, evidence=evidence, caller=_shown(caller) or None) if callers else incident


def _shown(caller: str) -> str:
    """The script is in a code span, and nothing else in a recording's text may open one."""
    _, script, rest = [*caller.split("`", 2), "", ""][:3]
    return code(script) + printable(rest, 90) if script else ""


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def called_from(site: str | None) -> str:
    return f" The call is at {code(site, 100)}." if site else ""


def came_from(client_id: str | None, site: str | None = None) -> str:
    return f" The work came from {client(client_id)}{f', at {code(site, 100)}' if site else ''}." if client_id else ""


def of_limit(nbytes: float, run: Run) -> str:
    return f"{nbytes / max(1, run.memory_limit):.0%} of its limit"


WITHOUT_WORKERS = "without_workers"  # In place of a job's state.
_OUTCOMES: dict[str | None, str] = {
    WITHOUT_WORKERS: "the job has no workers left",
    Outcome.FINISHED: "the job still finished",
    Outcome.FAILED: "the job failed",
    Outcome.CANCELLED: "the job was given up",
    Outcome.INTERRUPTED: "the job was cut short",
}


def operation(built: Built) -> str:
    return f"the {code(built.call)} at {code(built.site, 100)}"


def first_line(incident: Incident) -> str:
    """The headline with the place and the outcome, since a notification shows no more."""
    line, site = incident.headline, incident.task_site or incident.built_at or incident.site
    if site and code(site, 100) not in line:
        line += f", at {code(site, 100)}"
    outcome = _OUTCOMES.get(incident.job_state)
    if incident.job_state == Outcome.RUNNING and incident.kind == Kind.WORKER_LOSS:
        outcome = "the job goes on so far" if incident.ongoing else "the job went on"
    return f"{line}; {outcome}" if outcome else line


def finished(run: Run, incident: Incident) -> Incident:
    """With its identity, its owner and its whole first line."""
    return incident.but(id=identity(run.id, incident.key), labels=run.owner, headline=first_line(incident))
