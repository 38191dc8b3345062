"""The command on how users react to the queue."""

from __future__ import annotations

import json
from typing import Any

import click

import queuewise
from queuewise import views
from queuewise.cli.command import Output, command
from queuewise.cli.options import ANALYSIS, FORMAT
from queuewise.cli.output import drawn, rows_as
from queuewise.query.source import Source

_TABLES = (
    *("clusters", "conclusions", "workload", "sizes", "hours", "groups", "curves", "scripted"),
    *("gaps", "batches", "groupings", "bag_waits", "model", "model_scores"),
)


@command(
    click.Option(["--output", "-o"], metavar="FILE.html", help="Write all of it, with charts."),
    click.Option(
        ["--each-log"], is_flag=True, help="Set the logs side by side, and do not join them into one history."
    ),
    click.Option(
        ["--field-column"], metavar="COLUMN", help="The column that gives a job's science field, such as account."
    ),
    click.Option(
        ["--experiment-column"], metavar="COLUMN", help="The column that tells experiments apart. Without it: array_id."
    ),
    click.Option(
        ["--resamples"],
        metavar="N",
        type=click.IntRange(0, 10_000),
        help="How often to resample the users, for bands and conclusions. Without it: 1,000.",
    ),
    click.Option(
        ["--table"], metavar="NAME", type=click.Choice(_TABLES), help=f"Print only one of: {', '.join(_TABLES)}."
    ),
    FORMAT,
    *ANALYSIS,
    example="queuewise behavior jobs.txt --field-column account -o behavior.html",
)
def behavior(source: Source, table: str | None, chosen: str, **options: Any) -> Output:
    """Show how users submit, and whether they come back later after a longer wait.

    All jobs of a cluster are history. The other filters choose the jobs that count, by their submit time."""
    found = queuewise.study_behavior(source, **options)
    if table or chosen == "csv":
        return rows_as(
            chosen, found.tables[table or "clusters"], lambda rows: [views.terminal.query_table(rows)], limit=0
        )
    if chosen == "json":
        return [json.dumps(views.behavior_tables.as_object(found)) + "\n"]
    charts = f"Wrote {options['output']}" if options["output"] else "For the charts, add -o behavior.html"
    return [*drawn(views.overview(found)), charts + "\n"]


COMMANDS = (behavior,)
