"""Whose work a task is. Where that is in doubt, it is no one's."""

from __future__ import annotations

from itertools import islice
from typing import Any

WORKER_CLIENT = "Client-worker-"  # The start of the id of a client that a task opens.
_LONGEST_CHAIN = 30


def only_client(scheduler: Any) -> str | None:
    clients = scheduler.client_comms
    return str(next(iter(clients))) if len(clients) == 1 else None


def owner_of(scheduler: Any, task: Any) -> str | None:
    """The one connected client that wants the task, or something that depends on it."""
    for _ in range(_LONGEST_CHAIN):
        wanting = [
            key for client in islice(task.who_wants or (), 4) if (key := client.client_key) in scheduler.client_comms
        ]
        if wanting:
            return str(wanting[0]) if len(wanting) == 1 else None
        if not task.dependents:
            break
        task = next(iter(task.dependents))
    return None if task.who_wants else only_client(scheduler)
