import pytest

from dask_vitals.model import VitalsError
from dask_vitals.stack import targets
from dask_vitals.stack.environment import Environment
from dask_vitals.stack.targets import Target


@pytest.mark.parametrize(
    ("typed", "addresses"),
    [
        ("a, b:1;c\td\r\ne", ["a:9786", "b:1", "c:9786", "d:9786", "e:9786"]),
        ("\ufeff# nodes\r\n\"Node-1:99\", 'node_2' # spare\r\n- “n3”", ["n3:9786", "node-1:99", "node_2:9786"]),
        ("http://10.0.0.5:9000/metrics?x=1 tcp://10.0.0.6:8786", ["10.0.0.5:9000", "10.0.0.6:9786"]),
        ("::1 [fd00::2] [fd00::3]:99", ["[::1]:9786", "[fd00::2]:9786", "[fd00::3]:99"]),
    ],
)
def test_what_people_type(typed, addresses):
    found, problems = targets.parse(typed, "VITALS_TARGETS")
    assert ([target.address for target in sorted(found)], problems) == (addresses, [])


@pytest.mark.parametrize(
    "wrong", ["node:port", "node:99999", "node:0", "ftp://node", "10.0.0.300", "node:8787", ":9786", "9786", "a=b"]
)
def test_a_wrong_entry_is_named_and_the_others_are_kept(wrong):
    found, problems = targets.parse(f"https://good, {wrong}", "VITALS_TARGETS")
    assert [problem.startswith(f"Skipping {wrong!r} in VITALS_TARGETS") for problem in problems] == [True]
    assert found == {Target("good:9786", tls=True)}


def test_a_password_is_not_repeated():
    assert "hunter2" not in targets.parse("http://me:hunter2@node", "here")[1][0]


def test_files_in_any_usual_encoding(tmp_path):
    for number, encoding in enumerate(("utf-8", "utf-8-sig", "utf-16")):
        (tmp_path / f"{number}.txt").write_bytes(f"node{number}\r\n".encode(encoding))
    (tmp_path / "README.md").write_text("Not a list of hosts.")
    assert targets.parse_folder(tmp_path) == ({Target(f"node{number}:9786") for number in range(3)}, [])


def test_a_dotenv_file_from_windows(tmp_path, monkeypatch):
    (dotenv := tmp_path / ".env").write_bytes(
        '\ufeffGRAFANA_PORT = 3001\r\nPROMETHEUS_PORT=1\r\nGRAFANA_URL="secret"\r\n'.encode()
    )
    monkeypatch.setenv("PROMETHEUS_PORT", "ninety")
    environment = Environment.load(dotenv)
    assert environment.port("GRAFANA_PORT") == 3001
    with pytest.raises(VitalsError, match="PROMETHEUS_PORT is 'ninety'"):
        environment.port("PROMETHEUS_PORT")
    with pytest.raises(VitalsError, match="GRAFANA_URL is not a URL") as error:
        environment.url("GRAFANA_URL")
    assert "secret" not in str(error.value)
