"""The commands that change the store."""

from dataclasses import asdict
from typing import Annotated

import typer

from queuewise.cli.options import FILTERS, READING, SITE, Format, FormatOption, Output, takes
from queuewise.cli.output import counts_as
from queuewise.workflows.source import Source


def _counts(chosen: Format, counts: dict[str, int]) -> Output:
    sentence = "{added:,} jobs added, {updated:,} updated, {unchanged:,} unchanged; {rejected:,} rows rejected."
    kept = ' To see them: queuewise sql "FROM rejected"' if counts["rejected"] else ""
    return counts_as(chosen, counts, sentence.format(**counts) + kept)


@takes(*READING, "cluster", "rule", *SITE)
def ingest(source: Source, chosen: FormatOption = Format.table) -> Output:
    """Add the jobs of log files to the store: all of them or none, and none twice.

    Example: `queuewise ingest jobs.txt --timezone Europe/Oslo`
    """
    if not source.paths:
        raise typer.BadParameter("name a log, or - for standard input", param_hint="LOG")
    from queuewise.workflows import ingesting

    return _counts(chosen, asdict(ingesting.ingest(source)))


@takes("since", "until", "cluster", "timezone", "strict", "rule", *SITE)
def collect(source: Source, chosen: FormatOption = Format.table) -> Output:
    """Run sacct and squeue, and store what has happened since the last time. Safe in cron.

    Example: `queuewise collect --since 2025-01-01`
    """
    from queuewise.workflows import collecting

    return _counts(chosen, asdict(collecting.collect(source)))


@takes(*FILTERS, "timezone", "rule", *SITE)
def reprocess(
    source: Source,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the jobs that would change.")] = False,
    chosen: FormatOption = Format.table,
) -> Output:
    """Rate stored jobs again, after the rule has changed.

    Example: `queuewise reprocess --rule new.sql --since 2025-01-01 --dry-run`
    """
    from queuewise.views.columns import CATEGORIES
    from queuewise.workflows import reprocessing

    done = reprocessing.reprocess(source, dry_run=dry_run)
    lines = [f"{done.changed:,} of {done.jobs:,} jobs {'would change' if dry_run else 'changed'} their rating."]
    lines += [f"  {count:,} from {CATEGORIES[old]} to {CATEGORIES[new]}" for (old, new), count in done.moves.items()]
    return counts_as(chosen, {"jobs": done.jobs, "changed": done.changed}, "\n".join(lines))


@takes(*SITE)
def repair(source: Source) -> Output:
    """Check every file of the store, and rebuild it from the sound ones if any is damaged.

    Example: `queuewise repair`
    """
    from queuewise.workflows import ingesting

    return ["The store was rebuilt.\n" if ingesting.repair(source) else "The store is sound.\n"]
