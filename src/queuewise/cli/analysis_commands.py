"""The commands that read logs or the store, and change nothing."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from queuewise.cli.options import FILTERS, READING, SITE, Format, FormatOption, LimitOption, Output, takes
from queuewise.cli.output import drawn, rows_as, width
from queuewise.workflows.source import Source


class Grouping(StrEnum):
    user = "user"
    account = "account"
    queue = "queue"
    array = "array"
    job = "job"


@takes("threads", "quiet")
def demo(
    source: Source,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.html", help="Where to write the report.")
    ] = Path("queuewise-demo.html"),
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long a history to make up.")] = 90,
    seed: Annotated[int, typer.Option(help="The same seed gives the same history.")] = 1,
) -> Output:
    """Make up a synthetic cluster's history, and write its log and its report into this folder.

    Example: `queuewise demo`
    """
    from queuewise.workflows.reporting import write_demo

    sacct = output.parent / f"{output.stem}.sacct"
    write_demo(source, sacct, output, days=days, seed=seed)
    return [
        f"Wrote {sacct}, a synthetic log of {days} days, and its report. Open {output} in a browser.\n",
        f"Then try: queuewise findings {sacct} --limit 5\n",
    ]


@takes(*READING, *FILTERS, "rule", *SITE)
def report(
    source: Source,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.html", help="Where to write it.")] = Path(
        "queuewise-report.html"
    ),
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The report's heading.")] = None,
) -> Output:
    """Write one HTML file, which opens offline, on where hours are wasted and by whom.

    Example: `queuewise report jobs.txt -o report.html`
    """
    from queuewise.workflows.reporting import write_report

    write_report(source, output, title=title)
    return [f"Wrote {output}\n"]


@takes(*READING, *FILTERS, "rule", *SITE)
def efficiency(
    source: Source,
    by: Annotated[Grouping, typer.Option(help="What each row stands for.")] = Grouping.user,
    chosen: FormatOption = Format.table,
    limit: LimitOption = None,
) -> Output:
    """Show hours and efficiency by user, account, queue, array or job, the most wasteful first.

    Example: `queuewise efficiency jobs.txt --by account --since 30d`
    """
    from queuewise.views.terminal import efficiency_table
    from queuewise.workflows.analysing import summarize_efficiency

    return rows_as(
        chosen, summarize_efficiency(source, by.value), lambda rows: [efficiency_table(rows, width())], limit
    )


@takes(*READING, *FILTERS, *SITE)
def findings(source: Source, chosen: FormatOption = Format.table, limit: LimitOption = None) -> Output:
    """List what each user should change, the costliest first, with an #SBATCH line to paste.

    Example: `queuewise findings jobs.txt --limit 10`
    """
    from queuewise.views.terminal import findings_list
    from queuewise.workflows.analysing import find_waste

    return rows_as(
        chosen, find_waste(source), lambda rows: findings_list(rows) if rows.height else ["No findings."], limit
    )


@takes(*READING, *FILTERS, "rule", *SITE)
def job(
    source: Source,
    job_id: Annotated[str, typer.Argument(metavar="JOB_ID", help="Such as 123, 123_4 or slurm-123.out.")],
    chosen: FormatOption = Format.table,
) -> Output:
    """Show what one job or a whole array used, with advice. Without a store, it asks sacct.

    Example: `queuewise job slurm-123.out`
    """
    from queuewise.views.job_card import job_card, with_advice
    from queuewise.workflows.job_lookup import look_up_job

    found = look_up_job(source, job_id)
    if chosen is Format.table:
        return drawn(job_card(found.jobs, found.findings, found.too_short, width()))
    return rows_as(chosen, with_advice(found.jobs, found.findings), lambda _: ())


@takes(*READING, *FILTERS, "rule", *SITE)
def sql(
    source: Source,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT, in DuckDB's dialect.")],
    chosen: FormatOption = Format.table,
    limit: LimitOption = None,
) -> Output:
    """Query the table `jobs`, or `rejected` for the rows that could not be read.

    Example: `queuewise sql "SELECT queue, median(wait_seconds) FROM jobs GROUP BY queue"`
    """
    from queuewise.views.terminal import query_table
    from queuewise.workflows import analysing

    return rows_as(chosen, analysing.query(source, query), lambda rows: [query_table(rows)], limit)


@takes(*SITE)
def columns(source: Source, chosen: FormatOption = Format.table) -> Output:
    """Describe each column of the job table.

    Example: `queuewise columns`
    """
    from queuewise.jobs.schema import describe_columns
    from queuewise.views.terminal import query_table

    return rows_as(chosen, describe_columns(), lambda rows: [query_table(rows)])
