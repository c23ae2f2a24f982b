import time

import dask_vitals
from tests import mischief
from tests.harness.cluster import cli
from tests.harness.waiting import wait, wait_for


def test_pending_work_shows_at_once_and_stuck_work_says_when_it_moves_again(make_cluster):
    patient, hasty = (make_cluster(stuck_threshold=time).start(workers=1) for time in ("1h", "4s"))
    futures = [cluster.client("trainer").submit(abs, -1, resources={"GPU": 1}) for cluster in (patient, hasty)]
    patient.spawn("follow", "-m", "dask_vitals", "explain", "--follow")
    line = "1 `abs` task waiting for a worker with 1 of the resource `GPU` (client `trainer`)"
    wait_for(lambda: line in patient.log("follow"), what=lambda: patient.log("follow"))
    assert line.replace("`", "'") in cli("doctor", patient.address, env=patient.env).stdout
    assert patient.incidents() == []

    hasty.wait_for_metric("incident_message", cause="unmet_requirement")
    shown = cli("doctor", hasty.address, env=hasty.env).stdout
    assert "fault  Work is stuck" in shown
    assert '--resources "GPU=1"' in shown
    hasty.add_workers(1, "--no-nanny", "--resources", "GPU=1")
    assert futures[1].result() == 1
    (news,) = hasty.wait_for_metric("incident_message", severity="info").all("incident_message", severity="info")
    assert news.labels["headline"].startswith("work moves again")
    assert [incident["recovered"] for incident in hasty.explain()] == [True]


def test_doctor_calls_an_unnamed_client_by_its_script(make_cluster):
    cluster = make_cluster(stuck_threshold="1s").start(workers=1)
    dask_vitals.watch(client := cluster.client(None))
    future = client.submit(abs, -1, resources={"GPU": 1})
    (stuck,) = wait_for(lambda: cluster.incidents("stuck"))
    assert stuck.caller.replace("`", "'") in cli("doctor", cluster.address, env=cluster.env).stdout
    assert future.status == "pending"


def test_a_worker_that_freezes_when_asked_for_its_stack_holds_up_nothing(make_cluster):
    cluster = make_cluster(stuck_threshold="8s").start(workers=2)
    client = cluster.client()
    frozen, _ = sorted(client.nthreads())
    client.run(mischief.freeze_when_asked_for_a_stack, workers=[frozen])
    futures = client.map(time.sleep, [0] * 20 + [600], workers=[frozen], pure=False)
    needy = client.submit(abs, -1, resources={"GPU": 1})
    wait_for(lambda: {"silent_worker", "unmet_requirement"} <= {incident.cause for incident in cluster.incidents()})
    wait_for(lambda: client.run_on_scheduler(mischief.questions_in_flight) == 0)
    assert (futures[-1].status, needy.status, cluster.complaints()) == ("pending", "pending", [])


def test_partial_failures_are_recorded_by_type_and_their_text_goes_nowhere(make_cluster):
    cluster = make_cluster().start(workers=1)
    wait(
        cluster.client().map(int, ["hunter2" if number % 10 == 0 else str(number) for number in range(60)], pure=False)
    )
    (found,) = wait_for(lambda: [incident for incident in cluster.incidents() if not incident.ongoing])
    assert (found.cause, found.severity, found.tasks) == ("some_tasks", "info", 6)
    assert "`int` task raised `ValueError`" in found.evidence
    assert "hunter2" not in cluster.wait_for_metric("last_incident_description").text
    assert b"hunter2" not in next(cluster.directory.glob("*.vitals")).read_bytes()


def test_a_slow_plugin_is_an_overload_although_it_uses_no_cpu(make_cluster):
    cluster = make_cluster(stuck_threshold="4s").start(workers=1)
    client = cluster.client()
    client.run_on_scheduler(mischief.add_a_slow_plugin)
    futures = client.map(abs, range(3000))
    (load,) = wait_for(lambda: [incident for incident in cluster.incidents("overload") if incident.is_serious])
    assert (load.cause, load.subject) == ("unknown", "transition")
    assert not futures[-1].done()


HOLDS_THE_GIL = """
import dask, dask_vitals
from distributed import Client
from tests import mischief
from tests.harness.cluster import catch_up
with Client(n_workers=0, processes=False, dashboard_address=None) as client:
    dask_vitals.watch(client)
    mischief.sleep_with_the_gil(4)
    catch_up(dask.config.get("vitals.directory"))
"""


def test_in_a_shared_process_the_users_own_code_held_the_gil(make_cluster):
    cluster = make_cluster(stall_threshold="3s", spawn_exporter="false")
    cluster.run_script(HOLDS_THE_GIL)
    (stall,) = cluster.incidents("stall")
    assert (stall.cause, stall.severity) == ("user_code", "info")
    assert "your own code held the GIL" in stall.headline
