"""The commands that change the store."""

from __future__ import annotations

from dataclasses import asdict

import click

import queuewise
from queuewise import views
from queuewise.cli.command import Output, command
from queuewise.cli.options import CLUSTER, FILTERS, FORMAT, PERIOD, READING, RULE, SITE, STRICT, TIMEZONE
from queuewise.cli.output import counts_as
from queuewise.query.source import Source


def _counts(chosen: str, counts: dict[str, int]) -> Output:
    sentence = "Jobs added: {added:,}; updated: {updated:,}; unchanged: {unchanged:,}. Rows rejected: {rejected:,}."
    kept = ' To see them: queuewise sql "FROM rejected"' if counts["rejected"] else ""
    return counts_as(chosen, counts, sentence.format(**counts) + kept)


@command(
    click.Argument(["logs"], nargs=-1, required=True, metavar="LOG..."),
    *(FORMAT, RULE, *READING, CLUSTER, *SITE),
    example="queuewise ingest jobs.txt --timezone Europe/Oslo",
)
def ingest(source: Source, chosen: str) -> Output:
    """Add the jobs of logs to the store: all or none, and none twice.

    LOG is a file, a folder, an archive, or - for standard input. NAME=LOG names its cluster."""
    return _counts(chosen, asdict(queuewise.ingest(source)))


@command(*PERIOD, CLUSTER, TIMEZONE, STRICT, FORMAT, RULE, *SITE, example="queuewise collect --since 2025-01-01")
def collect(source: Source, chosen: str) -> Output:
    """Store what sacct and squeue have seen since the last time.

    It is safe in cron. The first run goes back 30 days, unless --since says otherwise."""
    return _counts(chosen, asdict(queuewise.collect(source)))


@command(
    click.Option(["--dry-run"], is_flag=True, help="Only count the jobs that would change."),
    *(RULE, FORMAT, *FILTERS, TIMEZONE, *SITE),
    example="queuewise reprocess --since 2025-01-01 --dry-run",
)
def reprocess(source: Source, dry_run: bool, chosen: str) -> Output:
    """Rate stored jobs again, after the rule has changed."""
    done = queuewise.reprocess(source, dry_run=dry_run)
    lines = [f"{done.changed:,} of {done.jobs:,} jobs {'would change' if dry_run else 'changed'} their rating."]
    names = views.columns.CATEGORIES
    lines += [f"  {count:,} from {names[old]} to {names[new]}" for (old, new), count in done.moves.items()]
    return counts_as(chosen, {"jobs": done.jobs, "changed": done.changed}, "\n".join(lines))


@command(*SITE, example="queuewise repair")
def repair(source: Source) -> Output:
    """Check the store, and rebuild it from its sound files if it is damaged."""
    return ["The store was rebuilt.\n" if queuewise.repair(source) else "The store is sound.\n"]


COMMANDS = (collect, ingest, reprocess, repair)
