"""Say by how much a scenario changes the mean wait, and whether that figure can be relied on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import polars as pl
from polars import col

from queuewise.config.machine import Machine
from queuewise.config.scenario import BASELINE, Scenario
from queuewise.simulation.calibration.causes import CAUSES
from queuewise.simulation.calibration.judging import Calibration
from queuewise.simulation.calibration.readings import HOLDS

FAIR_RATIOS = 0.8, 1.25
MOST_FORTNIGHT_ERROR = 0.5
_LEAST_USED_SHARE = 0.8
DOUBTS = ("no_waits", "poor_fit", "unexplained", "unused_size", "smaller_machine", "more_load", "jobs_left_out")
"""The reasons for which a change has only a direction."""
# By whether the wait was never longer, and never shorter.
_DIRECTIONS = {(True, True): "same", (True, False): "shorter", (False, True): "longer", (False, False): "unclear"}
_CHANGE = pl.Struct(
    {
        "low": pl.Float64,
        "high": pl.Float64,
        "direction": pl.String,
        "reliable": pl.Boolean,
        "doubts": pl.List(pl.String),
    }
)


def doubts_of_fit(ratio: float | None, calibration: Calibration | None) -> list[str]:
    """`ratio` is the baseline's mean wait over the logged one."""
    if ratio is None:
        return ["no_waits"]
    error = calibration.stages["fortnight_error"][-1] or 0 if calibration else 0
    doubts = [] if FAIR_RATIOS[0] <= ratio <= FAIR_RATIOS[1] and error <= MOST_FORTNIGHT_ERROR else ["poor_fit"]
    if calibration:
        whole = calibration.causes.row(0, named=True)
        if whole["unexplained_seconds"] > sum(whole[f"{cause}_seconds"] for cause in CAUSES) / 2:
            doubts.append("unexplained")
        if calibration.used_share < _LEAST_USED_SHARE and calibration.inferred["reduced_capacity"]:
            doubts.append("unused_size")
    return doubts


def answers(
    runs: pl.DataFrame, scenarios: Mapping[str, Scenario], ratio: float | None, calibration: Calibration | None
) -> pl.DataFrame:
    """Give each scenario its `wait_change`, `wait_hours_saved` and `cost`, and tell whether it `is_choice`.

    `runs` has the figures of each `scenario`, `reading` and `run`. `ratio` is as for `doubts_of_fit`.
    """
    before = runs.filter(scenario=BASELINE).select("reading", "run", before="mean_wait_seconds", had="jobs_left_out")
    wait, of_fit = col("mean_wait_seconds"), doubts_of_fit(ratio, calibration)
    change = pl.when(wait == col("before")).then(0.0).when(col("before") > 0).then(wait / col("before") - 1)
    # The wait that a replay with holds still lacks may belong to the jobs too, and no scenario would then change it.
    replayed_share = min(ratio, 1) if ratio and calibration else 1
    diluted = pl.when(reading=HOLDS).then(change * replayed_share)
    ends = (
        runs.join(before, on=["reading", "run"])
        .group_by("scenario")
        .agg(
            low=pl.min_horizontal(change, diluted).min(),
            high=pl.max_horizontal(change, diluted).max(),
            is_never_longer=(wait <= col("before")).all(),
            is_never_shorter=(wait >= col("before")).all(),
            leaves_out=(col("jobs_left_out") > col("had")).any(),
        )
        .rows_by_key("scenario", named=True, unique=True)
    )
    baseline, changes = scenarios[BASELINE], list[dict[str, object] | None]([None])
    for name, scenario in list(scenarios.items())[1:]:
        one = ends[name]
        doubts = [*of_fit, *_doubts_of(scenario, baseline, one["leaves_out"])]
        direction = _DIRECTIONS[one["is_never_longer"], one["is_never_shorter"]]
        changes.append(one | {"direction": direction, "reliable": not doubts, "doubts": doubts})
    are_choices = [name != BASELINE and _is_choice(scenario, baseline) for name, scenario in scenarios.items()]
    costs = pl.Series([_cost(scenario, baseline) for scenario in scenarios.values()], dtype=pl.Float64)
    hours = runs.filter(scenario=BASELINE).select(col("mean_wait_seconds") * col("jobs") / 3600)[0].item()
    low, high = (-hours / replayed_share * col("wait_change").struct[end] for end in ("high", "low"))
    return pl.DataFrame(
        {"wait_change": pl.Series(changes, dtype=_CHANGE), "is_choice": are_choices, "cost": costs}
    ).with_columns(wait_hours_saved=pl.when(low.is_not_null()).then(pl.struct(low=low, high=high)))


def _cost(scenario: Scenario, baseline: Scenario) -> float | None:
    """Return its stated cost, or the price of the nodes that it adds. It is None if a price is missing."""
    if scenario.cost is not None:
        return scenario.cost
    had = {name: group.count for name, group in baseline.nodes.items()}
    added = [(group.count - had.get(name, 0), group.price) for name, group in scenario.nodes.items()]
    prices = [None if price is None else count * price for count, price in added if count > 0]
    return sum(filter(None, prices)) if prices and None not in prices else None


def _doubts_of(scenario: Scenario, baseline: Scenario, leaves_out: bool) -> Iterator[str]:
    """Near its capacity a machine's waits grow without bound, so a small error in that capacity is a large one."""
    if _is_smaller(scenario, baseline):
        yield "smaller_machine"
    if scenario.load.factor > baseline.load.factor:
        yield "more_load"
    if leaves_out:
        yield "jobs_left_out"


def _is_smaller(machine: Machine, other: Machine) -> bool:
    if not (machine.nodes and other.nodes):
        return (machine.cpus or machine.cpu_count) < (other.cpus or other.cpu_count)
    queues = {None, *(queue for group in other.nodes.values() for queue in group.queues)}

    def amounts(of: Machine, queue: str | None) -> tuple[float, float]:
        groups = [of.nodes[name] for name in (of.groups_of(queue) if queue else of.nodes)]
        cpus = sum(one.count * one.speed * one.cpus for one in groups)
        return cpus, sum(one.count * one.speed * one.gpus for one in groups)

    return any(
        new < old for queue in queues for new, old in zip(amounts(machine, queue), amounts(other, queue), strict=True)
    )


def _is_choice(scenario: Scenario, baseline: Scenario) -> bool:
    """A site cannot choose its load, how its users react, or to know the true run times."""
    knows_run_times = scenario.estimates == "true" and baseline.estimates != "true"
    return (scenario.feedback, scenario.load) == (baseline.feedback, baseline.load) and not knows_run_times
