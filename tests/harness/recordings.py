"""Recordings that tests write themselves, and the samples of real ones."""

import gzip
import time
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from dask_vitals.commands.cli import main
from dask_vitals.common.host import process
from dask_vitals.common.recording import layout
from dask_vitals.common.recording.writer import Writer
from dask_vitals.model import Contribution, LiveState, MemorySpike, MiB, OpenEpisodes, Run, Status
from tests.harness.metrics import Metrics

SAMPLES = Path(__file__).parents[1] / "samples"


def run_named(name="test", **facts):
    run = Run(name, name, "tcp://here", time.time(), 2**32, 128 * MiB, 3.0, boot_id=process.boot_id())
    return replace(run, **facts)


def writer_in(directory, name="test", **facts):
    return Writer(directory, run_named(name, **facts), pytest.fail)


def rise(number):
    culprit = Contribution("scatter", number, f"client-{number}", 200 * MiB, 200 * MiB, 200 * MiB)
    return MemorySpike(number, float(number), 1.0, False, 100 * MiB, 300 * MiB, 200 * MiB, contributions=(culprit,))


def closed_recording(directory, name="test", rises=5):
    writer = writer_in(directory, name)
    for number in range(rises):
        writer.write(layout.EPISODES, rise(number))
    writer.write(layout.OPEN, OpenEpisodes(ended=rises))
    writer.write(
        layout.STATUS, Status(time.time(), closed=True, values={"recording_bytes": writer.path.stat().st_size})
    )
    writer.close()
    return writer.path


def unpack(sample, directory):
    (path := directory / sample.stem).write_bytes(gzip.decompress(sample.read_bytes()))
    return path


def explain(*arguments):
    """In this process."""
    return CliRunner().invoke(main, ["explain", *map(str, arguments)], catch_exceptions=False)


def metrics_of(collector):
    collector.refresh()
    return Metrics([sample for family in collector.collect() for sample in family.samples])


class WrittenRun:
    """A live run with no scheduler behind it, for when a test needs many. As if on another machine, it never stalls."""

    def __init__(self, directory, name, **facts):
        self.writer = writer_in(directory, name, **{"boot_id": "elsewhere", "send_threshold": MiB} | facts)
        self._ended = 0
        self.speak()

    def speak(self, now=None):
        self.writer.write(layout.LIVE_STATE, LiveState(now or time.time(), 100 * MiB))
        self.writer.write(layout.STATUS, Status(now or time.time()))

    def spike(self, client, started=None):
        self._ended += 1
        started = started or time.time()
        culprit = Contribution("scatter", started, client, 200 * MiB, 200 * MiB, 200 * MiB)
        self.writer.write(layout.EPISODES, replace(rise(self._ended), started=started, contributions=(culprit,)))
        self.writer.write(layout.OPEN, OpenEpisodes(ended=self._ended))
        self.speak(started + 1)
