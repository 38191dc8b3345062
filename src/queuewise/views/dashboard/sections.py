"""The sections that hold a page's main table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import polars as pl
from polars import col

from queuewise.efficiency.findings import NEEDS
from queuewise.efficiency.totals import GROUPINGS
from queuewise.efficiency.waste import Waste
from queuewise.jobs import units
from queuewise.views.columns import (
    DISPLAYS,
    GPU_MODEL_COLUMNS,
    JOB_COLUMNS,
    TOTAL_COLUMNS,
    Display,
    describe_cost,
    priced_columns,
)
from queuewise.views.dashboard.addresses import Parameters, filters_in, link
from queuewise.views.dashboard.listing import Field, Form, Links, PageOfRows, choices, listing
from queuewise.views.gaps import describe_gap
from queuewise.views.html import findings as findings_view
from queuewise.views.html import usage as usage_view
from queuewise.views.html.blocks import Block, HtmlTable, Prose, Row, Section, table_of
from queuewise.views.io_tables import IO_DISPLAYS, shown
from queuewise.views.usage import METHOD, NO_GPUS, SLICES, usage_columns

_USAGE_GROUPINGS = ("month", "day", "quarter", "year", "account", "user", "group", "queue", "qos", "cluster")
_RATINGS = {
    "category": DISPLAYS["category"]._replace(label="Now"),
    "new_category": DISPLAYS["category"]._replace(label="With this rule"),
}


def _efficiency_columns(rows: pl.DataFrame, by: str) -> dict[str, Display]:
    if by == "gpu_model":
        return {name: DISPLAYS[name] for name in GPU_MODEL_COLUMNS}
    names = JOB_COLUMNS if by == "job" else (*(key for key in GROUPINGS[by] if key != "cluster"), *TOTAL_COLUMNS)
    names, has_gpus = (*names, *priced_columns(rows)), bool(rows["gpu_hours"].sum())
    return {name: DISPLAYS[name] for name in names if has_gpus or "gpu" not in name}


def most_wasteful(page: PageOfRows, by: str, parameters: Parameters) -> Section:
    first = listing(page, _efficiency_columns(page.rows, by), parameters)
    table = HtmlTable([heading.display for heading in first.headings], list(map(Row, first.rows)))
    more = Links("", [(f"All {units.counted(page.total, by)}", link("efficiency", parameters, by=by), False)])
    return Section(f"The {by}s that waste the most", blocks=[table, more])


def _groupings(usual: Sequence[str], by: str, gpu_hours: float | None, parameters: Parameters) -> Links:
    return choices("By", "by", [*usual, "gpu_model"] if gpu_hours or by == "gpu_model" else usual, by, parameters)


def efficiency(page: PageOfRows, by: str, waste: Waste, parameters: Parameters) -> Section:
    usual = ("account", "user", "queue", "array", "job")
    groupings = _groupings(usual, by, waste.totals.whole["gpu_hours"], parameters)
    table: Block = listing(page, _efficiency_columns(page.rows, by), parameters)
    if by == "array" and not page.total:
        table = Prose(["None of these jobs is a task of an array."], "gap")
    if by == "gpu_model" and not page.total:
        table = Prose([NO_GPUS], "gap")
    hint = SLICES if by == "gpu_model" else "Select a name to go further down."
    return Section("", f"{describe_cost(waste.settings)} {hint}", [groupings, table])


def findings(page: PageOfRows, waste: Waste, parameters: Parameters) -> Section:
    table = listing(page, findings_view.COLUMNS, parameters, findings_view.finding_cells)
    blocks: list[Block] = [table] if page.total else []
    if gap := describe_gap(waste.known, NEEDS):
        blocks.append(Prose([f"Some findings cannot be made. {gap}"], "gap"))
    return Section("", findings_view.lead(page.total, waste.settings), blocks)


def usage(
    page: PageOfRows,
    by: str,
    whole: pl.DataFrame,
    months: pl.DataFrame,
    zone: str,
    currency: str,
    parameters: Parameters,
) -> Section:
    displays = usage_columns(whole, page.rows.columns[: page.rows.columns.index("jobs")])
    if "parent" in page.rows.columns:
        displays = {"account": displays["account"], "parent": Display("Part of")} | displays
    groupings = _groupings(_USAGE_GROUPINGS, by, float(whole["gpu_hours"].sum()), parameters)
    table = Prose([NO_GPUS], "gap") if by == "gpu_model" and not page.total else listing(page, displays, parameters)
    lead = f"{METHOD} {SLICES}" if by == "gpu_model" else METHOD
    return Section("", lead, [*usage_view.overview(whole, months, zone, currency), groupings, table])


def io(page: PageOfRows, by: str, parameters: Parameters) -> Section:
    table = listing(page, shown(page.rows, IO_DISPLAYS), parameters)
    return Section("", blocks=[choices("By", "by", ("job", "user"), by, parameters), table])


def saved_what_ifs(saved: Mapping[str, float], current: str | None) -> Section:
    if not saved:
        how = Prose(["queuewise whatif --scenario FILE.toml --save NAME"], "code")
        return Section("", "No result is saved yet. Make one on the command line:", [how])
    links = [
        (f"{name} ({datetime.fromtimestamp(time, UTC):%Y-%m-%d})", link("", {}, name=name), name == current)
        for name, time in saved.items()
    ]
    return Section("", blocks=[Links("Saved", links)])


def rule_form(text: str, parameters: Parameters) -> Section:
    hidden = (Field(name, name, value, type="hidden") for name, value in filters_in(parameters).items())
    lead = (
        "Edit the rule, and see which stored jobs it would rate differently. Nothing changes here: to adopt it, save "
        "it as the site's rule, and run queuewise reprocess."
    )
    label = "One expression in MySQL's dialect: 1 is efficient, 2 inefficient, and -1 cannot tell"
    return Section("", lead, [Form([Field("rule", label, text.strip(), type="textarea"), *hidden], "Preview")])


def rule_changes(
    page: PageOfRows, moves: pl.DataFrame, is_inverted: bool, most: int, parameters: Parameters
) -> Section:
    moved = moves.filter(col("category") != col("new_category"))
    count = int(moved["jobs"].sum())
    lead = f"{count:,} of {units.counted(int(moves['jobs'].sum()), 'job')} would be rated differently."
    warning = "This rule rates idle jobs as efficient and busy ones as inefficient. Check whether 1 and 2 are swapped."
    blocks: list[Block] = [Prose([warning] * is_inverted, "gap")]
    if count:
        names = (name for name in JOB_COLUMNS if name not in ("category", "cost_core_hours"))
        displays = {"job_id": DISPLAYS["job_id"]} | _RATINGS | {name: DISPLAYS[name] for name in names}
        totals = table_of(moved, _RATINGS | {name: DISPLAYS[name] for name in ("jobs", "core_hours")}, "")
        blocks += [totals, listing(page, displays, parameters)]
    return Section("What would change", lead + f" The {most:,} largest are listed." * (count > most), blocks)
