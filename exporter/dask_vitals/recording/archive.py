"""Recordings in any storage that fsspec knows."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import posixpath
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from dask_vitals.model import KiB, VitalsError
from dask_vitals.recording import folder, layout
from dask_vitals.text import printable, without_login

PACKED = f"{layout.SUFFIX}.gz"
_RUNNING = b"The scheduler was running when this recording was copied.\n"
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
    root.mkdir(parents=True, exist_ok=True)
    marker = folder.running_path(root / recording.name)
    if not over:
        marker.write_bytes(_RUNNING)
    for path in filter(Path.exists, (folder.witness_path(recording), recording)):
        with path.open("rb") as source, (part := root / f"{path.name}.part").open("wb") as target:
            _copy(source, target)
        part.replace(root / path.name)
    if over:
        marker.unlink(missing_ok=True)


def _upload(recording: Path, storage: Any, root: str, over: bool) -> None:
    """It only writes, so it needs no other right. The marker stays, and the run's end or its witness outranks it."""

    def put(name: str, content: bytes) -> None:
        storage.pipe_file(posixpath.join(root, name), content)

    if root.startswith("/"):  # Any other path begins with a bucket, which this would try to create.
        storage.makedirs(root, exist_ok=True)
    if not over:
        put(folder.running_path(recording).name, _RUNNING)
    with recording.open("rb") as source, gzip.open(packed := io.BytesIO(), "wb", compresslevel=6) as target:
        shutil.copyfileobj(source, target)
    put(recording.stem + PACKED, packed.getvalue())
    if (witness := folder.witness_path(recording)).exists():
        put(witness.name, witness.read_bytes())


def listing(url: str) -> list[str]:
    """The recordings in a folder, or the one that the URL names, as paths in their storage."""
    with _storage(url, "read") as (storage, root):
        if root.endswith((layout.SUFFIX, PACKED)):
            return [storage.info(root)["name"]]
        paths = sorted(path for path in storage.ls(root, detail=False) if path.endswith((layout.SUFFIX, PACKED)))
    # Where an older release has stored the same run, the packed copy is the later one.
    return list({path.removesuffix(".gz"): path for path in paths}.values())


def fetch(url: str, path: str, into: Path) -> Path:
    """Download one recording of the listing, with the notes that are kept beside it."""
    recording = into / posixpath.basename(path).removesuffix(".gz")
    with _storage(url, f"read {printable(recording.name, 100)} in") as (storage, _):
        for local in (recording, folder.witness_path(recording), folder.running_path(recording)):
            remote = path if local == recording else posixpath.join(posixpath.dirname(path), local.name)
            if local == recording or storage.exists(remote):
                with storage.open(remote, "rb", compression="infer") as source, local.open("wb") as target:
                    _copy(source, target)
    return recording
