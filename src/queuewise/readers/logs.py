"""Read logs of any format into the job table. formats.py lists the formats."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from importlib import import_module
from pkgutil import resolve_name

import polars as pl

from queuewise.errors import UsageError
from queuewise.formats import LOG_FORMATS, InputFormat
from queuewise.jobs.plausibility import without_stray_dates
from queuewise.jobs.sightings import IS_OPEN, newest_event, seen_at
from queuewise.readers import grid_engine
from queuewise.readers.parsing.copies import Copies
from queuewise.readers.parsing.reading import FormatReader, Log, ReadOptions, screened
from queuewise.readers.parsing.row_keys import RowKeys
from queuewise.readers.parsing.sources import byte_counter, files_of, read_each, unknown_format


def _reader(described: InputFormat) -> FormatReader:
    module = import_module(f"{__package__}.{described.module}")
    is_other = resolve_name(f"{__package__}.{described.unless}") if described.unless else lambda *_: False
    return FormatReader(
        described.description,
        lambda head, options: module.recognizes(head, options) and not is_other(head, options),
        module.read,
    )


READERS = {name: _reader(described) for name, described in LOG_FORMATS.items()}
EVENT_LOGS = frozenset(("pbs", "lsf"))
"""A sound log of these formats may hold only events that end no job."""


def read_logs(
    paths: Sequence[tuple[str | None, str]],
    options: ReadOptions,
    progress: Callable[[int, int | None], None] = lambda *_: None,
) -> Iterator[pl.DataFrame]:
    """Read these files, folders and archives, each given with the cluster of its rows that name none.

    The rows are not yet merged into jobs. Those that cannot be read go to the options' `rejects`.
    """
    if options.input_format not in (None, *READERS):
        raise UsageError(f"Unknown input format {options.input_format!r}. The formats are {', '.join(READERS)}.")
    files = [(cluster, file, file == path) for cluster, path in paths for file in files_of(path)]
    on_bytes = byte_counter((file for _, file, _ in files), progress)
    copies = Copies()
    if options.waiting_tasks:
        options.parallel_tasks.add_file(grid_engine.task_rows(options.waiting_tasks), None, None)
    for cluster, file, was_named in files:
        yield from map(copies.dropped_from, read_each(file, was_named, partial(_read, options, cluster), on_bytes))
    for jobs, rejected in grid_engine.read_across_files(options):
        options.rejects.add(rejected, keep_all=True)
        yield jobs


def _read(options: ReadOptions, cluster: str | None, opened: Log) -> Iterator[pl.DataFrame]:
    opened.cluster, opened.date_order, opened.rejects = cluster, options.date_order, options.rejects
    keys, open_copies = RowKeys(opened.name), Copies()
    newest: datetime | None = None
    unfinished: list[pl.DataFrame] = []
    options.note_format(name := options.input_format or _format_of(opened, options))
    for jobs, _ in screened(opened, READERS[name].read(opened, options)):
        named = jobs.with_columns(pl.col("cluster").fill_null(cluster)) if cluster else jobs
        # Keys come from the figures as they were logged.
        rows = without_stray_dates(keys.given_to(named))
        newest = max(filter(None, (newest, rows.select(newest_event()).item())), default=None)
        yield (rows := seen_at(rows, newest))
        unfinished.append(open_copies.dropped_from(rows.filter(IS_OPEN)))
    if len(unfinished) > 1 and newest:
        # Only the end of a file tells when it was written. These rows come again with that day, and are merged.
        again = pl.concat(unfinished)
        again = seen_at(again.filter(pl.col("last_seen").ne_missing(seen_at(again, newest)["last_seen"])), newest)
        if again.height:
            yield again


def _format_of(opened: Log, options: ReadOptions) -> str:
    for name, reader in READERS.items():
        if reader.recognizes(opened.head, options):
            return name
    hint = "\nName the fields of a log without a header with --columns, and a table's own titles with --map."
    raise unknown_format(opened, "log format", (reader.description for reader in READERS.values()), hint)
