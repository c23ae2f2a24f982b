"""What differs by platform. `make systems` runs these, with the other unit tests, as on macOS and Windows."""

import os
import socket
import sys

import pytest

from dask_vitals.common.host import process
from dask_vitals.reader.observe.survey import survey
from tests.harness.recordings import closed_recording


def test_the_simulation_is_on_if_it_was_asked_for():
    platform = {"macos": "darwin", "windows": "win32"}.get(os.environ.get("VITALS_TEST_SYSTEM"), sys.platform)
    assert process.sys.platform == platform


@pytest.mark.skipif(not hasattr(os, "SEEK_DATA"), reason="this system has no holes")
def test_no_record_is_lost_where_seeking_data_skips_the_present_region(tmp_path, monkeypatch):
    lseek = os.lseek
    monkeypatch.setattr(
        os, "lseek", lambda fd, at, how: lseek(fd, lseek(fd, at, os.SEEK_HOLE) if how == os.SEEK_DATA else at, how)
    )
    assert len(survey(closed_recording(tmp_path, rises=56)).incidents) == 56


@pytest.mark.parametrize(("booted", "is_the_same"), [(1000, True), (1002, True), (5000, False)])
def test_without_a_boot_id_a_new_host_name_is_no_new_machine(monkeypatch, booted, is_the_same):
    def boot_id(host, boot_time):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        monkeypatch.setattr(process, "boot_time", lambda: boot_time)
        return uncached()

    uncached = process.boot_id.__wrapped__
    monkeypatch.setattr(process, "_BOOT_ID", process._BOOT_ID.with_name("absent"))
    at_home, at_work = boot_id("home.local", 1000), boot_id("dhcp-7.example.org", booted)
    monkeypatch.setattr(process, "boot_id", lambda: at_work)
    assert process.is_this_boot(at_home) is is_the_same
