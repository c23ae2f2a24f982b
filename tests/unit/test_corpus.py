"""Real recordings, judged again by today's diagnosis."""

import pytest
import yaml

from dask_vitals.model import DEATHS
from dask_vitals.reader.diagnosis.kinds import KINDS
from dask_vitals.reader.observe.survey import survey
from tests.corpus.add import CORPUS
from tests.harness.recordings import unpack

VERDICTS = yaml.safe_load((CORPUS / "verdicts.yaml").read_text())
MINOR = yaml.safe_load((CORPUS / "minor.yaml").read_text())
ONLY_IN_OTHER_TESTS = {
    "worker_loss/task_payload",
    *("memory_leak/plugin_upload", "stuck/shuffle_buffers"),
    *("regression/slower_than_usual", "regression/near_memory_limit"),
}
FINDINGS = yaml.safe_load((CORPUS / "findings.yaml").read_text())
REASONS = yaml.safe_load((CORPUS / "reasons.yaml").read_text())


def _each(said):
    """A list stands for several messages."""
    return said if isinstance(said, list) else [said]


def test_every_recording_has_its_verdicts():
    assert {path.name.partition(".")[0] for path in CORPUS.glob("*.gz")} == {*VERDICTS, *FINDINGS, *MINOR, *REASONS}


def test_every_cause_has_a_recording():
    causes = {f"{kind}/{cause}" for kind, known in KINDS.items() if kind not in DEATHS for cause in known.advice}
    recorded = {verdict for verdicts in (*VERDICTS.values(), *MINOR.values()) for verdict in verdicts}
    recorded |= {f"job_failure/{cause}" for causes in REASONS.values() for cause in causes}
    assert {cause for cause in causes - recorded if not cause.endswith("/unknown")} == ONLY_IN_OTHER_TESTS


@pytest.mark.parametrize("name", MINOR)
def test_a_minor_incident_has_its_cause(name, tmp_path):
    incidents = survey(unpack(CORPUS / f"{name}.vitals.gz", tmp_path)).incidents
    for verdict, words in MINOR[name].items():
        assert any(words in i.summary for i in incidents if f"{i.kind}/{i.cause}" == verdict and i.outcome == "minor")


@pytest.mark.parametrize("name", sorted({*VERDICTS, *FINDINGS}))
def test_exactly_the_right_messages_are_sent(name, tmp_path):
    findings, expected = survey(unpack(CORPUS / f"{name}.vitals.gz", tmp_path)), VERDICTS.get(name, {})
    sent = [incident for incident in findings.incidents if incident.outcome in ("sent", "summed_up")]
    assert findings.problems == []
    assert all(incident.outcome and incident.reason for incident in findings.incidents)
    assert {f"{incident.kind}/{incident.cause}" for incident in sent} == expected.keys()
    messages = [(verdict, words) for verdict, said in expected.items() for words in _each(said)]
    assert sum(incident.outcome == "sent" for incident in sent) == len(messages), sent
    for verdict, words in messages:
        assert any(words in found.summary for found in sent if f"{found.kind}/{found.cause}" == verdict), sent


@pytest.mark.parametrize("name", FINDINGS)
def test_the_findings_are_right(name, tmp_path):
    found = survey(unpack(CORPUS / f"{name}.vitals.gz", tmp_path), jobs=True)
    assert found.accounts
    assert [finding.cause for account in found.accounts for finding in account.findings] == FINDINGS[name]


@pytest.mark.parametrize("name", REASONS)
def test_the_reasons_are_right(name, tmp_path):
    found = survey(unpack(CORPUS / f"{name}.vitals.gz", tmp_path), jobs=True)
    assert {account.reason.cause for account in found.accounts if account.reason} == set(REASONS[name])


@pytest.mark.parametrize(
    ("name", "line", "advice"),
    [
        ("forgotten-join-key", "whole_jobs.py:222", "A merge multiplies rows"),
        ("whole-series-in-one-chunk", "whole_jobs.py:232", "Make that chunk"),
        ("chunks-for-point-lookups", "whole_jobs.py:242", "Remove that call"),
    ],
)
def test_advice_goes_to_the_line_that_built_the_trouble(name, line, advice, tmp_path):
    account = survey(unpack(CORPUS / f"{name}.vitals.gz", tmp_path), jobs=True).accounts[-1]
    blamed = account.reason or account.findings[0]
    assert blamed.built_at == line and blamed.advice.startswith(advice)
