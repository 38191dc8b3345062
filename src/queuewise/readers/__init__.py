"""Files in, job table out. A new format is one module and one line in READERS."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl

from queuewise.errors import LogError, UnknownFormatError
from queuewise.readers import grid_engine, htcondor, lsf, pbs, swf, tables
from queuewise.readers.reading import Batch, Log, Reader, ReadOptions
from queuewise.readers.row_keys import with_row_keys
from queuewise.readers.slurm import completion_log, sacct_json, sacct_text
from queuewise.readers.sources import STANDARD_INPUT, files_of, open_logs

log = logging.getLogger(__name__)

# Tried in this order: the formats with the surest marks come first.
READERS = {
    "pbs": Reader("PBS or Torque", pbs.recognizes, pbs.read),
    "lsf": Reader("LSF", lsf.recognizes, lsf.read),
    "htcondor": Reader("HTCondor", htcondor.recognizes, htcondor.read),
    "slurm-json": Reader("sacct --json", sacct_json.recognizes, sacct_json.read),
    "slurm-jobcomp": Reader("Slurm's completion log", completion_log.recognizes, completion_log.read),
    "gridengine": Reader("Grid Engine", grid_engine.recognizes, grid_engine.read),
    "swf": Reader(
        "SWF", lambda head, options: swf.recognizes(head, options) and not tables.recognizes(head, options), swf.read
    ),
    "slurm": Reader(
        "sacct's text",
        lambda head, options: not tables.is_more_than_sacct(head, options) and sacct_text.recognizes(head, options),
        sacct_text.read,
    ),
    "table": Reader("a table in CSV, TSV, xlsx or Parquet", tables.recognizes, tables.read),
}


def read_logs(
    paths: Sequence[tuple[str | None, str]],
    options: ReadOptions,
    progress: Callable[[int, int | None], None] = lambda *_: None,
) -> Batch:
    """Every row of these files, folders and archives, each given with the cluster of its rows that name none.

    `progress` gets the bytes read, and their total if known. A file of no known format is an error, unless it lies
    in a folder or an archive.
    """
    if options.input_format not in (None, *READERS):
        raise LogError(f"Unknown input format {options.input_format!r}. The formats are {', '.join(READERS)}.")
    files = [(cluster, file, file == path) for cluster, path in paths for file in files_of(path)]
    sizes = [Path(file).stat().st_size if Path(file).is_file() else None for _, file, _ in files]
    size, done = None if None in sizes else sum(filter(None, sizes)), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, size)

    batches: list[Batch] = []
    for cluster, file, was_named in files:
        for opened in open_logs(file, advance):
            opened.cluster, opened.date_order = cluster, options.date_order
            try:
                jobs, rejected = Batch.joined(_read(opened, options))
            except UnknownFormatError as error:
                if was_named and opened.name == ("standard input" if file == STANDARD_INPUT else file):
                    raise
                log.warning("Skipped %s", error)
                continue
            jobs = jobs.with_columns(pl.col("cluster").fill_null(cluster)) if cluster else jobs
            batches.append(Batch(with_row_keys(jobs), rejected))
    return Batch.joined(batches)


def _read(opened: Log, options: ReadOptions) -> Iterator[Batch]:
    if not opened.head.strip() and opened.cut_short:
        raise LogError(f"{opened.name}: it breaks off before its first row. Copy or export it again.")
    if not opened.head.strip():
        raise UnknownFormatError(f"{opened.name}: the file is empty. Check the command that wrote it.")
    if options.input_format:
        return READERS[options.input_format].read(opened, options)
    for reader in READERS.values():
        if reader.recognizes(opened.head, options):
            return reader.read(opened, options)
    seen = opened.head.strip().partition("\n")[0][:80]
    formats = "; ".join(reader.description for reader in READERS.values())
    raise UnknownFormatError(
        f"{opened.name}: not a known log format. It begins {seen!r}. The formats are: {formats}.\n"
        "Name the fields of a log without a header with --columns, and a table's own titles with --map."
    )
