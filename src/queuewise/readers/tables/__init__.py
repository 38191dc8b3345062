"""Plain tables with a row for each job: CSV and TSV, and by way of `workbooks`, xlsx and Parquet."""

from __future__ import annotations

import logging
from collections.abc import Iterator

import polars as pl

from queuewise.errors import UnknownFormatError
from queuewise.readers.checked import CheckedRows, as_job_table
from queuewise.readers.lines import Block, blocks, convert_blocks, rejected_rows
from queuewise.readers.reading import Batch, Log, ReadOptions
from queuewise.readers.stamps import has_dates_in_doubt
from queuewise.readers.tables.cells import CellReader
from queuewise.readers.tables.header import find_header
from queuewise.readers.tables.rows import split_rows, starts_row

log = logging.getLogger(__name__)


def recognizes(head: str, options: ReadOptions) -> bool:
    return find_header(head, options) is not None


def is_more_than_sacct(head: str, options: ReadOptions) -> bool:
    """Some tables share names with sacct. They are tables if that reads more of their columns."""
    header = find_header(head, options)
    return header is not None and (bool(options.mapping) or header.lead_over_sacct > 0)


def read(opened: Log, options: ReadOptions) -> Iterator[Batch]:
    header = find_header(opened.head, options)
    if header is None:
        raise UnknownFormatError(f"{opened.name}: found no header with known names. Name its columns with --map.")
    if header.unused:
        log.info(
            "%s: left out the columns %s. Use --map for any that matter.", opened.name, ", ".join(header.unused[:12])
        )
    cells = CellReader(header, opened, options)

    def convert(block: Block) -> Batch:
        if block.first_line <= header.line:
            block = block.split_at(min(header.line, block.last_line) + 1)[1]
        rows, faults = split_rows(block, header, opened)
        checked = CheckedRows(rows, faults)
        jobs, faults = checked.sound(cells.to_jobs(checked))
        if not header.is_export:
            # Every row of a plain table is a job, whatever its id.
            jobs = jobs.with_columns(row_key=pl.lit(""))
        return Batch(as_job_table(jobs, None), rejected_rows(opened.name, block, faults, jobs["line"]))

    learns = header.delimiter != "," or has_dates_in_doubt(opened.head)
    return convert_blocks(convert, blocks(opened, lambda line: starts_row(line, header)), learns=learns)
