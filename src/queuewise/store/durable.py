"""Writes that survive a crash. deltalake itself flushes nothing."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from queuewise.errors import StoreError


@contextmanager
def writing(store: Path) -> Iterator[None]:
    """Turn a full or read-only disk into a message."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"{store}: cannot write to the store: {error.strerror or error}. "
            "What it held is unharmed. Free some space or check its permissions, and run the command again."
        ) from error


def flush(path: Path) -> None:
    """Put a file's content, or a folder's list of names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path, mode: int = 0o777) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode, exist_ok=True)
        flush(path.parent)


def temporary_name(folder: Path) -> Path:
    return folder / f".new-{os.urandom(8).hex()}"


def replace_file(path: Path, content: bytes | memoryview) -> None:
    """Afterwards the file has all of the content; after a crash, that or what it had before."""
    temporary = temporary_name(path.parent)
    try:
        temporary.write_bytes(content)
        flush(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    flush(path.parent)


def create_file(path: Path, content: bytes) -> bool:
    """Write a whole file unless there is one of that name. Of several writers at once, only one gets True."""
    temporary = temporary_name(path.parent)
    try:
        temporary.write_bytes(content)
        flush(temporary)
        os.link(temporary, path)
    except FileExistsError:
        return False
    finally:
        temporary.unlink(missing_ok=True)
    flush(path.parent)
    return True


def is_stale(path: Path, seconds: float) -> bool:
    try:
        return path.stat().st_mtime < time.time() - seconds
    except FileNotFoundError:
        return False


def remove_stale(paths: Iterable[Path], seconds: float) -> None:
    for path in paths:
        if is_stale(path, seconds):
            with suppress(FileNotFoundError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
