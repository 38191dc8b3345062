"""Which jobs a command works on."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date
from os import PathLike

from queuewise.errors import UsageError

AnyPath = str | PathLike[str]
Progress = Callable[[str, int, int | None], None]
_FILTERS = ("since", "until", "user", "account", "queue")


def _no_progress(task: str, done: int, total: int | None) -> None:
    pass


@dataclass(frozen=True)
class Source:
    """Log files, or with none the store; how to read them; and which of their jobs to take.

    Each field is the command-line flag of the same name.
    """

    logs: AnyPath | Sequence[AnyPath] = ()
    """Files, folders or archives; "-" is standard input. NAME=PATH names the cluster of that log."""
    _: KW_ONLY
    store: AnyPath | None = None
    """Without it: QUEUEWISE_STORE, else the user's data folder."""
    config: AnyPath | None = None
    """Without it: QUEUEWISE_CONFIG, else queuewise.toml in the store."""
    rule: AnyPath | None = None

    input_format: str | None = None
    columns: str | Sequence[str] = ()
    timezone: str | None = None
    date_order: str | None = None
    decimal_mark: str | None = None
    map: str | Sequence[str] = ()
    strict: bool = False

    since: str | date | None = None
    until: str | date | None = None
    cluster: str | None = None
    user: str | Sequence[str] = ()
    account: str | Sequence[str] = ()
    queue: str | Sequence[str] = ()

    progress: Progress = _no_progress
    """Called with a task's name, how much of it is done, and its total if that is known."""

    def __post_init__(self) -> None:
        # An unset shell variable must not widen a command to everyone, or turn it to another store.
        for name in ("store", "config", "rule", "timezone", "cluster", *_FILTERS):
            given = getattr(self, name)
            values = given if isinstance(given, list | tuple) else [given]
            if any(isinstance(value, str) and not listed(value) for value in values):
                raise UsageError(f"--{name} is empty. Give it a value, or leave it out.")

    @property
    def paths(self) -> list[str]:
        return paths_in(self.logs)

    @property
    def named_paths(self) -> list[tuple[str | None, str]]:
        """Each log, after the cluster of its rows that name none."""
        named = ((re.fullmatch(r"([\w.-]+)=(.+)", path), path) for path in self.paths)
        return [
            (found[1], found[2]) if found and not os.path.lexists(path) else (self.cluster, path)
            for found, path in named
        ]


def refuse_filters(source: Source, function: str, but: Sequence[str] = ()) -> None:
    """For the functions whose commands lack these flags."""
    if given := [name for name in _FILTERS if name not in but and getattr(source, name)]:
        raise UsageError(f"{function} takes all jobs, so its Source may have no {' and no '.join(given)}.")


def paths_in(given: AnyPath | Sequence[AnyPath]) -> list[str]:
    return [str(given)] if isinstance(given, str | PathLike) else [str(path) for path in given]


def listed(values: str | Sequence[str]) -> list[str]:
    """The names in "a,b", or in a list of such."""
    texts = [values] if isinstance(values, str) else values
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]
