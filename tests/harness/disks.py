"""A real file system that hangs on demand."""

import contextlib
import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.waiting import wait_for


class HangingDisk:
    """``backing`` shows the same files as ``folder``, and never hangs."""

    def __init__(self, home):
        if not (os.access("/dev/fuse", os.W_OK) and ctypes.util.find_library("fuse")):
            pytest.skip("FUSE is not available")
        self.backing, self.folder, self._control = home / "backing", home / "mount", home / "hang"
        for path in (self.backing, self.folder):
            path.mkdir(mode=0o700, parents=True)
        program = Path(__file__).with_name("stalling_fs.py")
        self._server = subprocess.Popen([sys.executable, program, self.backing, self.folder, self._control])
        wait_for(self.folder.is_mount)

    @contextlib.contextmanager
    def hung(self):
        self._control.touch()
        try:
            yield
        finally:
            self._control.unlink()

    def close(self):
        self._server.terminate()
        self._server.wait(60)
