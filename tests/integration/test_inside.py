"""The cases of inside_workers.py, and their advice. `make inside` runs them all, and the corpus replays them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.inside import faults, is_cured, run_case
from tests.harness.troubles import chosen

NAMES = ["huge-temporary", "fits-only-alone"]


def outcome_and_cure(name, home):
    outcome = run_case(name, home)
    return outcome, is_cured(name, home, outcome)


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    with ThreadPoolExecutor(2) as pool:
        yield {name: pool.submit(outcome_and_cure, name, tmp_path_factory.mktemp("case")) for name in chosen(request)}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.costly
def test_it_gives_its_line_and_the_first_change_cures_it(name, outcomes):
    outcome, cured = outcomes[name].result()
    assert faults(name, outcome) == [], str(outcome)
    assert cured
