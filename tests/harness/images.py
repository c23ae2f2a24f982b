"""Stand-in images, made of this machine's own programs, so that no registry is needed."""

import hashlib
import io
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import docker
import pytest

from tests.harness.waiting import need

NOBODY = 65534
_UNWANTED = {"site-packages", "dist-packages", "test", "idlelib", "tkinter", "lib2to3"}


def engine():
    try:
        client = docker.from_env(timeout=300)
        client.ping()
    except (docker.errors.DockerException, OSError) as error:
        pytest.skip(f"no Docker engine answers: {error}")
    if sys.platform != "linux":
        pytest.skip("the stand-in images are made of Linux programs")
    return client


class RootFs:
    def __init__(self):
        self.files, self.made = {}, []
        self.add_program(need("busybox"), "/bin/busybox")
        for applet in set(subprocess.check_output([need("busybox"), "--list"], text=True).split()) - {"busybox"}:
            self.make(f"/bin/{applet}", link="busybox")
        self.make("/tmp", mode=0o1777)
        self.make("/etc/passwd", f"root:x:0:0::/:/bin/sh\nnobody:x:{NOBODY}:{NOBODY}::/:/bin/false\n", 0o644)

    def make(self, name, text=None, mode=0o755, owner=0, link=None):
        self.made.append((name, text, mode, owner, link))

    def add_program(self, source, name=None):
        self.files[str(name or source)] = source
        listing = subprocess.run(["ldd", source], capture_output=True, text=True).stdout
        self.files.update({library: library for library in re.findall(r"(/\S+) \(0x", listing)})

    def add_python(self):
        self.add_program(python := os.path.realpath(sys.executable))
        for folder, subfolders, names in os.walk(sysconfig.get_path("stdlib")):
            subfolders[:] = [name for name in subfolders if name not in _UNWANTED and not name.startswith("config-")]
            for path in (Path(folder, name) for name in names if ".opt-" not in name):
                if path.suffix == ".so":
                    self.add_program(path)
                elif path.exists():
                    self.files[str(path)] = path
        for library in (
            "libstdc++.so.6",
            "libgcc_s.so.1",
            "libdl.so.2",
            "librt.so.1",
            "libpthread.so.0",
            "libutil.so.1",
        ):
            for path in (*Path("/usr/lib").glob(f"*-linux-gnu/{library}"), *Path("/usr/lib64").glob(library)):
                self.add_program(path)
        return python

    def load(self, client, name, changes):
        """Import it, unless an image with the same contents is there already. Returns its name."""
        sizes = sorted((target, os.stat(source).st_size) for target, source in self.files.items())
        tag = hashlib.sha256(repr((sizes, sorted(map(repr, self.made)), changes)).encode()).hexdigest()[:12]
        if not client.images.list(f"dask-vitals-test/{name}:{tag}"):
            with tempfile.NamedTemporaryFile() as archive:
                with tarfile.open(archive.name, "w", dereference=True) as tar:
                    self._write(tar)
                client.api.import_image_from_file(archive.name, f"dask-vitals-test/{name}", tag, changes)
        return f"dask-vitals-test/{name}:{tag}"

    def _write(self, tar):
        for name, text, mode, owner, link in self.made:
            entry, data = tarfile.TarInfo(name.lstrip("/")), (text or "").encode()
            entry.type = tarfile.SYMTYPE if link else tarfile.DIRTYPE if text is None else tarfile.REGTYPE
            entry.mode, entry.uid, entry.gid, entry.linkname, entry.size = mode, owner, owner, link or "", len(data)
            tar.addfile(entry, io.BytesIO(data))
        for target, source in self.files.items():
            tar.add(source, os.path.normpath(target))


def server_image(client, name, program):
    """Real Prometheus or Alertmanager, at the official image's paths and under its user."""
    root = RootFs()
    root.add_program(program, f"/bin/{name}")
    root.make(f"/{name}", owner=NOBODY)
    root.make(f"/etc/{name}", owner=NOBODY)
    # Debian's build reads its default templates from disk.
    root.files.update({str(path): path for path in Path("/usr/share/prometheus/alertmanager").glob("*.tmpl")})
    return root.load(client, name, ["USER nobody", f"WORKDIR /{name}", f'ENTRYPOINT ["/bin/{name}"]', "ENV PATH=/bin"])


def python_image(client, wheels=None):
    """Python, and with ``wheels`` a pip that installs from them alone."""
    root = RootFs()
    python = root.add_python()
    changes = ["ENV PATH=/venv/bin:/bin"]
    root.make("/venv/bin/python", link=python)
    root.make("/venv/pyvenv.cfg", f"home = {os.path.dirname(python)}\n", 0o644)
    if wheels:
        root.files.update({f"/wheels/{wheel.name}": wheel for wheel in wheels.glob("*.whl")})
        pip = next(wheels.glob("pip-*.whl")).name
        changes += [f"ENV PYTHONPATH=/wheels/{pip}", "ENV PIP_NO_INDEX=1", "ENV PIP_FIND_LINKS=/wheels"]
    return root.load(client, "python", changes)
