"""Guard and write the files that commands make."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from queuewise.errors import QueuewiseError
from queuewise.query.source import Source
from queuewise.store.durable import temporary_name

_ACL = "system.posix_acl_access"


def refuse_overwriting(source: Source, output: Path, flag: str = "-o", other_inputs: Sequence[str] = ()) -> None:
    for kind, paths in (("log", [path for _, path in source.named_paths]), ("input", other_inputs)):
        if any(output.resolve() == Path(path).resolve() for path in paths):
            raise QueuewiseError(f"{output}: that would overwrite this {kind}. Choose another name with {flag}.")


def require_csv(path: Path, flag: str) -> None:
    if str(path) == "-" or path.suffix.lower() in (".parquet", ".xlsx", ".json", ".gz", ".bz2", ".xz", ".zst"):
        raise QueuewiseError(f"{flag} {path}: this is written as a plain CSV file. End its name in .csv.")


def write_text(path: Path, parts: Iterable[str]) -> None:
    """An existing file is written in place, so it keeps its permissions."""
    try:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(parts)
    except OSError as error:
        raise QueuewiseError(f"{path}: cannot be written: {error.strerror}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a file to write, which takes this one's place only when it is whole.

    If there is an earlier file, the new one is private until it gets that one's permissions.
    """
    target = Path(os.path.realpath(path))
    draft = temporary_name(target.parent).with_suffix(path.suffix.lower())
    try:
        existed = target.exists()
        draft.touch(0o600 if existed else 0o666, exist_ok=False)
        yield draft
        if existed:
            _copy_permissions(target, draft)
        draft.replace(target)
    except OSError as error:
        raise QueuewiseError(f"{path}: cannot be written: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    for owner in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(new, *owner)
    has_same_group = new.stat().st_gid == status.st_gid
    if hasattr(os, "setxattr"):
        # The folder may have given the new file an access list that the old one lacks.
        with suppress(OSError):
            os.removexattr(new, _ACL)
        with suppress(OSError):
            if has_same_group:
                os.setxattr(new, _ACL, os.getxattr(old, _ACL))
    # The rights of one group must not pass to another.
    new.chmod(stat.S_IMODE(status.st_mode) & (0o777 if has_same_group else 0o707))
