"""Memory limits, OOM kills and CPU throttling from cgroup v1 and v2."""

from __future__ import annotations

from pathlib import Path

from dask_vitals.model import CgroupRef
from dask_vitals.worker.cgroups import PROC_SELF, ROOT, counters, locate, read


def find(controller: str = "memory", proc: Path = PROC_SELF, root: Path = ROOT) -> CgroupRef | None:
    if (found := locate(controller, proc, root)) is None:
        return None
    directory, path = found
    return CgroupRef(str(directory), path, directory.stat().st_ino)


def memory_limit(cgroup: CgroupRef | None) -> int | None:
    """The tightest limit on this cgroup or above it: SLURM and Kubernetes set theirs on a parent."""
    if cgroup is None:
        return None
    directory = Path(cgroup.directory)
    limits = [
        int(text)
        for level in (directory, *directory.parents)
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
        if (text := read(level / name).strip()).isdigit()
    ]
    if inherited := counters(directory / "memory.stat").get("hierarchical_memory_limit"):
        limits.append(inherited)
    return min(limits, default=None)


def oom_counter(cgroup: CgroupRef | None, root: Path = ROOT) -> Path | None:
    """The file that counts that cgroup's OOM kills, if this process can see the very same cgroup."""
    if cgroup is None:
        return None
    relative = cgroup.path.lstrip("/")
    for directory in (Path(cgroup.directory), root / "memory" / relative, root / relative):
        for name in ("memory.events", "memory.oom_control"):
            try:
                if directory.stat().st_ino == cgroup.inode and (directory / name).is_file():
                    return directory / name
            except (OSError, ValueError):
                continue
    return None


def oom_kills(counter: Path | None) -> int | None:
    return None if counter is None else counters(counter).get("oom_kill")


def throttled_seconds(cgroup: CgroupRef | None) -> float:
    stats = counters(Path(cgroup.directory, "cpu.stat")) if cgroup else {}
    return stats.get("throttled_usec", 0) / 1e6 + stats.get("throttled_time", 0) / 1e9
