"""Code that a client sends is imported on a thread, while the scheduler answers others."""

import io
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from dask_vitals.client import bootstrap, link

SLOW = "import gate\ngate.reached.set()\ngate.opened.wait()\n__version__ = '9.0'\n"


@pytest.mark.parametrize(("remote", "found"), [("", ("9.0", True)), ("raise ImportError", None)])
def test_code_that_is_half_imported_is_not_there_yet_and_a_second_client_shares_its_outcome(monkeypatch, remote, found):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("sent/__init__.py", SLOW)
        archive.writestr("sent/scheduler/__init__.py", "")
        archive.writestr("sent/scheduler/remote.py", remote)
    gate = SimpleNamespace(reached=threading.Event(), opened=threading.Event())
    monkeypatch.setitem(sys.modules, "gate", gate)
    monkeypatch.setattr(bootstrap, "_PACKAGE", "sent")
    question = link._FIND_PACKAGE.replace("dask_vitals", "sent")
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(bootstrap._load, content.getvalue())
        gate.reached.wait()
        second, meanwhile = pool.submit(bootstrap._load, content.getvalue()), eval(question, {})
        gate.opened.set()
    afterwards = eval(question, {})
    if package := sys.modules.get("sent"):
        package._unload()
    assert not meanwhile and afterwards == found
    assert first.result() == second.result() and (first.result() is None) == bool(found)
