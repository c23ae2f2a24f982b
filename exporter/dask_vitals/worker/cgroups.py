"""Finds a process's cgroup, under v1 and v2, and reads its counters."""

from __future__ import annotations

from pathlib import Path

PROC_SELF, ROOT = Path("/proc/self"), Path("/sys/fs/cgroup")


def read(path: Path) -> str:
    try:
        return path.read_text()
    except (OSError, ValueError):
        return ""


def counters(path: Path) -> dict[str, int]:
    pairs = (line.split() for line in read(path).splitlines())
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdigit()}


def locate(controller: str, proc: Path = PROC_SELF, root: Path = ROOT) -> tuple[Path, str] | None:
    """Its folder, and its path as the kernel gives it."""
    paths = {}
    for line in read(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    if controller in paths:
        mount, path = root / controller, paths[controller]
    elif "" in paths:
        mount, path = root, paths[""]
    else:
        return None
    # A container may see its own cgroup mounted as the root, under a path that names it in full.
    return next(((folder, path) for folder in (mount / path.lstrip("/"), mount) if folder.is_dir()), None)
