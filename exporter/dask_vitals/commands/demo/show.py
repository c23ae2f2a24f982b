"""Runs the demo, once in a terminal or endlessly under Compose."""

from __future__ import annotations

import itertools
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from rich.console import Console
from rich.panel import Panel
from rich.text import Text

from dask_vitals.commands.demo.cluster import DemoCluster
from dask_vitals.commands.demo.mishaps import MISHAPS, Mishap
from dask_vitals.commands.stack import native
from dask_vitals.commands.stack.environment import DEFAULT_PORTS, Environment
from dask_vitals.commands.stack.inbox import ReceivedMessage
from dask_vitals.commands.stack.processes import Processes
from dask_vitals.common.host.network import free_port
from dask_vitals.common.settings import Settings
from dask_vitals.display import terminal
from dask_vitals.model import Incident
from dask_vitals.reader.observe.fleet import Fleet

# Three mishaps take longer than the demo's repeat window, so that each is a new message.
_PAUSE_SECONDS = 110


def _are_all_told(messages: list[ReceivedMessage]) -> bool:
    return all(any(mishap.words in message.plain()[0] for message in messages) for mishap in MISHAPS)


def once(console: Console, stop: threading.Event) -> None:
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dask-vitals-demo-")))
        recordings, messages = scratch / "recordings", list[ReceivedMessage]()
        stack = None
        if all(native.find_programs()):
            console.print("Starting Prometheus, Alertmanager and a stand-in for Slack.")
            # Not the user's environment: the demo must never post to their real webhook.
            ports = Environment({name: str(free_port()) for name in DEFAULT_PORTS})
            stack = native.NativeStack(ports, Settings(recordings), scratch / "stack", stop, with_grafana=False)
            cleanup.callback(stack.close)
            stack.start(set(), scratch / "targets", messages.append)
        console.print("Starting a scheduler with --preload dask_vitals, and two workers.\n")
        background = cleanup.enter_context(ThreadPoolExecutor(1))
        processes = cleanup.enter_context(closing(Processes(scratch, stop)))
        cluster = DemoCluster(processes, scratch, recordings)
        fleet = cleanup.enter_context(closing(Fleet(lambda: [recordings], read_only=True)))
        verdicts: list[Incident] = []

        def pump() -> bool:
            if stack:
                stack.tick()
            verdicts.extend(incident for incident in fleet.poll() if incident.key not in {v.key for v in verdicts})
            return True

        def play(mishap: Mishap) -> None:
            console.rule(mishap.story, align="left")
            seen, running = len(verdicts), background.submit(cluster.provoke, mishap)
            processes.wait_until(lambda: pump() and running.done(), "the workload")
            running.result()
            processes.wait_until(
                lambda: pump() and any(mishap.words in v.headline for v in verdicts[seen:]), "a verdict"
            )
            for verdict in verdicts[seen:]:
                console.print(terminal.render(verdict))

        for mishap in MISHAPS:
            play(mishap)
        if stack is None:
            console.print(
                f"To see the Slack messages too, install Prometheus and Alertmanager. {native.HOW_TO_INSTALL}"
            )
            return
        processes.wait_until(lambda: pump() and _are_all_told(messages), "the Slack messages", 45)
        console.rule("What the Slack stand-in received", align="left")
        for message in messages:
            title, text = message.plain()
            # Its links lead to a stack that is about to stop.
            console.print(Panel(Text.assemble((title, "bold"), "\n", text.partition("\n\n")[0])))


def endlessly(console: Console, stop: threading.Event, recordings: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, closing(Processes(Path(scratch), stop)) as processes:
        cluster = DemoCluster(processes, Path(scratch), recordings)
        for number, mishap in enumerate(itertools.cycle(MISHAPS)):
            console.print(mishap.story)
            cluster.provoke(mishap)
            if stop.wait(5 if number < len(MISHAPS) - 1 else _PAUSE_SECONDS * (3 if number < len(MISHAPS) else 1)):
                return
