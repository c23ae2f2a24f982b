import urllib.request

from prometheus_client.parser import text_string_to_metric_families

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, timeout=10):
    with direct.open(url, timeout=timeout) as answer:
        return answer.read().decode()


class Scrape:
    def __init__(self, port, timeout=10):
        self.text = fetch(f"http://127.0.0.1:{port}/metrics", timeout)
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def all(self, name, **labels):
        return [s for s in self.samples if s.name == f"dask_vitals_{name}" and labels.items() <= s.labels.items()]

    def __call__(self, name, **labels):
        """The sum of the matching series; 0 if there are none."""
        return sum(sample.value for sample in self.all(name, **labels))
