import re
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from dask_vitals.commands.stack.access import authorization

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


PASSWORD = "open: $esame"
LOGIN = {"Authorization": authorization(PASSWORD)}


def fetch(url, timeout=30, headers=LOGIN):
    with direct.open(urllib.request.Request(url, headers=headers), timeout=timeout) as answer:
        return answer.read().decode()


def status_of(url, **options):
    try:
        return direct.open(urllib.request.Request(url, **options), timeout=30).status
    except urllib.error.HTTPError as error:
        return error.code


class MissingMetric(AssertionError):
    pass


class Metrics:
    def __init__(self, samples):
        self.samples = samples

    def all(self, name, **labels):
        return [s for s in self.samples if s.name == f"dask_vitals_{name}" and labels.items() <= s.labels.items()]

    @property
    def about_events(self):
        """The series that come from runs, jobs and incidents, and not from the probe's status."""
        return [
            s for s in self.samples if re.match("dask_vitals_(run_up|exporter_errors|job|(last_)?incident)", s.name)
        ]

    def __call__(self, name, **labels):
        """The sum of the matching series. There must be one."""
        if not (found := self.all(name, **labels)):
            raise MissingMetric(f"there is no series {name} {labels}")
        return sum(sample.value for sample in found)


class Scrape(Metrics):
    def __init__(self, port, timeout=30, host="127.0.0.1", token=""):
        self.text = fetch(f"http://{host}:{port}/metrics", timeout, {"Authorization": f"Bearer {token}"})
        super().__init__([sample for family in text_string_to_metric_families(self.text) for sample in family.samples])
