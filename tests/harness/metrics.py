import urllib.request

from prometheus_client.parser import text_string_to_metric_families

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, timeout=30):
    with direct.open(url, timeout=timeout) as answer:
        return answer.read().decode()


class MissingMetric(AssertionError):
    pass


class Metrics:
    def __init__(self, samples):
        self.samples = samples

    def all(self, name, **labels):
        return [s for s in self.samples if s.name == f"dask_vitals_{name}" and labels.items() <= s.labels.items()]

    def __call__(self, name, **labels):
        """The sum of the matching series. There must be one."""
        if not (found := self.all(name, **labels)):
            raise MissingMetric(f"there is no series {name} {labels}")
        return sum(sample.value for sample in found)


class Scrape(Metrics):
    def __init__(self, port, timeout=30, host="127.0.0.1"):
        self.text = fetch(f"http://{host}:{port}/metrics", timeout)
        super().__init__([sample for family in text_string_to_metric_families(self.text) for sample in family.samples])
