import os
import time

from tests import mischief
from tests.harness.cluster import MiB


def test_real_leaks_name_their_holders(make_cluster):
    def publish(client, step):
        client.publish_dataset(os.urandom(MiB // 2), name=f"part-{step}")

    def log(client, step):
        client.log_event(f"topic-{step % 7}", os.urandom(MiB // 2))

    def fail(client, step):
        return client.submit(mischief.fail_with, MiB // 2, pure=False)

    def invent_names(client, step):
        names = [f"{name}{mischief.names(step + 1)[-1]}" for name in mischief.names(120)]
        client.cancel(client.map(mischief.nothing, names, key=names))

    leakers = {"published_data": publish, "logs": log, "task_errors": fail, "task_history": invent_names}
    clusters = {cause: make_cluster(spike_threshold="16MiB", spawn_exporter="false") for cause in leakers}
    clients = {
        cause: cluster.start(workers=int(cause == "task_errors")).client() for cause, cluster in clusters.items()
    }
    found, kept = {}, []
    for step in range(400):
        for cause in leakers.keys() - found.keys():
            kept.append(leakers[cause](clients[cause], step))
            if step % 10 == 0 and (incidents := clusters[cause].incidents("memory_leak")):
                found[cause] = incidents[0].cause
        if len(found) == len(leakers):
            break
        time.sleep(0.4)  # The pace of the leak.
    assert found == {cause: cause for cause in leakers}
