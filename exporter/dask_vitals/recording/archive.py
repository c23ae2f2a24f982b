"""Recordings in any storage that fsspec knows."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from dask_vitals.model import KiB, VitalsError
from dask_vitals.recording import folder, layout
from dask_vitals.text import printable, without_login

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
    with _storage(url, "write to the archive") as (storage, root):
        storage.makedirs(root, exist_ok=True)
        marker = posixpath.join(root, folder.running_path(recording).name)
        if not over:
            storage.pipe_file(marker, b"The scheduler was running when this recording was copied.\n")
        for path in (folder.witness_path(recording), recording):
            if path.exists():
                place = posixpath.join(root, path.name)
                with path.open("rb") as source, storage.open(f"{place}.part", "wb") as target:
                    _copy(source, target)
                storage.mv(f"{place}.part", place)
        if over and storage.exists(marker):
            storage.rm(marker)


def listing(url: str) -> list[str]:
    """The recordings in a folder, or the one that the URL names, as paths in their storage."""
    with _storage(url, "read") as (storage, root):
        if root.endswith(layout.SUFFIX):
            return [storage.info(root)["name"]]
        return sorted(path for path in storage.ls(root, detail=False) if path.endswith(layout.SUFFIX))


def fetch(url: str, path: str, into: Path) -> Path:
    """Download one recording of the listing, with the notes that are kept beside it."""
    recording = into / posixpath.basename(path)
    with _storage(url, f"read {printable(recording.name, 100)} in") as (storage, _):
        for local in (recording, folder.witness_path(recording), folder.running_path(recording)):
            remote = posixpath.join(posixpath.dirname(path), local.name)
            if local == recording or storage.exists(remote):
                with storage.open(remote, "rb") as source, local.open("wb") as target:
                    _copy(source, target)
    return recording
