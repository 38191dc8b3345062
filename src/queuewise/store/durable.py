"""Writes that survive a crash, and that give what they make the store's own mode and group, whatever the umask."""

from __future__ import annotations

import os
import shutil
import stat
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


def take_access(path: Path) -> None:
    """Give a file or folder the mode and group of the folder that it lies in. Root also gives it that folder's owner.

    A store may lie in a folder that everyone can read, so at its top nothing is more open than its `jobs`.
    """
    model = path.parent.stat()
    mode = model.st_mode
    with suppress(FileNotFoundError):
        model = (path.parent / "jobs").stat()
        mode &= model.st_mode | stat.S_ISGID
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        found = os.fstat(descriptor)
        owner = model.st_uid if os.geteuid() == 0 else found.st_uid
        if (owner, model.st_gid) != (found.st_uid, found.st_gid):
            try:
                os.fchown(descriptor, owner, model.st_gid)
            except OSError:
                if found.st_gid != model.st_gid:
                    # What the store's group may do must not pass to another group.
                    mode = mode & ~0o070 | (mode & 0o007) << 3
        mode = mode & 0o2777 | 0o700 if stat.S_ISDIR(found.st_mode) else mode & 0o666 | 0o600
        # The file may be another member's of the group, or on a file system without modes.
        with suppress(PermissionError):
            os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)


def spread_access(path: Path) -> None:
    """Do as `take_access` does for a folder and all that it holds. Links are not followed."""
    # Other processes may be tidying, or may own some of it.
    with suppress(FileNotFoundError, PermissionError):
        if not path.is_symlink():
            take_access(path)
            for inner in path.iterdir() if path.is_dir() else ():
                spread_access(inner)


def make_folder(path: Path, *, private: bool = False) -> None:
    """Make a folder unless it is there. It takes the store's mode, unless it is to be `private` to its owner."""
    if path.is_dir():
        return
    if private:
        path.parent.mkdir(parents=True, exist_ok=True)
    else:
        make_folder(path.parent)
    path.mkdir(0o700, exist_ok=True)
    if private:
        with suppress(PermissionError):
            path.chmod(0o700)
    else:
        take_access(path)
    flush(path.parent)


def temporary_name(folder: Path) -> Path:
    return folder / f".new-{os.urandom(8).hex()}"


@contextmanager
def _written_beside(path: Path, content: bytes | memoryview) -> Iterator[Path]:
    temporary = temporary_name(path.parent)
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        take_access(temporary)
        flush(temporary)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def replace_file(path: Path, content: bytes | memoryview) -> None:
    """Afterwards the file has all of the content; after a crash, that or what it had before."""
    with _written_beside(path, content) as temporary:
        temporary.replace(path)
    flush(path.parent)


def create_file(path: Path, content: bytes) -> bool:
    """Write a whole file unless there is one of that name. Of several writers at once, only one gets True."""
    with _written_beside(path, content) as temporary:
        try:
            os.link(temporary, path)
        except OSError as error:
            # On NFS a link whose reply was lost is tried again, and then fails although it has been made.
            if not (path.exists() and path.samefile(temporary)):
                if isinstance(error, FileExistsError):
                    return False
                raise
    flush(path.parent)
    return True


def remove(path: Path) -> None:
    """Remove a file or a folder, if it is there. Nobody sees half of a folder: a crash leaves it a temporary name."""
    with suppress(FileNotFoundError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path.rename(temporary_name(path.parent)))
        else:
            path.unlink()
        flush(path.parent)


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
