"""What scenarios came to, in words and tables, for the terminal and the report alike."""

from __future__ import annotations

from collections.abc import Iterator
from logging import INFO, WARNING
from typing import Any, NamedTuple

import polars as pl
from polars import col
from rich.console import Group, RenderableType

from queuewise.jobs import units
from queuewise.simulation.studies.scenarios import FIGURES, WhatIf
from queuewise.simulation.studies.selection import Selection
from queuewise.views.columns import DISPLAYS, Display
from queuewise.views.replays import left_out, machine_in_words
from queuewise.views.terminal import plain, titled_table

Row = dict[str, Any]

_MOST_FIT_QUEUES, _MOST_OF_A_KIND = 12, 3
_FAIR_RATIOS = 0.67, 1.5


class Titled(NamedTuple):
    title: str
    rows: pl.DataFrame
    displays: dict[str, Display]


def _wait(label: str) -> Display:
    return Display(label, units.duration, numeric=True)


def caveats(found: WhatIf, selection: Selection) -> Iterator[tuple[int, str]]:
    """Sentences, each after its level of logging."""
    rows = found.summary.to_dicts()
    jobs = units.counted(selection.jobs.height, "job")
    yield INFO, f"The baseline replays {jobs} under {rows[0]['policy']} on {machine_in_words(selection)}."
    first, last = selection.jobs.select(pl.from_epoch("arrival").dt.date().gather([0, -1]))["arrival"]
    yield INFO, f"These jobs arrived from {first} to {last}, in UTC."
    yield from ((INFO, note) for note in selection.notes)
    yield from (
        (level, f"{note} They stay out of every scenario, also on a larger machine.")
        for level, note in left_out(selection)
    )
    yield from ((WARNING, f"{row['scenario']}: {doubt}") for row in rows for doubt in _doubts(rows[0], row))


def _doubts(baseline: Row, row: Row) -> Iterator[str]:
    if (more := row["jobs_left_out"] - baseline["jobs_left_out"]) > 0:
        yield f"its machine is too small for {units.counted(more, 'job')}. Leaving them out flatters its waits."
    if row["depth_hit"]:
        yield f"over {row['depth_hit']:,} jobs waited, and later ones were out of the policy's sight. Raise --depth."
    if row is not baseline and row["same_waits"] and (row["cpus"], row["jobs"]) == (baseline["cpus"], baseline["jobs"]):
        yield "every job waits as long as in the baseline. Check that its changes bear on these jobs and this policy."


def trust(found: WhatIf) -> str:
    """How far the baseline is from the log."""
    if found.fit.is_empty():
        return "The log has no waits, so there is no telling how close the baseline is to the real machine."
    whole = found.fit.row(0, named=True)
    simulated, logged = (units.span(whole[name]) for name in ("mean_wait_seconds", "logged_mean_wait_seconds"))
    is_fair = whole["ratio"] is not None and _FAIR_RATIOS[0] <= whole["ratio"] <= _FAIR_RATIOS[1]
    advice = (
        "" if is_fair or simulated == logged else " That is far off, so trust a change's direction more than its size."
    )
    return f"The baseline's mean wait is {simulated}, and the log's is {logged}.{advice}"


def fit_table(found: WhatIf) -> Titled:
    rows = found.fit.filter(pl.int_range(pl.len()).over("by") < _MOST_FIT_QUEUES).with_columns(
        name=pl.when(by="queue").then("queue " + col("name")).otherwise("name")
    )
    displays = {
        "name": Display("Group"),
        "jobs": DISPLAYS["jobs"],
        "logged_mean_wait_seconds": _wait("Logged mean wait"),
        "mean_wait_seconds": _wait("Simulated mean wait"),
        "ratio": Display("Simulated / logged", lambda ratio: units.UNKNOWN if ratio is None else f"{ratio:,.2f}", True),
        "logged_p95_wait_seconds": _wait("Logged 95th percentile"),
        "p95_wait_seconds": _wait("Simulated 95th percentile"),
    }
    return Titled("How far the baseline is from the log", rows, displays)


def overview(found: WhatIf) -> Titled:
    names = ["scenario", "policy", "jobs", *FIGURES[:5], "utility_share"]
    return Titled("The scenarios", found.summary, {name: DISPLAYS[name] for name in names})


def _figures(before: Row, after: Row) -> list[str]:
    reacting = after["mean_lateness_seconds"] is not None or before["mean_lateness_seconds"] is not None
    return [
        name for name in FIGURES if (after[name], before[name]) != (None, None) and (reacting or name != "jobs_per_day")
    ]


def is_clear(before: Row, after: Row, name: str) -> bool:
    one, other = before["ranges"][name], after["ranges"][name]
    return bool(one["low"] > other["high"] or one["high"] < other["low"])


def _change(before: Row, after: Row, name: str, runs: int) -> str:
    if before[name] is None or after[name] is None:
        return units.UNKNOWN
    if before[name] == after[name]:
        return "none"
    difference = after[name] - before[name]
    if name.startswith("utilization") or name == "utility_share":
        amount = f"{100 * difference:+z.1f} points"
    elif name == "mean_lateness_seconds" or not before[name]:
        amount = "+" * (difference > 0) + DISPLAYS[name].write(difference)
    else:
        amount = f"{difference / before[name]:+z,.{int(abs(difference) < 0.1 * before[name])}%}"
    return amount if runs == 1 or is_clear(before, after, name) else f"{amount}, within the noise"


def figure_table(found: WhatIf, scenario: Row) -> Titled:
    baseline = found.summary.row(0, named=True)

    def cells(row: Row, name: str) -> tuple[str, str]:
        write, ends = DISPLAYS[name].write, row["ranges"][name]
        return write(row[name]), "" if row[name] is None else f"{write(ends['low'])} to {write(ends['high'])}"

    rows = [
        (
            DISPLAYS[name].label,
            *cells(baseline, name),
            *cells(scenario, name),
            _change(baseline, scenario, name, found.runs),
        )
        for name in _figures(baseline, scenario)
    ]
    labels = {
        "figure": "Figure",
        "before": "Baseline",
        "range before": "Range",
        "after": "Scenario",
        "range": "Range",
        "change": "Change",
    }
    displays = {
        key: Display(label, numeric=key not in ("figure", "change"))
        for key, label in labels.items()
        if found.runs > 1 or label != "Range"
    }
    return Titled(heading(scenario), pl.DataFrame(rows, list(labels), orient="row"), displays)


def heading(scenario: Row) -> str:
    return ": ".join(filter(None, (scenario["scenario"], scenario["description"])))


def affected(scenario: Row) -> str:
    sooner, later = units.percent(scenario["sooner_share"]), units.percent(scenario["later_share"])
    cut = f" The trimmed limit kills {units.counted(scenario['jobs_cut'], 'job')}, run again with the old one."
    shares = f"{sooner} of the jobs wait over a minute less, and {later} over a minute more."
    return shares + cut * bool(scenario["jobs_cut"])


def winners_and_losers(found: WhatIf, scenario: Row) -> Titled:
    """Those whose change is beyond the noise, and comes to the most hours."""
    clear = found.changes.filter("clear", scenario=scenario["scenario"])
    sides = clear.with_columns(side=pl.when(col("hours_gained") > 0).then(pl.lit("gains")).otherwise(pl.lit("loses")))
    rows = (
        sides.filter(col("hours_gained").abs().rank("ordinal", descending=True).over("by", "side") <= _MOST_OF_A_KIND)
        .sort("side", "by", -col("hours_gained").abs())
        .with_columns(who=pl.when(by="size").then("jobs of " + col("name")).otherwise(col("by") + " " + col("name")))
        .with_columns(col("hours_gained").abs())
    )
    displays = {
        **{"side": Display(""), "who": Display("Who"), "jobs": DISPLAYS["jobs"]},
        **{"baseline_mean_wait_seconds": _wait("Mean wait before"), "mean_wait_seconds": _wait("Mean wait after")},
        "hours_gained": Display("Hours in all", units.number, numeric=True),
    }
    return Titled("Who gains and who loses most", rows, displays)


def ranges_in_words(found: WhatIf) -> str:
    if found.runs == 1:
        return "There was one run, so chance may explain any change. For a range, set runs to 5."
    return (
        f"A range is over {found.runs} runs: the one shown, and others with each arrival up to a minute later, and "
        "other weeks drawn for a changed load. "
        "A change is within the noise where the two ranges overlap."
    )


NOBODY = "No queue, size, account or user gains or loses beyond the noise."


def scenario_tables(found: WhatIf) -> Iterator[RenderableType]:
    yield plain(trust(found))
    yield plain("")
    if found.fit.height:
        yield titled_table(*fit_table(found))
    yield titled_table(*overview(found))
    for scenario in found.summary[1:].to_dicts():
        yield titled_table(*figure_table(found, scenario))
        changes = winners_and_losers(found, scenario)
        yield plain(affected(scenario))
        yield titled_table(*changes) if changes.rows.height else Group(plain(NOBODY), plain(""))
    yield plain(ranges_in_words(found))
