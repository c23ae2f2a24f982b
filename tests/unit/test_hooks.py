import threading

import pytest

from dask_vitals.common.host import files
from dask_vitals.common.recording import layout
from dask_vitals.common.recording.writer import Writer
from dask_vitals.model import LiveState, MiB, Status
from dask_vitals.reader.observe.survey import survey
from dask_vitals.scheduler.core import hooks, writer_thread
from dask_vitals.scheduler.core.episodes import Episodes
from tests.harness.recordings import rise, run_named
from tests.harness.waiting import wait_for


def test_a_hook_that_keeps_failing_rests_for_longer_each_time(monkeypatch):
    hook, clock, tidied = hooks.Hook("test", "anything"), [0.0], []
    monkeypatch.setattr(hooks, "monotonic", lambda: clock[0])
    hook.when_off(lambda: tidied.append(clock[0]))
    fail = hook.safe(lambda: 1 / 0)
    for clock[0] in range(1600):
        hook.retry(clock[0])
        fail()
    assert tidied == [2, 64, 306, 1268]


def test_rare_errors_never_switch_a_hook_off_and_removal_is_final(monkeypatch):
    hook = hooks.Hook("test", "anything")
    monkeypatch.setattr(hooks, "monotonic", iter(range(0, 10**6, 40)).__next__)
    for _ in range(20):
        hook.fail(ValueError())
    assert (hook.active, hook.errors) == (True, 20)
    hook.remove()
    hook.retry(10**9)
    assert not hook.active


def test_a_hung_disk_is_waited_for_once_and_again_only_after_it_has_recovered(tmp_path, monkeypatch):
    well, waits, write_at = threading.Event(), [], files.write_at
    monkeypatch.setattr(files, "write_at", lambda *arguments: well.wait() and write_at(*arguments))
    monkeypatch.setattr(writer_thread, "_QUICK_SECONDS", 60)  # Any write that returns is quick, on any machine.

    class Lock:
        def acquire(self, timeout=None):
            waits.extend([] if timeout is None else [timeout])
            return False

        def release(self):
            pass

    writing = writer_thread.WriterThread(tmp_path, run_named(), Episodes(), hooks.Hook("writer", ""))
    writing.start()
    monkeypatch.setattr(writer_thread, "threading", type("Threading", (), vars(threading) | {"Lock": Lock}))
    for number in range(100):
        writing.write_now(layout.LIVE_STATE, LiveState(1.0, number))
    assert waits == [pytest.approx(0.04)]
    well.set()
    wait_for(
        lambda: [r for r, _ in survey(tmp_path).runs if r.live_state and r.live_state.rss == 99 and writing._patience]
    )
    writing.close()
    assert len(waits) == 2
    writing.join(60)


def test_incidents_that_a_full_disk_refuses_are_kept_counted_and_written_later(tmp_path, monkeypatch):
    writer, episodes, write_at = Writer(tmp_path, run_named(), lambda _: None), Episodes(), files.write_at
    with monkeypatch.context() as full:
        full.setattr(files, "write_at", lambda fd, data, at: write_at(fd, data, at) if at < layout.OPEN.end else 0)
        for number in range(40):
            episodes.put(rise(number))
            episodes.flush(writer)
        writer.write(layout.STATUS, Status(1.0, values={"recording_errors_total": writer.errors}))
    findings = survey(tmp_path)
    assert [incident.client for incident in findings.incidents] == [f"client-{number}" for number in range(8, 40)]
    assert "8 of its incidents" in findings.problems[0]
    episodes.flush(writer, retry=True)
    assert len(survey(tmp_path).incidents) == 40
    assert writer.size() < MiB
