"""Quick calls from one line are counted in bulk, and nothing about them is lost."""

import os

import pytest

import dask_vitals


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster().start(workers=1)


def jobs_of_quick_calls(cluster, function, inputs, keeps_futures=False):
    """A machine that pauses for two seconds starts a new job, so there may be several."""
    dask_vitals.watch(client := cluster.client(None))
    kept = []
    for one in inputs:
        future = client.submit(function, one, pure=False)
        future.exception()
        kept = [*kept, future] if keeps_futures else []
    return [job for job in dask_vitals.report(client, last=100).jobs if job["client"] == client.id]


@pytest.mark.core
@pytest.mark.parametrize("keeps_futures", [False, True])
def test_they_add_up_and_keep_their_error(cluster, keeps_futures):
    found = jobs_of_quick_calls(cluster, int, ["1"] * 70 + ["one"] + ["1"] * 70, keeps_futures)
    assert sum(job["submissions"] for job in found) == sum(job["tasks"] for job in found) == 141
    assert sum(operation["tasks"] for job in found for operation in job["operations"]) == 140
    assert {job["site"] for job in found} == {"test_bursts.py:20"}
    assert [job["reason"]["exception"] for job in found if job["state"] != "finished"] == ["ValueError"]


class OnlyHere:
    def __reduce__(self):
        return eval, (f"1 / (__import__('os').getpid() == {os.getpid()})",)


def test_a_graph_that_cannot_be_loaded_gets_its_reason(cluster):
    found = jobs_of_quick_calls(cluster, str, [1] * 30 + [OnlyHere()] + [1] * 5)
    assert [job["reason"]["cause"] for job in found if job["reason"]] == ["graph_rejected"]
