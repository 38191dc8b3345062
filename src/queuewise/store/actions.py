"""The record of what `watch` has done: a file for each action, which is on the disk before the action begins."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

import msgspec
import polars as pl

from queuewise.errors import DamagedStoreError, StoreError
from queuewise.jobs.schema import INTEGER, TEXT
from queuewise.store.durable import create_file, is_stale, make_folder, remove, replace_file, writing

WATCH = "watch"
Kind = Literal["warning", "cancellation", "notice"]
Outcome = Literal["unknown", "done", "failed"]


class Attempt(NamedTuple):
    """One run of a job. A requeued job, or another with the same id, has a later start."""

    cluster: str
    raw_id: int
    start: int


class Action(msgspec.Struct, frozen=True):
    attempt: Attempt
    step: int
    """Its place among the attempt's actions."""
    kind: Kind
    time: int
    job_id: str
    username: str
    account: str | None
    queue: str | None
    name: str
    run_seconds: int
    idle_seconds: int
    allowed_seconds: int
    """How long the job might be idle without a warning."""
    address: str | None = None
    number: int | None = None
    """Of a warning. Only those before it that were delivered count."""
    cancel_from: int | None = None
    """The time that a warning has named. None if it did not speak of cancelling."""
    waiting_job_id: str | None = None
    outcome: Outcome = "unknown"
    """It stays unknown if the process dies while it acts."""
    problem: str | None = None


ACTIONS = pl.Schema(
    dict.fromkeys(("time", "start", "idle_seconds"), INTEGER)
    | dict.fromkeys(("cluster", "job_id", "username", "account", "queue", "name", "kind", "outcome"), TEXT)
    | dict.fromkeys(("address", "waiting_job_id", "problem"), TEXT)
)


def as_frame(actions: Collection[Action]) -> pl.DataFrame:
    return pl.DataFrame([msgspec.structs.asdict(one) | one.attempt._asdict() for one in actions], ACTIONS)


class Actions:
    """Processes on any number of hosts may share these without a lock."""

    def __init__(self, store: Path) -> None:
        self._store, self._folder = store, store / WATCH

    def entries(self) -> list[Action]:
        return self._read(self._paths())

    def of(self, attempts: Collection[Attempt], or_since: float) -> list[Action]:
        """Read all actions on these attempts, and on those that have had one since then."""
        paths, seconds = self._paths(), time.time() - or_since
        wanted = {*map(_stem, attempts), *(_stem_of(path) for path in paths if not is_stale(path, seconds))}
        return self._read([path for path in paths if _stem_of(path) in wanted])

    def begin(self, action: Action) -> bool:
        """Record the intent. Of the processes that want to take an attempt's next step, only one gets True."""
        with writing(self._store):
            make_folder(self._folder)
            return create_file(self._path(action), msgspec.json.encode(action))

    def finish(self, action: Action, problem: str | None) -> Action:
        ended = msgspec.structs.replace(action, outcome="failed" if problem else "done", problem=problem)
        with writing(self._store):
            replace_file(self._path(ended), msgspec.json.encode(ended))
        return ended

    def forget(self, choose: Callable[[pl.LazyFrame], pl.LazyFrame], *, dry_run: bool) -> int:
        """Remove all actions on the attempts of the chosen rows, and count them."""
        actions = self.entries()
        rows = choose(as_frame(actions).with_row_index("row").lazy()).collect()["row"]
        attempts = {actions[row].attempt for row in rows}
        chosen = [action for action in actions if action.attempt in attempts]
        with writing(self._store):
            # The warnings go first, so that what an interruption leaves can never lead to a cancellation.
            for action in () if dry_run else chosen:
                remove(self._path(action))
        return len(chosen)

    def _paths(self) -> list[Path]:
        try:
            return [path for path in self._folder.iterdir() if path.suffix == ".json"]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise StoreError(f"{self._folder}: cannot be read: {error.strerror}.") from error

    def _read(self, paths: list[Path]) -> list[Action]:
        actions = []
        for path in paths:
            try:
                with suppress(FileNotFoundError):
                    actions.append(msgspec.json.decode(path.read_bytes(), type=Action))
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise DamagedStoreError(
                    f"The store is damaged: {path} cannot be understood. "
                    f"Delete all of {self._folder / _stem_of(path)}-*.json, and that job's warnings begin anew."
                ) from error
        return sorted(actions, key=lambda action: (action.attempt, action.step))

    def _path(self, action: Action) -> Path:
        return self._folder / f"{_stem(action.attempt)}-{action.step}.json"


def _stem(attempt: Attempt) -> str:
    return f"{quote(attempt.cluster, safe='')[:200]}-{attempt.raw_id}-{attempt.start}"


def _stem_of(path: Path) -> str:
    return path.name.rpartition("-")[0]
