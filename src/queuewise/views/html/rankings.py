"""Users and accounts, the most wasteful first, each opening to its jobs."""

from __future__ import annotations

import polars as pl

from queuewise.efficiency.totals import GROUPINGS
from queuewise.views.columns import DISPLAYS, JOB_COLUMNS, TOTAL_COLUMNS, describe_cost
from queuewise.views.gaps import describe_gap
from queuewise.views.html.blocks import HtmlTable, Row, Section, cells, lacking, table
from queuewise.views.html.facts import Facts


def users(facts: Facts) -> Section:
    return _ranking(facts, "user", "Users")


def accounts(facts: Facts) -> Section:
    return _ranking(facts, "account", "Accounts")


def _ranking(facts: Facts, by: str, title: str) -> Section:
    (key,), whole = GROUPINGS[by], facts.totals.whole
    if gap := describe_gap(facts.known, [key]):
        return lacking(title, gap)
    ranked, count, worst = facts.rankings[by]
    is_rated = whole["unrated_jobs"] < whole["jobs"]
    hidden = set() if is_rated else {"used_core_hours", "unused_core_hours", "inefficient_jobs", "category"}
    hidden |= set() if whole["gpu_hours"] else {"gpu_hours"}
    hidden |= set() if whole["gpu_utilization"] is not None else {"unused_gpu_hours"}
    hidden |= set() if whole["cost_core_hours"] else {"cost_core_hours"}
    names = [key, *_known(ranked, TOTAL_COLUMNS, hidden)]
    job_names, jobs_of = _known(worst, JOB_COLUMNS, hidden | {key}), worst.partition_by(key, as_dict=True)
    rows = []
    for row in ranked.iter_rows(named=True):
        jobs = jobs_of[row[key],]
        caption = f"The {jobs.height} costliest of {row['jobs']:,} jobs" if jobs.height < row["jobs"] else ""
        rows.append(Row(cells(row, names), table(jobs, job_names, caption)))
    measure = (
        f"Ranked by the cost of their waste. {describe_cost(facts.settings)}"
        if whole["cost_core_hours"]
        else "The log shows no waste, so these are ranked by the core-hours that were lost to failure."
    )
    shown = f" The first {ranked.height} of {count:,} are listed." if ranked.height < count else ""
    lead = f"{measure} Select a name to see its jobs, or a heading to sort.{shown}"
    return Section(title, lead, [HtmlTable([DISPLAYS[name] for name in names], rows)])


def _known(rows: pl.DataFrame, names: tuple[str, ...], hidden: set[str]) -> list[str]:
    return [name for name in names if name not in hidden and rows[name].count()]
