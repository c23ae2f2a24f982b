"""Applies each finding's first change, and each job's sizing, without a thought, and runs the job again."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import Row
from tests.harness.inside import run_case

CASES = (
    *("takes-turns-at-the-gil", "waits-for-a-service", "threads-within-threads", "more-threads-than-cores"),
    *("one-step-after-another", "chunks-of-a-few-numbers", "persists-more-than-fits", "only-just-fits"),
    "asks-for-too-much-memory",
)


def _longest_job(name: str, change: dict[str, object] | None = None) -> Any:
    with tempfile.TemporaryDirectory() as home:
        return max(run_case(name, Path(home), change).jobs, key=lambda report: report.job.duration)


def _advice(report: Any) -> Iterator[tuple[str, dict[str, object], float | None]]:
    """What gave it, the change, and the predicted time. A sizing that only repeats a finding is left out."""
    changes = [finding.changes[0] for finding in report.findings if finding.changes]
    yield from ((f.cause, f.changes[0], f.predicted_seconds) for f in report.findings if f.changes)
    if report.sizing and not changes:
        settings = dict(vars(report.sizing))
        yield "sizing", settings, settings.pop("predicted_seconds")


def run() -> Iterator[Row]:
    for name in CASES:
        before = _longest_job(name)
        if not (advice := list(_advice(before))):
            yield Row(name, "no change was advised", f"{before.job.duration:.1f} s")
        for source, change, predicted in advice:
            after = _longest_job(name, change)
            seconds, left = after.job.duration, [str(finding.cause) for finding in after.findings]
            error = f", predicted {predicted:.1f} s ({predicted / seconds - 1:+.0%})" if predicted else ""
            ours = f"{seconds:.1f} s, {seconds / before.job.duration:.2f}x{error}, finding {left}"
            yield Row(f"{name}: {source} {change}", ours, f"{before.job.duration:.1f} s", "", "no slower; 25%")
