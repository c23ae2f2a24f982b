"""LSDB builds no layers of Dask's, so its lines come by a hook of its own."""

import inspect

import numpy as np
import pandas as pd
import pytest

import dask_vitals
from tests.harness.waiting import wait_for


@pytest.mark.costly
def test_a_catalogs_operations_have_their_lines(make_cluster, tmp_path):
    import lsdb

    random = np.random.default_rng(0)
    sky = pd.DataFrame({"ra": random.uniform(0, 4, 20_000), "dec": random.uniform(0, 2, 20_000)})
    lsdb.from_dataframe(sky, catalog_name="stars").write_catalog(tmp_path / "stars")
    dask_vitals.watch(client := make_cluster(spawn_exporter="false").start(workers=1).client(set_as_default=True))
    stars, line = lsdb.open_catalog(tmp_path / "stars"), inspect.currentframe().f_lineno
    matched = stars.crossmatch(stars, radius_arcsec=5, suffixes=("_a", "_b"), suffix_method="all_columns")
    matched.compute(progress_bar=False)
    job = wait_for(lambda: dask_vitals.report(client).jobs)[-1]
    built = {(operation["call"], operation["built_at"]) for operation in job["operations"]}
    assert {("open_catalog", f"test_lsdb.py:{line}"), ("crossmatch", f"test_lsdb.py:{line + 1}")} <= built
