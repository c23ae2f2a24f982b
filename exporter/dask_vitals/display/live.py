"""``explain --follow``: incidents scroll by above a table of the running schedulers."""

from __future__ import annotations

import threading
from contextlib import closing, nullcontext
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from dask_vitals.common.text import printable, size, span
from dask_vitals.display import data, terminal
from dask_vitals.reader.diagnosis import pending
from dask_vitals.reader.diagnosis.silence import lag
from dask_vitals.reader.observe.fleet import Fleet


def _pending(fleet: Fleet) -> dict[tuple[str | None, ...], str]:
    lines: dict[tuple[str | None, ...], str] = {}
    for member in fleet.members.values():
        status = member.observed.recording.status
        if status is None or not member.in_sight:
            continue
        for pending_work in status.pending.values():
            lines[member.cluster, pending_work.shape, pending_work.prefix] = (
                f"{member.cluster}: {pending.describe(pending_work)}"
            )
    return lines


def _overview(fleet: Fleet, path: Path) -> RenderableType:
    table = Table("Cluster", "State", "Memory", "Tasks", "Workers", box=None, header_style="bold")
    for member in fleet.members.values():
        observed, status = member.observed, member.observed.recording.status
        if not member.in_sight or status is None:
            continue
        blocked = lag(observed.recording.live_state, observed.liveness.silence)
        phases = ", ".join(printable(phase) for phase, on in status.tables.get("phase_active", {}).items() if on)
        table.add_row(
            Text(member.cluster),
            Text(f"frozen for {span(blocked)}", style="red") if blocked >= 1 else Text(phases),
            f"{size(observed.rss)} of {size(observed.run.memory_limit)}",
            f"{sum(status.tables.get('tasks', {}).values()):,.0f}",
            f"{status.values.get('workers', 0):,.0f}",
        )
    if table.rows:
        return Group(table, *map(Text, _pending(fleet).values()))
    return Text(f"Waiting for a scheduler in {printable(str(path), 200)}. Ctrl-C stops.")


def follow(path: Path, console: Console, as_json: bool, stop: threading.Event) -> None:
    """Shows the last half hour, then each incident when it is first told and again if that changes."""
    fleet = Fleet(lambda: [path], read_only=True)
    shown: dict[str, tuple[object, ...]] = {}
    listed: dict[tuple[str | None, ...], str] = {}
    live = Live(console=console, auto_refresh=False, transient=True)
    with closing(fleet), live if console.is_terminal and not as_json else nullcontext():
        while True:
            for incident in fleet.poll():
                identity, verdict = incident.id, (incident.cause, incident.headline, incident.recovered)
                if as_json:
                    print(data.as_json([incident], indent=None), flush=True)
                elif shown.get(identity) != verdict:
                    console.print(terminal.render(incident))
                shown[identity] = verdict
            if live.is_started:
                live.update(_overview(fleet, path), refresh=True)
            elif not as_json:  # In a log, each is printed once.
                listed, before = _pending(fleet), listed
                for line in (line for key, line in listed.items() if key not in before):
                    console.print(Text(line))
            if stop.wait(0.25):
                return
