"""Recordings in any storage that fsspec knows."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import posixpath
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from dask_vitals.common.host import files
from dask_vitals.common.masking import without_login
from dask_vitals.common.recording import folder, layout
from dask_vitals.common.text import printable
from dask_vitals.model import KiB, VitalsError

PACKED = f"{layout.SUFFIX}.gz"
_RUNNING = b"The scheduler was running when this recording was copied.\n"
_COPY = re.compile(r"(.*?)(\.\d{13})?(\.running)?\.vitals(\.gz)?")  # The run, the time of the copy, and two marks.
_BLOCK_BYTES = 64 * KiB
_EMPTY_BLOCK = bytes(_BLOCK_BYTES)


def is_url(place: str) -> bool:
    return "://" in place


@contextlib.contextmanager
def _storage(url: str, doing: str) -> Iterator[tuple[Any, str]]:
    import fsspec

    try:
        yield fsspec.core.url_to_fs(url)
    except Exception as error:  # Each kind of storage has exceptions of its own.
        reason = printable(without_login(f"{type(error).__name__}: {error}"), 200).rstrip(".")
        raise VitalsError(
            f"Cannot {doing} {printable(without_login(url), 200)} ({reason}). Check the URL and its credentials, and "
            "that the package for that storage, such as s3fs, is installed."
        ) from None


def _copy(source: IO[bytes], target: IO[bytes]) -> None:
    """Most of a recording is a hole, which stays one where the target allows. Anything past its end is left out."""
    skipped = 0
    for _ in range(layout.JOBS.end // _BLOCK_BYTES + 1):
        if not (block := source.read(_BLOCK_BYTES)):
            break
        if block == _EMPTY_BLOCK and target.seekable():
            skipped += len(block)
            continue
        if skipped:
            target.seek(skipped, os.SEEK_CUR)
        target.write(block)
        skipped = 0
    if skipped:
        target.seek(skipped - 1, os.SEEK_CUR)
        target.write(b"\0")


def store(recording: Path, url: str, over: bool) -> None:
    """A copy of a run that goes on is marked as one, or it would read as a death."""
    from fsspec.implementations.local import LocalFileSystem

    with _storage(url, "write to the archive") as (storage, root):
        if isinstance(storage, LocalFileSystem):
            _store_in_folder(recording, Path(root), over)
        else:
            _upload(recording, storage, root, over)


def _store_in_folder(recording: Path, root: Path, over: bool) -> None:
    """Not packed, so that the folder can be read like any other."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    marker = folder.running_path(root / recording.name)
    if not over:
        files.write_private(marker, _RUNNING)
    for path in filter(Path.exists, (folder.death_record_path(recording), recording)):
        (part := root / f"{path.name}.part").unlink(missing_ok=True)
        with (
            path.open("rb") as source,
            open(files.open_file(part, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as target,
        ):
            _copy(source, target)
        part.replace(root / path.name)
    if over:
        marker.unlink(missing_ok=True)


def _upload(recording: Path, storage: Any, root: str, over: bool) -> None:
    """It needs only the right to create. GCS then allows one write of each name, so copies are named by time."""
    if root.startswith("/"):  # Any other path begins with a bucket, which this would try to create.
        storage.makedirs(root, exist_ok=True)
    with recording.open("rb") as source, gzip.open(packed := io.BytesIO(), "wb", compresslevel=6) as target:
        shutil.copyfileobj(source, target)

    def put(name: str) -> None:
        if (death_record := folder.death_record_path(recording)).exists():
            storage.pipe_file(posixpath.join(root, name + death_record.suffix), death_record.read_bytes())
        storage.pipe_file(posixpath.join(root, name + PACKED), packed.getvalue())

    timed = f"{recording.stem}.{time.time_ns() // 10**6}"
    if not over:
        put(timed + folder.RUNNING)
        return
    try:
        put(recording.stem)
    except Exception:  # An earlier try may have taken that name.
        put(timed)


def latest(paths: Iterable[str]) -> list[str]:
    """One copy of each run: that of its end, or else the last."""
    copies = [found for found in map(_COPY.fullmatch, paths) if found]
    copies.sort(key=lambda copy: (not copy[3], copy[2] or "", bool(copy[4])))
    return sorted({copy[1]: copy[0] for copy in copies}.values())


def listing(url: str) -> list[str]:
    """The recordings in a folder, or the one that the URL names, as paths in their storage."""
    with _storage(url, "read") as (storage, root):
        if root.endswith((layout.SUFFIX, PACKED)):
            return [storage.info(root)["name"]]
        return latest(storage.ls(root, detail=False))


def fetch(url: str, path: str, into: Path) -> Path:
    """Download one recording of the listing, with the notes that are kept beside it."""
    recording = into / posixpath.basename(path).removesuffix(".gz")
    with _storage(url, f"read {printable(recording.name, 100)} in") as (storage, _):
        for local in (recording, folder.death_record_path(recording), folder.running_path(recording)):
            remote = path if local == recording else posixpath.join(posixpath.dirname(path), local.name)
            if local == recording or storage.exists(remote):
                with storage.open(remote, "rb", compression="infer") as source, local.open("wb") as target:
                    _copy(source, target)
    return recording
