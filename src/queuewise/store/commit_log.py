"""What a Delta table's log needs beyond deltalake, which flushes nothing and cannot tell that a commit is lost."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress
from pathlib import Path

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from queuewise.store.durable import flush, is_stale, replace_file, spread_access

_CHECKPOINT_EVERY = 20


class CommitLog:
    def __init__(self, table: Path) -> None:
        self.path = table / "_delta_log"
        # The last flushed version and a digest of its files. Without it, a lost commit would look like another table.
        self._last_commit = table / "_last_commit"

    def file_of(self, version: int) -> Path:
        return self.path / f"{version:020}.json"

    def last_flushed(self) -> tuple[int, int | None]:
        """The version and a digest of its files. This changes with each commit, and costs next to nothing."""
        try:
            version, digest = map(int, self._last_commit.read_bytes().split())
        except (OSError, ValueError):
            return 0, None
        return version, digest

    def make_durable(self, version: int, files: dict[str, Path]) -> None:
        """Also the commits of writers that were killed before they could flush, since ours builds on them."""
        flushed, _ = self.last_flushed()
        if version > flushed:
            for number in range(flushed + 1, version + 1):
                with suppress(FileNotFoundError):
                    spread_access(self.file_of(number))
                    flush(self.file_of(number))
            flush(self.path)
            # The jobs are safe by now, even if the disk has just filled up.
            with suppress(OSError):
                replace_file(self._last_commit, _as_last_commit(version, files))

    def has_mark(self, version: int, mark: str) -> bool | None:
        """Tell whether that commit is the one with this mark. None means that there is no such commit."""
        try:
            return mark.encode() in self.file_of(version).read_bytes()
        except FileNotFoundError:
            return None

    def copy_at(self, version: int, files: dict[str, Path]) -> dict[Path, bytes]:
        """Read the files that make a whole log whose last commit is this one."""
        first = max((number for number in self._checkpoints() if number <= version), default=0)
        paths = [self.file_of(number) for number in range(first, version + 1)]
        if first:
            paths.append(self.path / f"{first:020}.checkpoint.parquet")
        return {path: path.read_bytes() for path in paths} | {self._last_commit: _as_last_commit(version, files)}

    def _checkpoints(self) -> list[int]:
        return [int(path.name[:20]) for path in self.path.glob("*.checkpoint.parquet")]

    def leftovers(self) -> list[Path]:
        """Of writers that were killed, or are still at work."""
        return [*self.path.glob("*#*"), *self.path.glob("*.tmp")]

    def needs_checkpoint(self, version: int, retention_seconds: int) -> bool:
        commits = sorted(self.path.glob("*.json"))
        checkpointed = max(self._checkpoints(), default=0)
        expired = len(commits) > 1 and is_stale(commits[0], retention_seconds)
        return expired or version - checkpointed >= _CHECKPOINT_EVERY

    def checkpoint(self, delta: DeltaTable) -> None:
        # It is only a shortcut, and another process may be writing the same one.
        with suppress(DeltaError, FileNotFoundError):
            delta.create_checkpoint()
            for name in (f"{delta.version():020}.checkpoint.parquet", "_last_checkpoint"):
                spread_access(self.path / name)
                flush(self.path / name)
            flush(self.path)
            delta.cleanup_metadata()

    def refused_file(self) -> Path | None:
        """Find a file of the log that this user may not read. deltalake writes them under the writer's umask."""
        return next((path for path in self.path.glob("*") if path.exists() and not os.access(path, os.R_OK)), None)

    def fault(self, otherwise: str) -> str:
        """deltalake does not say which commit is torn."""
        for path in sorted(self.path.glob("*.json")):
            try:
                pl.read_ndjson(path, infer_schema_length=None)
            except (OSError, pl.exceptions.PolarsError):
                return f"{path.name} is torn"
        return otherwise


def _as_last_commit(version: int, files: dict[str, Path]) -> bytes:
    return b"%d %d\n" % (version, digest_of(files))


def digest_of(files: dict[str, Path]) -> int:
    return zlib.crc32(" ".join(sorted(path.name for path in files.values())).encode())
