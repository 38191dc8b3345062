"""What every reader is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from queuewise.config import ClusterSettings
from queuewise.jobs.schema import REJECTED, SCHEMA
from queuewise.readers.grid_engine_tasks import ParallelTasks
from queuewise.readers.parsing.rejects import Balance, Rejects

FAULTS = pl.Schema({"line": pl.Int64(), "cause": pl.String()})


@dataclass(frozen=True)
class ReadOptions:
    zone_of: Callable[[str | None], str]
    """The time zone of a cluster's stamps. Asked only when a log has stamps without one."""
    input_format: str | None = None
    columns: tuple[str, ...] = ()
    date_order: str | None = None
    mapping: tuple[str, ...] = ()
    """For a table: entries such as run_seconds=Dauer:min."""
    decimal_mark: str | None = None
    cluster_settings: Callable[[str | None], ClusterSettings] = lambda _: ClusterSettings()
    note_format: Callable[[str], None] = lambda _: None
    """Is told the name of each file's format."""
    parallel_tasks: ParallelTasks = field(default_factory=ParallelTasks)
    """What Grid Engine's reader carries from one file to the next."""
    waiting_tasks: str = ""
    """Grid Engine's task rows of earlier commands. They may join a job, and are not rejected again."""
    rejects: Rejects = field(default_factory=Rejects)
    """Gets the rows that cannot be read."""


@dataclass
class Log:
    """One file's text, with "\\n" for every line ending, and what has been learned of it so far."""

    name: str
    head: str
    """The start of the text, for telling its format. `chunks` yields it again."""
    chunks: Iterator[str]
    cut_short: bool = False
    """The compressed stream broke off. Known once `chunks` is exhausted."""
    date_order: str | None = None
    cluster: str | None = None
    """The cluster of its rows that name none."""
    is_text: bool = True
    """False for the text that was made of a Parquet file or a workbook."""
    rejects: Rejects = field(default_factory=Rejects)


class Batch(NamedTuple):
    """Rows of the job table, not yet merged, and the rows that could not be read."""

    jobs: pl.DataFrame
    rejected: pl.DataFrame

    @classmethod
    def joined(cls, batches: Iterable[Batch]) -> Batch:
        jobs, rejected = zip((SCHEMA.to_frame(), REJECTED.to_frame()), *batches, strict=True)
        return cls(pl.concat(jobs, rechunk=False), pl.concat(rejected))


class FormatReader(NamedTuple):
    description: str
    recognizes: Callable[[str, ReadOptions], bool]
    read: Callable[[Log, ReadOptions], Iterator[Batch]]


def screened(log: Log, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Move each batch's bad rows to the log's rejects. A reader that holds its batches back must do this first."""
    balance = Balance()
    for jobs, rejected in batches:
        log.rejects.add(rejected)
        balance.add(jobs.height, rejected)
        yield Batch(jobs, REJECTED.to_frame())
    balance.refuse_beyond()


def as_faults(rows: pl.DataFrame, cause: pl.Expr | str) -> pl.DataFrame:
    """Mark each of these rows as unreadable, for this cause."""
    described = rows.with_columns(cause=pl.lit(cause) if isinstance(cause, str) else cause)
    return described.select(pl.col(name).cast(dtype) for name, dtype in FAULTS.items())
