import os
import time

import pytest

from dask_vitals.commands.stack.targets import parse_folder
from dask_vitals.common.host import owner
from tests.unit.test_settings import load

IN_A_POD = {"KUBERNETES_SERVICE_HOST": "api", "USER": "jovyan"}


@pytest.mark.parametrize(
    ("environ", "name", "labels"),
    [
        ({}, "host-8786", {}),
        ({"USER": "ada"}, "ada-host-8786", {"user": "ada"}),
        ({"USER": "x", "SLURM_JOB_USER": "ada", "SLURM_JOB_ID": "7"}, "ada-job-7", {"user": "ada", "slurm_job": "7"}),
        (IN_A_POD, "team-host-8786", {"namespace": "team"}),
        (
            IN_A_POD | {"DASK_GATEWAY_CLUSTER_NAME": "hub.abc"},
            "hub-abc",
            {"namespace": "hub", "gateway_cluster": "abc"},
        ),
    ],
)
def test_what_each_platform_says(tmp_path, environ, name, labels):
    (tmp_path / "namespace").write_text("team\n")
    assert owner.find(environ, tmp_path / "namespace") == labels
    assert owner.default_name(labels, "host-8786") == name


def test_a_wrong_label_is_named_and_spoils_no_other():
    loaded, problems = load(labels={"cost-centre": 12, "severity": "x", "a b": "x", "team": ["a", "b"]})
    assert loaded.labels == {"cost_centre": "12"}
    assert [str(problem).split()[0] for problem in problems] == [
        f"vitals.labels.{n}" for n in ("severity", "a", "team")
    ]


def test_only_the_targets_that_exporters_wrote_expire(tmp_path):
    for name in ("old-9786.live", "new-9786.live", "old.txt"):
        (tmp_path / name).write_text(name)
        os.utime(tmp_path / name, (0, time.time() - 3600 * name.startswith("old")))
    assert {target.address for target in parse_folder(tmp_path)[0]} == {"new-9786.live:9786", "old.txt:9786"}
