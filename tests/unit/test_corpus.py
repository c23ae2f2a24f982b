"""Real recordings, judged again by today's diagnosis."""

import pytest
import yaml

from dask_vitals.reader.observe.survey import survey
from tests.corpus.add import CORPUS
from tests.harness.recordings import unpack

VERDICTS = yaml.safe_load((CORPUS / "verdicts.yaml").read_text())
FINDINGS = yaml.safe_load((CORPUS / "findings.yaml").read_text())


def test_every_recording_has_its_verdicts():
    assert {path.name.partition(".")[0] for path in CORPUS.glob("*.gz")} == {*VERDICTS, *FINDINGS}


@pytest.mark.parametrize("name", sorted({*VERDICTS, *FINDINGS}))
def test_exactly_the_right_messages_are_sent(name, tmp_path):
    findings, expected = survey(unpack(CORPUS / f"{name}.vitals.gz", tmp_path)), VERDICTS.get(name, {})
    sent = [incident for incident in findings.incidents if incident.outcome in ("sent", "summed_up")]
    assert findings.problems == []
    assert all(incident.outcome and incident.reason for incident in findings.incidents)
    assert {f"{incident.kind}/{incident.cause}" for incident in sent} == expected.keys()
    assert sum(incident.outcome == "sent" for incident in sent) == len(expected), sent
    for verdict, words in expected.items():
        assert any(words in found.summary for found in sent if f"{found.kind}/{found.cause}" == verdict), sent


@pytest.mark.parametrize("name", FINDINGS)
def test_the_findings_are_right(name, tmp_path):
    found = survey(unpack(CORPUS / f"{name}.vitals.gz", tmp_path), jobs=True)
    assert found.accounts
    assert [finding.cause for account in found.accounts for finding in account.findings] == FINDINGS[name]
