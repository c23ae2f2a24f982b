"""Wording that several kinds of incident share."""

from __future__ import annotations

from dask_vitals.model import Cause, Run, Stage
from dask_vitals.text import client_name, code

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


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def called_from(site: str | None) -> str:
    return f" The call is at {code(site, 100)}." if site else ""


def of_limit(nbytes: float, run: Run) -> str:
    return f"{nbytes / max(1, run.memory_limit):.0%} of its limit"
