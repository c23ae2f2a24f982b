"""``run`` and ``compare``."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dask_vitals.commands.cli.common import code_option

if TYPE_CHECKING:
    from dask_vitals.model import Script
    from dask_vitals.reader.diagnosis.jobs.comparison import Comparison, Launch
    from dask_vitals.reader.observe.survey import SurveyResult

GATE_STATUS = 3
_STARTUP = Path(__file__).parents[2] / "local" / "startup"
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_FILING_SECONDS = 8.0  # A cluster that outlives the script files its last job within this.
_HISTORY_SECONDS = 90 * 86400.0
_RECORDING = click.Path(exists=True, path_type=Path)


def _gets_the_keyboards_signals() -> bool:
    with contextlib.suppress(OSError, AttributeError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _run_script(arguments: list[str]) -> tuple[int, bytes]:
    """Its status, and what it said of itself if it imported Dask."""
    with tempfile.TemporaryDirectory() as scratch:
        (note := Path(scratch, "script")).write_text("{}")
        path = os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH"))))
        env = os.environ | {"PYTHONPATH": path, "VITALS_RUNS_FILE": str(note)}
        child = subprocess.Popen([sys.executable, *arguments], env=env, close_fds=False)

        def pass_on(number: int, frame: Any) -> None:
            if signal.Signals(number).name not in ("SIGINT", "SIGQUIT") or not _gets_the_keyboards_signals():
                child.send_signal(number)

        numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
        before = {number: signal.signal(number, pass_on) for number in numbers}
        status = child.wait()
        for number, handler in before.items():
            signal.signal(number, handler)
        return status, note.read_bytes()


def _read(note: bytes) -> Script:
    from dask_vitals.common.recording import codec
    from dask_vitals.model import Script

    return codec.decode(note, Script)


def _directory() -> Path:
    from dask_vitals.common.settings import load

    return load()[0].directory


def _launches(place: Path, since: float = float("-inf")) -> list[Launch]:
    from dask_vitals.reader.diagnosis.jobs.comparison import launches
    from dask_vitals.reader.observe.survey import Choice, survey

    found = survey(place, jobs=True, choice=Choice(since=since))
    if place.is_file() and found.problems:
        click.echo("\n".join(found.problems), err=True)
    return launches(job for recording, _ in found.runs for job in recording.jobs)


def _recent_launches() -> list[Launch]:
    return _launches(_directory(), time.time() - _HISTORY_SECONDS) if _directory().is_dir() else []


def _baseline_of(latest: Launch, baseline: Path | None) -> Comparison:
    from dask_vitals.model import VitalsError
    from dask_vitals.reader.diagnosis.jobs.comparison import compare

    known = _launches(baseline) if baseline else _recent_launches()
    same = [run for run in known if run.program.script == latest.program.script and run.program != latest.program]
    if baseline and not same:
        raise VitalsError(f"{baseline} holds no other run of {latest.program.script}. Give one that `run` recorded.")
    return compare(latest, same if baseline else [run for run in same if run.jobs[0].started < latest.jobs[0].started])


def _results(launch: str, started: float, timeline: bool) -> SurveyResult:
    """Only this launch's jobs, and the recordings that hold them."""
    from dataclasses import replace

    from dask_vitals.reader.observe.survey import Choice, SurveyResult, survey

    if not (directory := _directory()).is_dir():
        return SurveyResult([])
    deadline = time.monotonic() + _FILING_SECONDS
    while True:
        found = survey(directory, timeline, jobs=True, choice=Choice(since=started))
        runs = [
            (replace(recording, jobs=own), incidents)
            for recording, incidents in found.runs
            if (own := tuple(job for job in recording.jobs if job.program and job.program.launch == launch))
        ]
        if all(job.state != "running" for run, _ in runs for job in run.jobs) or time.monotonic() > deadline:
            return SurveyResult(runs)
        time.sleep(0.25)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "module", is_flag=True, help="SCRIPT is a module, as with python -m.")
@click.option("--html", "page", type=click.Path(dir_okay=False, path_type=Path), help="Write a report to this file.")
@code_option
@click.option(
    "--fail-on",
    multiple=True,
    type=click.Choice(["incident", "finding", "regression"]),
    help=f"Exit with {GATE_STATUS} if the script succeeds and has one. May repeat.",
)
@click.option("--baseline", type=_RECORDING, help="Compare with this recording or folder, not with earlier runs here.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    module: bool,
    page: Path | None,
    shows_code: bool,
    fail_on: tuple[str, ...],
    baseline: Path | None,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a Python script with its Dask work watched, and say where the time and the memory went."""
    if not module and not os.path.exists(script):
        raise click.UsageError(f"There is no {script}. Give a script's path, or -m and a module's name.")
    started = time.time()
    status, note = _run_script([*(["-m"] if module else ["--"]), script, *arguments])
    seconds, said = time.time() - started, _read(note)
    results = _results(said.launch, started, timeline=page is not None)
    found = _show_the_end(script, said, status, seconds, results)
    if page:
        _write_page(page, shows_code, results, said.launch)
    if (baseline or "regression" in fail_on) and not status and _has_regressed(results, baseline):
        found.add("regression")
    if status < 0 and -status in (signal.SIGINT, signal.SIGTERM):
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise SystemExit(128 - status if status < 0 else status or (GATE_STATUS if found.intersection(fail_on) else 0))


def _show_the_end(name: str, script: Script, status: int, seconds: float, results: SurveyResult) -> set[str]:
    """Returns what a gate could fail on."""
    from dask_vitals.display import ending
    from dask_vitals.model import FindingCause

    accounts, sent = results.accounts, [incident for incident in results.incidents if incident.is_serious]
    click.echo("\n".join(ending.lines(name, script, status, seconds, accounts, sent)), err=True)
    found = {"incident"} if sent else set()
    if any(finding.cause != FindingCause.BUSY_MACHINE for account in accounts for finding in account.findings):
        found.add("finding")
    return found


def _write_page(page: Path, shows_code: bool, results: SurveyResult, launch: str) -> None:
    from dask_vitals.display import html

    earlier = [job for run in _recent_launches() if run.program.launch != launch for job in run.jobs]
    html.write(page, results.runs, shows_code, earlier)


def _has_regressed(results: SurveyResult, baseline: Path | None) -> bool:
    from dask_vitals.display import comparison
    from dask_vitals.reader.diagnosis.jobs.comparison import launches

    if not (own := launches(job for recording, _ in results.runs for job in recording.jobs)):
        return False
    compared = _baseline_of(own[0], baseline)
    verdicts = comparison.verdicts(compared) or ["There is no earlier run to compare with."]
    click.echo("\n".join(["", *verdicts]), err=True)
    return bool(compared.regressions)


@click.command()
@click.argument("baseline", required=False, type=_RECORDING)
@click.option("--script", help="Take the latest run of this script, not the latest of all.")
@click.option("--json", "form", flag_value="json", help="Print JSON.")
@click.option("--markdown", "form", flag_value="markdown", help="Print Markdown, as for a pull request.")
def compare(baseline: Path | None, script: str | None, form: str | None) -> None:
    """Set the latest run beside earlier runs of the same program, or beside those in BASELINE."""
    from dask_vitals.display import comparison
    from dask_vitals.model import VitalsError

    directory = _directory()
    known = _launches(directory) if directory.is_dir() else []
    if not (known := [one for one in known if script is None or one.program.script == os.path.basename(script)]):
        raise VitalsError(f"{directory} holds no run of {script or 'a program'}. Start one with `dask-vitals run`.")
    found = _baseline_of(known[-1], baseline)
    click.echo(
        {"json": comparison.as_json, "markdown": comparison.as_markdown}.get(form or "", comparison.as_text)(found)
    )
