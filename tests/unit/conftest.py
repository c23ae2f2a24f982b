import os
import subprocess

import pytest


@pytest.fixture(autouse=True)
def no_child_processes(monkeypatch):
    def refuse(*arguments, **_):
        pytest.fail(f"a unit test must start no process: {arguments}")

    monkeypatch.setattr(subprocess.Popen, "_execute_child", refuse)
    monkeypatch.setattr(os, "fork", refuse, raising=False)
