import dask.config
import pytest

from dask_vitals import settings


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
