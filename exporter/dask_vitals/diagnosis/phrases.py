"""Wording that several kinds of incident share."""

from __future__ import annotations

from dask_vitals.model import Run
from dask_vitals.text import client_name, code

STEPS = {
    "receive": "receiving",
    "deserialize": "deserialising",
    "materialize": "materialising",
    "order": "ordering",
    "task_states": "creating the tasks of",
}
HOLDERS = {
    "published_data": "published datasets, queues and variables",
    "task_errors": "the exceptions of failed tasks",
    "task_history": "old task names, groups and spans",
    "logs": "logged events",
    "graph_tasks": "tasks",
    "graph_data": "data inside earlier graphs",
}


def client(client_id: str | None) -> str:
    return f"client `{client_name(client_id)}`" if client_id else "an unidentified client"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def called_from(site: str | None) -> str:
    return f" The call is at {code(site, 100)}." if site else ""


def of_limit(nbytes: float, run: Run) -> str:
    return f"{nbytes / max(1, run.memory_limit):.0%} of its limit"
