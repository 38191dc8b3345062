"""What jobs used, against what they asked for."""

from __future__ import annotations

from queuewise.efficiency.distributions import SHARE_CELLS, TIME_EDGES, Distributions
from queuewise.efficiency.waste import Waste
from queuewise.jobs.units import counted, number, percent
from queuewise.views.gaps import describe_gap
from queuewise.views.html.blocks import Chart, Section, lacking
from queuewise.views.html.charts import heat_map, mark


def cpu_against_memory(facts: Waste, found: Distributions) -> Section:
    title, cells = "CPU against memory use", found.cpu_against_memory
    if cells.is_empty():
        needed = ["cpus", "run_seconds", "memory_bytes", "cpu_seconds", "memory_used_bytes"]
        return lacking(
            title, describe_gap(facts.known, needed) or "No finished job has both its CPU and its memory use."
        )
    edges = [f"{100 * edge // SHARE_CELLS}%" for edge in range(SHARE_CELLS + 1)]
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
        mark(figure, "rect", (0.1 * SHARE_CELLS, 0.5 * SHARE_CELLS), "Inefficient by the default rule")
    lead = (
        "Jobs at the lower left used neither their cores nor their memory. "
        "Those at the upper left held cores for their memory."
    )
    return Section(title, lead, [Chart("Core-hours by CPU efficiency and memory efficiency", figure)])


def requested_against_used_time(facts: Waste, found: Distributions) -> Section:
    title, cells = "Requested against used time", found.limit_against_run.drop("core_hours")
    if cells.is_empty():
        return lacking(
            title, describe_gap(facts.known, ["limit_seconds", "run_seconds"]) or "No job with a limit has finished."
        )
    edges = [*TIME_EDGES, "more"]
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
    low = found.share_far_below_limit
    lead = (
        f"{percent(low)} of finished jobs used under {percent(facts.settings.excess_time_below)} of their time limit. "
        "That costs no core-hours, but a long limit keeps a job out of the gaps in the schedule."
    )
    return Section(title, lead, [Chart("Jobs by time limit and run time", figure)])
