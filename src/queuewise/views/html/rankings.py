"""Users and accounts, the most wasteful first, each opening to its jobs."""

from __future__ import annotations

import polars as pl

from queuewise.efficiency.summary import TOTALS, WORST_FIRST
from queuewise.views.columns import DISPLAYS, TOTAL_COLUMNS, describe_cost
from queuewise.views.gaps import describe_gap
from queuewise.views.html.blocks import MOST_LISTED, HtmlTable, Row, Section, cells, lacking, table
from queuewise.views.html.facts import Facts

# These keep the file small enough to mail, however many jobs there are.
_MOST_JOBS_IN_A_ROW = 20
_MOST_JOBS_IN_ALL = 4000

_JOB_COLUMNS = (
    *("job_id", "username", "name", "state", "category", "cpus", "run_seconds", "core_hours", "cost_core_hours"),
    *("cpu_efficiency", "memory_efficiency", "gpu_utilization", "time_efficiency"),
)


def users(facts: Facts) -> Section:
    return _ranking(facts, "username", "Users")


def accounts(facts: Facts) -> Section:
    return _ranking(facts, "account", "Accounts")


def _ranking(facts: Facts, key: str, title: str) -> Section:
    if gap := describe_gap(facts.jobs, [key]):
        return lacking(title, gap)
    everyone = facts.jobs.group_by(key).agg(**TOTALS).sort(key).collect()
    is_rated = facts.totals["unrated_jobs"] < facts.totals["jobs"]
    ranked = everyone.sort(WORST_FIRST, descending=True, nulls_last=True, maintain_order=True).head(MOST_LISTED)
    hidden = set() if is_rated else {"used_core_hours", "unused_core_hours", "inefficient_jobs", "category"}
    hidden |= set() if facts.totals["gpu_hours"] else {"gpu_hours"}
    hidden |= set() if facts.totals["gpu_utilization"] is not None else {"unused_gpu_hours"}
    hidden |= set() if facts.totals["cost_core_hours"] else {"cost_core_hours"}
    names = [key, *_known(ranked.lazy(), TOTAL_COLUMNS, hidden)]
    job_names = _known(facts.jobs, _JOB_COLUMNS, hidden | {key})
    worst = _worst_jobs(facts.jobs, ranked.select(key), job_names)
    rows = []
    for row in ranked.iter_rows(named=True):
        jobs = worst[row[key],]
        caption = f"The {jobs.height} costliest of {row['jobs']:,} jobs" if jobs.height < row["jobs"] else ""
        rows.append(Row(cells(row, names), table(jobs, job_names, caption)))
    measure = (
        f"Ranked by the cost of their waste. {describe_cost(facts.settings)}"
        if facts.totals["cost_core_hours"]
        else "The log shows no waste, so these are ranked by the core-hours that were lost to failure."
    )
    shown = f" The first {ranked.height} of {everyone.height:,} are listed." * (ranked.height < everyone.height)
    lead = f"{measure} Select a name to see its jobs, or a heading to sort.{shown}"
    return Section(title, lead, [HtmlTable([DISPLAYS[name] for name in names], rows)])


def _known(rows: pl.LazyFrame, names: tuple[str, ...], hidden: set[str]) -> list[str]:
    counts = rows.select(pl.col(names).count()).collect()
    return [name for name in names if name not in hidden and counts[name].item()]


def _worst_jobs(jobs: pl.LazyFrame, owners: pl.DataFrame, names: list[str]) -> dict[tuple[object, ...], pl.DataFrame]:
    key, each = owners.columns[0], min(_MOST_JOBS_IN_A_ROW, _MOST_JOBS_IN_ALL // owners.height)
    numbered, order = jobs.with_row_index(), [*WORST_FIRST, pl.col("index")]
    picked = numbered.group_by(key).agg(pl.col("index").top_k_by(order, each)).collect()
    rows = picked.join(owners, on=key, how="semi", nulls_equal=True)["index"].explode()
    worst = numbered.filter(pl.col("index").is_in(rows.implode())).sort(order, descending=True)
    return (
        worst.select(key, *names, "gpu_utilization_is_peak", "memory_is_lower_bound")
        .collect()
        .partition_by(key, as_dict=True)
    )
