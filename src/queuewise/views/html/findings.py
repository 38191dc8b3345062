"""What each user should change."""

from __future__ import annotations

from typing import Any

import polars as pl

from queuewise.config import FindingSettings
from queuewise.efficiency.findings import NEEDS
from queuewise.jobs.units import counted, number
from queuewise.views.columns import (
    DISPLAYS,
    RESOURCE_UNITS,
    Display,
    describe_advice,
    describe_cost,
    describe_name,
    describe_waste,
    with_clusters_shown,
)
from queuewise.views.gaps import describe_gap
from queuewise.views.html.blocks import MOST_LISTED, Cell, HtmlTable, Prose, Row, Section, cells, lack
from queuewise.views.html.facts import Facts
from queuewise.views.html.mentions import Phrase, mention

COLUMNS = {
    "finding": DISPLAYS["finding"],
    "username": DISPLAYS["username"],
    "name": Display("Jobs"),
    "cost_core_hours": Display("Waste", numeric=True),
    "evidence": Display("What happened, and what to change"),
}


def findings(facts: Facts) -> Section:
    found = with_clusters_shown(facts.findings)
    rows = [Row(finding_cells(finding, rank)) for rank, finding in enumerate(found.head(MOST_LISTED).to_dicts())]
    blocks: list[HtmlTable | Prose] = [HtmlTable(list(COLUMNS.values()), rows)] if rows else []
    if gap := describe_gap(facts.known, NEEDS):
        blocks.append(lack(f"Some findings cannot be made. {gap}"))
    listed = f" The first {MOST_LISTED} are listed." * (found.height > MOST_LISTED)
    return Section("Findings", lead(found.height, facts.settings) + listed, blocks)


def lead(count: int, settings: FindingSettings) -> str:
    if not count:
        return f"None. Findings judge runs of {counted(settings.min_run_seconds // 60, 'minute')} or more."
    return (
        f"{counted(count, 'finding')}, the costliest first. {describe_cost(settings)} A finding has a line to paste "
        "only where enough runs show that it is safe."
    )


def advice_table(found: pl.DataFrame, *, with_jobs: bool = False) -> HtmlTable:
    """Lay out one user's findings."""
    names = ("finding", "name", "evidence") if with_jobs else ("finding", "evidence")
    rows = []
    for finding in with_clusters_shown(found).to_dicts():
        each = dict(zip(COLUMNS, finding_cells(finding), strict=True))
        each["finding"] = each["finding"]._replace(note=describe_waste(finding))
        rows.append(Row([each[name] for name in names]))
    return HtmlTable([COLUMNS[name] for name in names], rows, is_excerpt=with_jobs)


def finding_cells(finding: dict[str, Any], rank: int = 0) -> list[Cell]:
    example = mention(finding, "example_job_id", finding["example_job_id"] or "one without id")
    return [
        cells(finding, ["finding"])[0]._replace(note=finding["finding_id"]),
        *cells(finding, ["username"]),
        Cell(describe_name(finding, 24), note=Phrase("such as ", example)),
        Cell(number(finding["wasted_hours"]), -rank, note=RESOURCE_UNITS[finding["resource"]]),
        Cell(finding["evidence"], note=describe_advice(finding), code=finding["directive"] or ""),
    ]
