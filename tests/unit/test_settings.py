import os

import dask.config
import pytest

from dask_vitals.common import settings
from dask_vitals.common.recording import folder
from tests.harness.recordings import closed_recording


def load(**values):
    with dask.config.set({"vitals": values}):
        return settings.load()


def test_settings_are_written_as_dask_writes_them():
    loaded, problems = load(
        spike_threshold="500 MB",
        cluster=2024,
        gc_relief="Yes",
        guard={"max-tasks": "1e6", "max_result_size": "AUTO"},
        **{"stall-threshold": "500ms"},
    )
    assert problems == []
    assert (loaded.spike_threshold, loaded.stall_threshold, loaded.cluster) == (500_000_000, 0.5, "2024")
    assert (loaded.gc_relief, loaded.guard_max_tasks, loaded.guard_max_result_size) == (True, 1_000_000, "auto")


@pytest.mark.parametrize(
    ("name", "value"),
    [("spike-threshold", v) for v in ("lots", "MiB", -5, 0, True, "1,5GB", [1])]
    + [("stall-threshold", v) for v in ("soon", "-1s", float("nan"), "3 parsecs")]
    + [("port", 70000), ("port", "http"), ("port", 80.5), ("spawn-exporter", "maybe"), ("directory", {"a": 1})],
)
def test_a_wrong_value_is_named_and_its_default_is_used(name, value):
    loaded, (problem,) = load(**{name: value})
    assert loaded == settings.Settings()
    assert f"vitals.{name} " in problem
    assert "Set it to" in problem


def test_a_misspelt_setting_gets_a_suggestion():
    assert load(spike_treshold="1GiB")[1] == [
        "vitals.spike-treshold is not a setting. Did you mean vitals.spike-threshold?"
    ]


@pytest.mark.parametrize("typed", [{"X-Scope-OrgID": 7}, {"x_scope_orgid": " 7"}, "X-Scope-OrgID: 7"])
def test_headers_reach_the_exporter_however_they_are_typed(typed):
    loaded, problems = load(push={"url": "http://mimir/api/v1/push", "headers": typed, "interval": "1m"})
    assert (loaded.push_headers, loaded.push_interval, problems) == ({"x-scope-orgid": "7"}, 60, [])
    assert load(**dask.config.collect_env(loaded.for_exporter())["vitals"]) == (loaded, [])


@pytest.mark.parametrize("typed", ["secret", {"a b": "secret"}, {"key": "secret\nHost: other"}, ["key: secret"]])
def test_wrong_headers_are_named_and_not_shown(typed):
    _, (problem,) = load(push={"headers": typed})
    assert "X-Scope-OrgID: climate" in problem
    assert "secret" not in problem


SLIPS = {
    "keep-age": [90, "90", "6M", "6m", "30s"],
    "digest": [1, "1M", "1m"],
    "linger": [90, "1M"],
    "repeat-window": [10, "10ms"],
    "stall-threshold": [3, "3ms", "3d"],
    "stuck-threshold": [2, "2M"],
    "exit-wait": [10, "10h"],
    "memory-limit": [4, 4e9, "4MB", "4B"],
    "spike-threshold": [128, "128kB"],
    "send-threshold": ["512", "512PiB"],
    "guard.max-result-size": [2, "2B"],
    "guard.max-graph-size": [500],
    "push.interval": [5],
}


@pytest.mark.parametrize(("name", "value"), [(name, value) for name, values in SLIPS.items() for value in values])
def test_a_number_without_a_unit_and_a_slip_are_refused(name, value):
    (problem,) = load(**{name: value})[1]
    assert f"vitals.{name} " in problem
    assert ", but " in problem


def test_every_setting_of_time_or_size_has_its_slips():
    assert {name for name, (_, fix) in settings.PARSERS.items() if fix.startswith(("a time", "a size"))} == set(SLIPS)


@pytest.mark.parametrize("wrong", [{"keep-age": 90}, {"keep-ages": "90d"}, {"keep-runs": "many"}])
def test_nothing_is_deleted_under_a_setting_that_was_not_understood(tmp_path, wrong):
    path, (loaded, _) = closed_recording(tmp_path), load(**wrong)
    os.utime(path, (0, 0))
    folder.expire(tmp_path, loaded.keep_runs, loaded.keep_age)
    assert path.exists()


def test_a_misspelt_token_leaves_no_exporter_open():
    assert load(host="0.0.0.0", tokenfile="/token")[0].host is None


@pytest.mark.parametrize("typed", ["0123", "1.10", "NO", "1_000", "0x1F"])
def test_names_stay_as_typed_in_yaml_and_in_the_environment(tmp_path, monkeypatch, typed):
    (tmp_path / "vitals.yaml").write_text(
        f"vitals:\n  cluster: {typed}\n  labels: {{team: {typed}}}\n  push:\n    headers: {{X-Scope-OrgID: {typed}}}"
    )
    monkeypatch.setattr(dask.config, "paths", [str(tmp_path)])
    from_file = load(**dask.config.collect([str(tmp_path)], {})["vitals"])[0]
    monkeypatch.setattr(dask.config, "paths", [])
    for name in ("CLUSTER", "LABELS__TEAM", "PUSH__HEADERS__X_SCOPE_ORGID"):
        monkeypatch.setenv(f"DASK_VITALS__{name}", typed)
    for loaded in (from_file, load(**dask.config.collect_env()["vitals"])[0]):
        assert (loaded.cluster, loaded.labels, loaded.push_headers) == (
            typed,
            {"team": typed},
            {"x-scope-orgid": typed},
        )
