"""What jobs used, against what they asked for."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.jobs.units import counted, number, percent
from queuewise.views.gaps import describe_gap
from queuewise.views.html.blocks import Chart, Section, lacking
from queuewise.views.html.charts import heat_map, mark
from queuewise.views.html.facts import Waste

_SHARE_CELLS = 10
_HOUR, _DAY = 3600, 86400
_TIME_EDGES = {
    **{"0": 0, "1 min": 60, "5 min": 300, "15 min": 900, "30 min": 1800},
    **{f"{hours} h": hours * _HOUR for hours in (1, 2, 4, 8, 12)},
    **{f"{days} d": days * _DAY for days in (1, 2, 4, 7)},
}


def cpu_against_memory(facts: Waste) -> Section:
    title = "CPU against memory use"

    def cell(name: str) -> pl.Expr:
        return (col(name) * _SHARE_CELLS).floor().clip(0, _SHARE_CELLS - 1).cast(pl.Int64)

    cells = (
        facts.jobs.filter(col("core_hours") > 0)
        .drop_nulls(["cpu_efficiency", "memory_efficiency"])
        .group_by(cell("cpu_efficiency"), cell("memory_efficiency"))
        .agg(col("core_hours").sum(), pl.len())
        .collect()
    )
    if cells.is_empty():
        needed = ["cpus", "run_seconds", "memory_bytes", "cpu_seconds", "memory_used_bytes"]
        return lacking(
            title, describe_gap(facts.jobs, needed) or "No finished job has both its CPU and its memory use."
        )
    edges = [f"{100 * edge // _SHARE_CELLS}%" for edge in range(_SHARE_CELLS + 1)]
    figure = heat_map(
        [
            (
                x,
                y,
                hours,
                f"CPU {edges[x]} to {edges[x + 1]}, memory {edges[y]} to {edges[y + 1]}<br>"
                f"{number(hours)} core-hours in {counted(jobs, 'job')}",
            )
            for x, y, hours, jobs in cells.iter_rows()
        ],
        ("Share of the allocated CPU time that was used", edges),
        ("Peak share of the allocated memory", edges),
        "Core-hours",
    )
    if facts.rule.origin is None and facts.rated_by_current_rule:
        mark(figure, "rect", (0.1 * _SHARE_CELLS, 0.5 * _SHARE_CELLS), "Inefficient by the default rule")
    lead = (
        "Jobs at the lower left used neither their cores nor their memory. "
        "Those at the upper left held cores for their memory."
    )
    return Section(title, lead, [Chart("Core-hours by CPU efficiency and memory efficiency", figure)])


def requested_against_used_time(facts: Waste) -> Section:
    title = "Requested against used time"
    jobs = facts.jobs.select("limit_seconds", "run_seconds", "time_efficiency").drop_nulls().collect()
    if jobs.is_empty():
        return lacking(
            title, describe_gap(facts.jobs, ["limit_seconds", "run_seconds"]) or "No job with a limit has finished."
        )

    def cell(seconds: pl.Expr) -> pl.Expr:
        # A cell includes its upper edge, since limits are round numbers.
        return pl.sum_horizontal(seconds > edge for edge in list(_TIME_EDGES.values())[1:])

    # A job that is killed at its limit runs a little past it.
    used = pl.when(col("run_seconds") <= col("limit_seconds") + 300).then(
        pl.min_horizontal("run_seconds", "limit_seconds")
    )
    cells = jobs.group_by(x=cell(col("limit_seconds")), y=cell(used.otherwise("run_seconds"))).len()
    edges = [*_TIME_EDGES, "more"]
    figure = heat_map(
        [
            (
                x,
                y,
                count,
                f"Asked for {edges[x]} to {edges[x + 1]}, ran {edges[y]} to {edges[y + 1]}<br>{counted(count, 'job')}",
            )
            for x, y, count in cells.iter_rows()
        ],
        ("Time limit requested", edges),
        ("Run time", edges),
        "Jobs",
    )
    mark(figure, "line", (len(edges) - 1, len(edges) - 1), "Ran for all of its limit")
    low = jobs.select((col("time_efficiency") < facts.settings.excess_time_below).mean()).item()
    lead = (
        f"{percent(low)} of finished jobs used under {percent(facts.settings.excess_time_below)} of their time limit. "
        "That costs no core-hours, but a long limit keeps a job out of the gaps in the schedule."
    )
    return Section(title, lead, [Chart("Jobs by time limit and run time", figure)])
