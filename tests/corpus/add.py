"""Adds a real recording to the corpus: python -m tests.corpus.add NAME RECORDING

Then write its right verdicts into verdicts.yaml, or its findings into findings.yaml. Go by what the workload did
rather than by what was diagnosed.
"""

import gzip
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from dask_vitals.common.recording import layout
from dask_vitals.common.recording.writer import Writer
from dask_vitals.model import OpenEpisodes
from dask_vitals.reader.observe.survey import survey

CORPUS = Path(__file__).parent


def add(name, path, closed=False):
    """Without the timeline and what describes the machine. ``closed`` leaves out a kill by the tests' own cleanup."""
    ((recording, _),) = survey(Path(path), jobs=True).runs
    run = replace(recording.run, cluster=name, host="", boot_id="", pid_namespace="", cgroup=None)
    with tempfile.TemporaryDirectory() as scratch:
        writer = Writer(Path(scratch), run, print)
        ended = [episode for episode in recording.episodes if not episode.ongoing]
        for episode in ended:
            writer.write(layout.EPISODES, episode)
        writer.write(layout.OPEN, OpenEpisodes(tuple(e for e in recording.episodes if e.ongoing), len(ended)))
        for job in recording.jobs:
            writer.write(layout.JOBS, job)
        recording.status.values.pop("recording_bytes", None)
        last = {
            layout.COLLECTION: recording.collection,
            layout.LIVE_STATE: recording.live_state,
            layout.STATUS: replace(recording.status, closed=closed or recording.closed),
        }
        for track, record in last.items():
            if record is not None:
                writer.write(track, record)
        (CORPUS / f"{name}.vitals.gz").write_bytes(gzip.compress(writer.path.read_bytes(), mtime=0))


if __name__ == "__main__":
    add(*sys.argv[1:])
