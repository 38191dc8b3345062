"""What each user should change."""

from __future__ import annotations

from queuewise.efficiency.findings import NEEDS
from queuewise.jobs.units import counted, number
from queuewise.views.columns import DISPLAYS, RESOURCE_UNITS, Display, describe_name
from queuewise.views.gaps import describe_gap
from queuewise.views.report.blocks import Cell, Prose, Row, Section, Table, cells, shortened
from queuewise.views.report.facts import Facts

_MOST_ROWS = 500


def findings(facts: Facts) -> Section:
    found, settings = facts.findings, facts.settings
    blocks: list[Table | Prose] = []
    if found.is_empty():
        lead = f"None. Findings judge runs of {counted(settings.min_run_seconds // 60, 'minute')} or more."
    else:
        lead = (
            f"{counted(found.height, 'finding')}, the costliest first; for that ranking a GPU counts as "
            f"{settings.cores_per_gpu:g} cores, and {settings.gib_per_core:g} GiB as one. Each line to paste leaves "
            f"{settings.margin:.0%} above the most that any of those jobs used."
        ) + f" The first {_MOST_ROWS} are listed." * (found.height > _MOST_ROWS)
        rows = [
            Row(
                [
                    *cells(finding, ["finding", "username"]),
                    Cell(
                        shortened(describe_name(finding), 24),
                        note=f"such as {finding['example_job_id'] or 'one without id'}",
                    ),
                    Cell(number(finding["wasted_hours"]), -rank, note=RESOURCE_UNITS[finding["resource"]]),
                    Cell(
                        finding["evidence"],
                        note=finding["advice"].removesuffix(finding["directive"]),
                        code=finding["directive"],
                    ),
                ]
            )
            for rank, finding in enumerate(found.head(_MOST_ROWS).iter_rows(named=True))
        ]
        columns = [DISPLAYS["finding"], DISPLAYS["username"], Display("Jobs"), Display("Waste", numeric=True)]
        blocks.append(Table([*columns, Display("What happened, and what to change")], rows))
    if gap := describe_gap(facts.jobs, NEEDS):
        blocks.append(Prose([f"Some findings cannot be made. {gap}"], "gap"))
    return Section("Findings", lead, blocks)
