import pytest

from tests.harness.cluster import clean_env, cli
from tests.harness.ports import free_port


@pytest.fixture
def doctor(tmp_path):
    env = clean_env(
        DASK_VITALS__DIRECTORY=tmp_path / "none", PROMETHEUS_PORT=free_port(), ALERTMANAGER_PORT=free_port()
    )

    def run(*arguments):
        result = cli("doctor", *arguments, env=env)
        assert (result.returncode, result.stderr) == (1, "")
        assert result.stdout.count("Fix: ") == result.stdout.count("fault  ") + result.stdout.count("advice ")
        return result.stdout

    return run


def test_with_no_distributed_scheduler(doctor):
    report = doctor()
    assert "threaded or synchronous scheduler" in report
    assert "dask.distributed.Client()" in report
    assert "No scheduler answers" in doctor(f"127.0.0.1:{free_port()}")


def test_wrong_settings_on_the_scheduler_and_a_cluster_that_has_just_ended(doctor, make_cluster, tmp_path):
    cluster = make_cluster(directory=tmp_path / "none", memory_limit="4GG", env={"DASK_VITALS_CLUSTER": "etl"})
    cluster.start(workers=0)
    report = doctor()
    assert "On the scheduler, vitals.memory-limit" in report
    assert "Write DASK_VITALS__CLUSTER" in report
    cluster.scheduler.terminate()
    cluster.scheduler.wait(60)
    report = doctor()
    assert "Cluster test ended at" in report
    assert "threaded" not in report


def test_a_badly_shaped_cluster_without_the_probe(doctor, make_cluster):
    cluster = make_cluster().start(
        workers=1, preload=(), worker_options=("--no-nanny", "--nthreads", "32", "--memory-limit", "2GiB")
    )
    limits = dict.fromkeys(cluster.client().nthreads(), 2**50)
    report = doctor(cluster.address)
    for words in ("probe is not loaded", "32 threads", "64 MiB of memory per thread", "Prometheus does not answer"):
        assert words in report
    assert "more than the host" not in report

    def raise_limits(dask_scheduler):
        for address, limit in limits.items():
            dask_scheduler.workers[address].memory_limit = limit

    cluster.client().run_on_scheduler(raise_limits)
    assert "more than the host" in doctor(cluster.address)
    assert "probably Dask's dashboard" in doctor(f"127.0.0.1:{cluster.dashboard_port}")
