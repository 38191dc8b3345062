"""The command that fetches jobs' series."""

from __future__ import annotations

import click

import queuewise
from queuewise import views
from queuewise.cli.command import Output, command
from queuewise.cli.options import FILTERS, FORMAT, LIMIT, READING, RULE, SITE, input_format
from queuewise.cli.output import counts_as, rows_as
from queuewise.formats import USE_FORMATS
from queuewise.query.source import Source


@command(
    click.Argument(["series"], nargs=-1, metavar="[SERIES]..."),
    click.Option(["--again"], is_flag=True, help="Also ask Prometheus for the jobs that have been measured."),
    input_format("Of the series: one of", USE_FORMATS),
    *(option for option in READING if option.name in ("timezone", "date_order", "decimal_mark", "strict")),
    *(FORMAT, LIMIT, RULE, *FILTERS, *SITE),
    example="queuewise measure",
)
def measure(source: Source, series: tuple[str, ...], again: bool, chosen: str, limit: int | None) -> Output:
    """Store each job's use of CPUs, memory and GPUs, from Prometheus or from files.

    Without SERIES, it asks Prometheus for the stored jobs that lack series. SERIES is a file, a folder, an archive, or
    - for standard input."""
    done = queuewise.measure(source, series, again=again)
    words = views.measured
    if not series:
        counts = {"measured": done.measured, "without_series": done.without_series, "io_segments": done.io_segments}
        return counts_as(chosen, counts, words.fetched(**counts))
    printed = rows_as(chosen, done.jobs.select(words.COLUMNS), words.table, limit)
    return [*printed, *([words.stored(done.measured, done.not_stored)] if chosen == "table" else [])]


COMMANDS = (measure,)
