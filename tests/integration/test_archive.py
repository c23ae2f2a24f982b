"""An archive on moto's S3, which holds each key to its policy."""

import json
import math
import random
import time
from functools import partial

import boto3
import fsspec
import pytest
import requests
from moto.server import ThreadedMotoServer

from dask_vitals.commands.cli import reading
from dask_vitals.common.recording import archive, folder, layout
from dask_vitals.model import DeathRecord, LiveState, MiB, TimelinePoint, VitalsError
from tests.harness.recordings import WrittenRun, closed_recording, explain

URL = "s3://site/ada/recordings"


@pytest.fixture(scope="module")
def s3():
    """It gives a client of the administrator's, and sets up s3fs as the writer or the reader."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"

    def client(service, key="none", secret="none"):
        login = {"aws_access_key_id": key, "aws_secret_access_key": secret}
        return boto3.client(service, endpoint_url=endpoint, region_name="us-east-1", **login)

    def user(name, actions, resource):
        iam, rule = client("iam"), {"Effect": "Allow", "Action": actions, "Resource": resource}
        iam.create_user(UserName=name)
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        iam.put_user_policy(UserName=name, PolicyName=name, PolicyDocument=policy)
        key = iam.create_access_key(UserName=name)["AccessKey"]
        return {"key": key["AccessKeyId"], "secret": key["SecretAccessKey"]}

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        keys = {"writer": user("writer", "s3:PutObject", "arn:aws:s3:::site/ada/*"), "admin": user("admin", "*", "*")}
        client("s3").create_bucket(Bucket="site")
        requests.post(f"{endpoint}/moto-api/reset-auth", data=b"0").raise_for_status()

        def become(name):
            patch.setitem(
                fsspec.config.conf, "s3", keys[name] | {"endpoint_url": endpoint, "skip_instance_cache": True}
            )
            return fsspec.filesystem("s3")

        yield become
        requests.post(f"{endpoint}/moto-api/reset-auth", data=b"inf")
    server.stop()


def test_the_right_to_write_to_one_prefix_is_enough_and_a_quiet_hour_is_small(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_QUIET_SECONDS", math.inf)  # Slow reading would show its progress among the problems.
    run, writer = WrittenRun(tmp_path, "etl"), s3("writer")
    for denied in (lambda: writer.pipe_file("site/grace/x", b""), lambda: writer.ls("site/ada")):
        with pytest.raises(PermissionError):
            denied()
    any_size = partial(random.Random(0).randrange, 2**32)
    for second in range(3600):
        run.writer.write(
            layout.TIMELINE, TimelinePoint(time.time() + second, any_size(), "idle", 0, second / 7e6, any_size())
        )
    archive.store(run.writer.path, URL, over=False)
    s3("admin")
    assert "while it ran" in explain(URL).stderr

    s3("writer")
    run.writer.write(layout.LIVE_STATE, LiveState(now := time.time(), 100 * MiB))
    run.writer.close()
    folder.write_death_record(folder.death_record_path(run.writer.path), DeathRecord(now + 1, last_heard=now + 1))
    archive.store(run.writer.path, URL, over=True)
    archive.store(closed_recording(tmp_path), URL, over=True)
    assert 2 * s3("admin").du("site") < 1_000_000
    found = explain(URL, "--json")
    assert [incident["kind"] for incident in json.loads(found.stdout)["incidents"]] == [*["memory_spike"] * 5, "death"]
    assert found.stderr == ""

    s3("admin").get("site/ada/recordings/", f"{tmp_path}/downloaded/", recursive=True)
    assert explain(tmp_path / "downloaded", "--json").stdout == found.stdout


def test_a_mistyped_bucket_is_named_and_not_created(s3, tmp_path):
    admin = s3("admin")
    with pytest.raises(VitalsError, match="Cannot write to the archive s3://stie/ada"):
        archive.store(closed_recording(tmp_path), "s3://stie/ada", over=True)
    assert admin.ls("") == ["site"]
