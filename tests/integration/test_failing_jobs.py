"""Workers that cannot do their work, run live."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.inside import faults, run_case
from tests.harness.troubles import chosen

core = pytest.mark.core
NAMES = [
    pytest.param("workers-lack-a-module", marks=core),
    pytest.param("workers-cannot-reach-each-other", marks=core),
    "misspelt-column",
]


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    with ThreadPoolExecutor(3) as pool:
        yield {
            name: pool.submit(run_case, name, tmp_path_factory.mktemp("case"), await_verdict=True)
            for name in chosen(request)
        }


@pytest.mark.parametrize("name", NAMES)
def test_it_names_what_is_wrong_and_sends_nothing_else(name, outcomes):
    outcome = outcomes[name].result()
    assert faults(name, outcome) == [], str(outcome)
