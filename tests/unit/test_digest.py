import os
import re

from dask_vitals.model import Finding, JobReport
from dask_vitals.reader.observe.digests import Digests
from dask_vitals.reader.observe.outbox import EXPIRY_SECONDS
from tests.harness.recordings import run_named
from tests.unit.test_findings import job

DAY = 86400.0
DUE = 1001 * DAY + 60


def filled(folder=None, order=1, digest=DAY, **facts):
    facts = facts or {"is_unnamed": True}
    digests = Digests(folder)
    entries = [
        ("ann", "a.py:1", 100),
        ("ann", "a.py:1", 100),
        ("ann", "b.py:2", 150),
        ("ann", "c.py:3", 20),
        ("ann", "d.py:4", 10),
        ("bob", "e.py:5", 30),
        ("eve", "f.py:6", 0),
    ]
    for number, (user, site, saves) in list(enumerate(entries))[::order] * 2:
        run = run_named(f"run-{number}", digest=digest, labels={"user": user, "slurm_job": str(number)}, **facts)
        found = (Finding("skew", "It is skewed.", "Even it out.", saves=saves),)
        digests.add(run, JobReport(run.id, run.cluster, job(started=1000 * DAY + number, site=site), found))
    return digests


def offered(digests, now):
    digests.update(now)
    return {offer.message.incident.labels["user"]: offer.message for offer in digests.offers.values()}


def test_each_owner_gets_the_few_findings_that_save_the_most():
    digests = filled()
    assert offered(digests, DUE - 1) == {}
    messages = offered(digests, DUE)
    assert set(messages) == {"ann", "bob"}
    lines = messages["ann"].incident.evidence.splitlines()
    assert [line.split("`")[1] for line in lines] == ["a.py:1", "b.py:2", "c.py:3"]
    assert "could save about 3 min in 2 jobs" in lines[0]
    assert offered(filled(order=-1), DUE) == messages
    assert offered(digests, DUE + EXPIRY_SECONDS + 1) == {}


def test_it_is_off_by_default():
    assert offered(filled(digest=run_named().digest), DUE) == {}


def test_a_stack_that_was_stopped_sends_it_late_but_only_once(tmp_path):
    morning = DUE + 9 * 3600
    assert offered(filled(), morning) == {}
    first = offered(filled(tmp_path), morning)
    assert len(first) == 2
    assert offered(filled(tmp_path), morning + 60) == first
    assert offered(filled(tmp_path), morning + EXPIRY_SECONDS + 1) == {}


def test_an_older_periods_digest_is_not_sent(tmp_path):
    assert offered(filled(tmp_path), DUE + DAY + 1) == {}


def test_a_digest_holds_only_lines_of_the_cluster_that_it_is_labelled_with():
    (digests := filled(is_unnamed=False)).update(DUE)
    messages = [offer.message.incident for offer in digests.offers.values()]
    sites = {message.cluster: re.findall(r"\w\.py", message.evidence) for message in messages}
    assert (sites["run-2"], sites["run-3"], len(sites)) == (["b.py"], ["c.py"], 6)
    assert offered(filled(), DUE)["ann"].incident.cluster == "ann-*"


def test_only_its_own_old_notes_are_deleted(tmp_path):
    for name in ("digest-2020.txt", "digest-0123456789ab"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0))
    offered(filled(tmp_path), DUE)
    assert ((tmp_path / "digest-2020.txt").exists(), (tmp_path / "digest-0123456789ab").exists()) == (True, False)
