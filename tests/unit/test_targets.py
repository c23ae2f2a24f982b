import os

import pytest

from dask_vitals.commands.stack import targets
from dask_vitals.commands.stack.environment import Environment
from dask_vitals.commands.stack.targets import Target
from dask_vitals.model import VitalsError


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


TWO = {Target("node1:9786"), Target("node2:9800")}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yml", "targets:\n  - node1\n  - node2:9800\n"),
        ("a.YAML", "- targets: [node1, 'node2:9800']\n  labels:\n    job: dask\n"),
        ("a.txt", "hosts:\n- host: node1\n- host: node2\n  port: 9800\n"),
        ("a.json", '[{"targets": ["node1", "node2:9800"], "labels": {"team": "a"}}]'),
        ("a.csv", "host,port,team\r\nnode1,,ocean\r\nnode2,9800,climate\r\n"),
        ("a.csv", 'Our nodes\n\n"Name";"Host name";"Port"\n"A";"node1";""\n"B";"node2";"9800"\n;;\n'),
        ("a.txt", "hostname\nnode1\nnode2:9800\n"),
        ("a.tsv", "Host\tPort\nnode1\t9786\nnode2\t9800\n"),
    ],
)
def test_keys_and_headings_are_no_hosts(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert targets.parse_folder(tmp_path) == (TWO, [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("token", "open-sesame"),
        ("push_Secret.txt", "open-sesame"),
        ("a.txt", "9f86d081884c7d659a2feaa0c55ad015"),
        ("a.txt", "n4bQgYhMfWWaL+sesame/fCr5Pw=="),
        ("a.yml", "webhook: sesame\nchannel: ops"),
        ("a.csv", "team,owner\nsesame,ada"),
    ],
)
def test_what_is_no_list_is_named_and_not_quoted(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    found, (problem,) = targets.parse_folder(tmp_path)
    assert (found, name in problem, "sesame" in problem or text in problem) == (set(), True, False)


def test_certificates_and_scheduler_files_are_passed_over(tmp_path):
    (tmp_path / "CA.PEM").write_text("abc")
    (tmp_path / "client").write_text("-----BEGIN PRIVATE KEY-----\nabc")
    (tmp_path / "scheduler.json").write_text('{"type": "Scheduler", "address": "tcp://node:8786"}')
    assert targets.parse_folder(tmp_path) == (set(), [])


def test_only_an_exporters_own_announcement_expires(tmp_path):
    for name in ("hosts.live", "node2-9786.live"):
        (tmp_path / name).write_text(name[:5])
        os.utime(tmp_path / name, (0, 0))
    assert targets.parse_folder(tmp_path)[0] == {Target("hosts:9786")}
    assert [path.name for path in tmp_path.iterdir()] == ["hosts.live"]


@pytest.mark.parametrize(("limit", "typed"), [("TIME", "6m"), ("TIME", "90"), ("SIZE", "2"), ("SIZE", "2MB")])
def test_a_slip_in_prometheus_retention_is_refused(limit, typed):
    assert Environment({"PROMETHEUS_RETENTION_SIZE": "0.5TB"}).retention() == ("15d", "0.5TB")
    with pytest.raises(VitalsError, match=f"PROMETHEUS_RETENTION_{limit} is '{typed}'"):
        Environment({f"PROMETHEUS_RETENTION_{limit}": typed}).retention()
