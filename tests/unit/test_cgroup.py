"""Both cgroup versions, as folders of files. test_containers.py uses whichever the machine really has."""

import time

import pytest

from dask_vitals.common.host import cgroup, process
from dask_vitals.common.recording import layout
from dask_vitals.common.recording.writer import Writer
from dask_vitals.model import GiB, LiveState, Run, Status
from dask_vitals.reader.observe.run import ObservedRun

VERSIONS = {
    "v1": (
        "4:memory:/job/step\n0::/\n",
        "memory/job/step",
        "memory.limit_in_bytes",
        str(2**63 - 4096),
        "memory.oom_control",
    ),
    "v2": ("0::/job/step\n", "job/step", "memory.max", "max", "memory.events"),
}


@pytest.fixture(params=VERSIONS)
def job(request, tmp_path):
    membership, relative, limit_file, unlimited, counter_file = VERSIONS[request.param]
    (tmp_path / "cgroup").write_text(membership)
    (leaf := tmp_path / "fs" / relative).mkdir(parents=True)
    (leaf / limit_file).write_text(unlimited)
    (leaf.parent / limit_file).write_text(f"{2 * GiB}\n")
    (leaf / counter_file).write_text("oom_kill_disable 0\noom_kill 3\n")
    return cgroup.find(proc=tmp_path, root=tmp_path / "fs"), leaf / counter_file


def test_the_limit_may_be_on_a_parent(job):
    assert cgroup.memory_limit(job[0]) == 2 * GiB


def test_a_container_that_sees_its_cgroup_as_the_root(tmp_path):
    (tmp_path / "cgroup").write_text("4:cpu,memory:/docker/abc\n")
    (tmp_path / "memory").mkdir()
    (tmp_path / "memory/memory.limit_in_bytes").write_text(str(GiB))
    assert cgroup.memory_limit(cgroup.find(proc=tmp_path, root=tmp_path)) == GiB
    assert cgroup.find(proc=tmp_path / "no proc", root=tmp_path) is None


@pytest.mark.parametrize(
    ("watched", "kills", "rss", "kind"),
    [
        (True, 4, GiB // 10, "oom_kill"),
        (True, 3, 2 * GiB, "death"),
        (False, 4, 2 * GiB, "oom_kill"),
        (False, 4, GiB // 10, "death"),
    ],
    ids=["counter rose", "full but no evidence", "found later, full", "found later, maybe another process"],
)
def test_oom_kill_needs_evidence(job, tmp_path, watched, kills, rss, kind):
    own, counter = job
    run = Run("id", "test", "", time.time() - 9, 2 * GiB, GiB, 3.0, boot_id=process.boot_id(), cgroup=own)
    writer = Writer(tmp_path / "recordings", run, pytest.fail)
    writer.write(layout.LIVE_STATE, LiveState(time.time() - 1, rss))
    writer.write(layout.STATUS, Status(time.time() - 1, oom_kills=cgroup.oom_kills(counter)))
    observed = ObservedRun(writer.path, patience=60)
    if watched:
        assert observed.poll() == []
    counter.write_text(f"oom_kill {kills}\n")
    writer.close()
    assert [incident.kind for incident in observed.poll()] == [kind]
