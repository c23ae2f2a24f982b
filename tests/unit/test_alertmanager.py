import pytest
import yaml

from dask_vitals.commands.stack.alertmanager import configure
from dask_vitals.commands.stack.environment import Environment
from dask_vitals.model import VitalsError
from tests.harness.cluster import ROOT

SLACK = "https://hooks.slack.com/services/T0/B0/secret"
ROUTE = {"matchers": ["team=océan"], "receiver": "own"}


def configured(folder, host_name="", **settings):
    environment = Environment({"VITALS_INBOX_URL": "http://inbox"} | settings)
    configure(environment, ROOT / "alerts", folder, folder, folder, host_name)
    return yaml.safe_load((folder / "alertmanager.yml").read_text())


@pytest.mark.parametrize(
    ("webhook", "variables", "proxy"),
    [
        (SLACK, {"HTTPS_PROXY": "http://proxy:3128"}, "http://proxy:3128"),
        (SLACK, {"https_proxy": " 'me:p&s|s@proxy:3128'\r", "NO_PROXY": "ack.com, .org"}, "http://me:p&s|s@proxy:3128"),
        (SLACK, {"ALL_PROXY": "socks5://proxy:1080"}, "socks5://proxy:1080"),
        (SLACK, {"HTTPS_PROXY": "http://localhost:3128", "host_name": "host"}, "http://host:3128"),
        (SLACK, {"HTTP_PROXY": "http://proxy:3128"}, None),
        (SLACK, {"HTTPS_PROXY": "http://proxy:3128", "no_proxy": "a,.Slack.com"}, None),
        (SLACK, {"HTTPS_PROXY": "http://proxy:3128", "no_proxy": "*.slack.com:443"}, None),
        (SLACK, {"HTTPS_PROXY": "http://proxy:3128", "NO_PROXY": "*"}, None),
        ("http://127.0.0.1:9/x", {"HTTP_PROXY": "http://proxy:3128"}, None),
        ("", {"HTTP_PROXY": "http://proxy:3128"}, None),
    ],
)
def test_the_usual_proxy_variables(tmp_path, webhook, variables, proxy):
    (slack,) = configured(tmp_path, SLACK_WEBHOOK_URL=webhook, **variables)["receivers"][0]["slack_configs"]
    assert slack["http_config"].get("proxy_url") == proxy
    assert (tmp_path / slack["api_url_file"]).read_text() == (webhook or "http://inbox")


@pytest.mark.parametrize("entry", ["team=a b URL", " 'team = a b: <URL>'\r\n", "team=a b=URL/;"])
def test_a_team_as_people_type_it(tmp_path, entry):
    config = configured(tmp_path, SLACK_ROUTES=entry.replace("URL", SLACK))
    assert config["route"]["routes"][0]["matchers"] == ['team="a b"']
    assert (tmp_path / "route-1.url").read_text() == SLACK


@pytest.mark.parametrize("routes", ["https://hooks.example.org/secret", "team https://a/secret", "team=a secret"])
def test_a_wrong_route_is_named_without_its_webhook(tmp_path, routes):
    with pytest.raises(VitalsError, match="Entry 1 of SLACK_ROUTES") as raised:
        configured(tmp_path, SLACK_ROUTES=routes)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("heading", ["", "---\r\n# Ours\r\nroutes:\r\n"])
def test_own_routes_as_editors_save_them(tmp_path, encoding, heading):
    (tmp_path / "routes.yml").write_text(f"{heading}  - matchers: [team=océan]\r\n    receiver: own", encoding)
    routes = configured(tmp_path)["route"]["routes"]
    assert (routes[0], routes[-1]) == (ROUTE, {"receiver": "slack"})


@pytest.mark.parametrize(("text", "words"), [("receiver: secret", "is not a list"), ("- a\n\t- 'secret", "at line 2")])
def test_wrong_own_routes_are_named_without_their_text(tmp_path, text, words):
    (tmp_path / "routes.yaml").write_text(text)
    with pytest.raises(VitalsError, match=rf"routes\.yaml.*{words}") as raised:
        configured(tmp_path)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("name", ["routes.YML", "Routes.yaml", "route.yml", "routes.yml.txt"])
def test_own_routes_as_people_name_them(tmp_path, name):
    (tmp_path / name).write_text("- matchers: [team=océan]\n  receiver: own", "utf-8")
    assert configured(tmp_path)["route"]["routes"][0] == ROUTE


def test_two_files_of_routes_are_named(tmp_path):
    for name in ("routes.yml", "routes.yaml"):
        (tmp_path / name).write_text("[]")
    with pytest.raises(VitalsError, match=r"both routes\.yaml and routes\.yml"):
        configured(tmp_path)


def test_numbers_and_words_in_own_receivers_stay_as_typed(tmp_path):
    (tmp_path / "receivers.yml").write_text("- {name: 0123, a: NO, b: 1.10, c: '007', send_resolved: yes}")
    configured(tmp_path)
    written = (tmp_path / "alertmanager.yml").read_text()
    assert "- name: 0123\n  a: NO\n  b: 1.10\n  c: '007'\n  send_resolved: yes\n" in written


@pytest.mark.parametrize(
    "route",
    ["matchers: ['cluster=\"etl\"']", "match: {cluster: etl}", "routes: [{matchers: ['{team=a, Cluster=~b}']}]"],
)
def test_a_route_that_can_never_match_is_refused(tmp_path, route):
    with pytest.raises(VitalsError, match=r"Entry 1 of SLACK_ROUTES can never match.*Use dask_cluster"):
        configured(tmp_path, SLACK_ROUTES=f"cluster=etl {SLACK}")
    (tmp_path / "routes.yml").write_text(f"- {route}")
    with pytest.raises(VitalsError, match=r"routes\.yml can never match.*Use dask_cluster"):
        configured(tmp_path)


@pytest.mark.parametrize(("typed", "has_link"), [("True", True), ("yes", True), ("1", True), ("No", False)])
def test_alertmanager_pages_as_people_type_it(tmp_path, typed, has_link):
    configured(tmp_path, ALERTMANAGER_PAGES=typed)
    assert ("silence_item" not in (tmp_path / "links.tmpl").read_text()) == has_link
    with pytest.raises(VitalsError, match="ALERTMANAGER_PAGES is 'perhaps'"):
        configured(tmp_path, ALERTMANAGER_PAGES="perhaps")


def test_the_password_goes_to_the_inbox_and_to_no_webhook(tmp_path):
    for webhook, has_password in (("", True), (SLACK, False), ("http://inbox.example.org/hook", False)):
        (slack,) = configured(tmp_path, SLACK_WEBHOOK_URL=webhook)["receivers"][-1]["slack_configs"]
        assert ("basic_auth" in slack["http_config"]) == has_password
