"""An episode whose diagnosis raised. It is still an incident, and the other episodes are not affected."""

from __future__ import annotations

import os
import traceback

from dask_vitals.common.text import clock, code
from dask_vitals.model import Episode
from dask_vitals.reader.diagnosis.diagnoser import Verdict


def verdict(kind: str, episode: Episode, error: Exception) -> Verdict:
    frames = traceback.extract_tb(error.__traceback__)
    return Verdict(
        f"dask-vitals could not diagnose an incident of the kind {code(kind)}",
        f"It began at {clock(episode.started)}, and its diagnosis raised {code(type(error).__name__)}. That is a fault "
        "in dask-vitals, so the cause and the harm are unknown. The cluster is still watched.",
        "Check the cluster's dashboards. Upgrade dask-vitals, or report the stack that `dask-vitals explain` prints.",
        facts={
            "stack": tuple(f"{os.path.basename(frame.filename)}:{frame.lineno} in {frame.name}" for frame in frames)
        },
    )
