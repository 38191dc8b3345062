"""Replay the same jobs under several policies, and say what users got from each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers
from queuewise.config import SimulationSettings
from queuewise.errors import SimulationError
from queuewise.simulation.estimates import PREDICTED, SOURCES
from queuewise.simulation.kernel.workload import Workload, by_job_id
from queuewise.simulation.policies.recipe import Recipe
from queuewise.simulation.replay import replay
from queuewise.simulation.studies.selection import Selection
from queuewise.simulation.utility import generate, values, with_own

_SHORTEST_RUN_SECONDS = 10
SUMMARY = pl.Schema(
    {
        **{"policy": pl.String(), "jobs": pl.Int64(), "mean_wait_seconds": pl.Float64()},
        **{"p95_wait_seconds": pl.Float64(), "max_wait_seconds": pl.Int64(), "mean_bounded_slowdown": pl.Float64()},
        **{"expansion_factor_quartiles": pl.List(pl.Float64), "aggregate_utility": pl.Float64()},
        **{"utility_share": pl.Float64(), "utilization": pl.Float64(), "rounds": pl.Int64()},
        **{"solve_seconds": pl.Float64(), "depth_hit": pl.Int64(), "gap": pl.Float64()},
        **{"cpus": pl.Int64(), "jobs_left_out": pl.Int64()},
        **dict.fromkeys(("utilization_of_gpus", "jobs_per_day", "mean_lateness_seconds"), pl.Float64()),
    }
)


@dataclass(frozen=True)
class Comparison:
    summary: pl.DataFrame
    """A row for each policy."""
    selection: Selection
    workload: Workload
    starts: Mapping[str, Integers]
    arrivals: Mapping[str, Integers]
    """Where they are not the selection's, because users react or jobs have waited before."""
    runs: Mapping[str, Integers]
    """The run times, where the nodes' speeds change them."""

    def times_of(self, policy: str, *only: str) -> pl.DataFrame:
        """`only` these other columns saves memory: Polars may copy all of a frame that gains one."""
        jobs = self.selection.jobs.select(*only, "arrival") if only else self.selection.jobs
        jobs = jobs.with_columns(start=self.starts[policy], arrival=self.arrivals.get(policy, col("arrival")))
        if policy in self.runs and "run_seconds" in jobs.columns:
            jobs = jobs.with_columns(run_seconds=self.runs[policy])
        return jobs.with_columns(wait_seconds=col("start") - col("arrival"))

    def schedule_of(self, policy: str) -> pl.DataFrame:
        """A row for each job, be it `reported` or not."""
        jobs = self.times_of(policy).with_columns(end=col("start") + col("run_seconds"))
        turnaround = (jobs["end"] - jobs["arrival"]).to_numpy()
        return jobs.with_columns(utility=values(self.workload.utility, np.arange(jobs.height), turnaround))


def prepare(
    selection: Selection,
    settings: SimulationSettings,
    estimates: str | pl.DataFrame = "limit",
    front: Sequence[str] = (),
    own_utility: pl.DataFrame | None = None,
) -> Workload:
    """`estimates` is one of SOURCES, or each job_id's prediction. `own_utility` is the points of users' functions."""
    if isinstance(estimates, str):
        estimate, predicted = SOURCES[estimates], estimates in ("last-2", PREDICTED)
        if estimates == PREDICTED:
            estimate = (estimate * settings.predicted_share).round().clip(lower_bound=1).cast(pl.Int64)
    else:
        job_ids, seconds = estimates
        estimate, predicted = by_job_id(job_ids, seconds.round().clip(lower_bound=1).cast(pl.Int64)), True
    turns = pl.int_range(-len(front), 0, dtype=pl.Int32, eager=True)
    turn = by_job_id(pl.Series(front), turns) if front else pl.lit(None, pl.Int32)
    jobs = selection.jobs.with_columns(estimate_seconds=estimate, turn=turn)
    unpredicted = jobs["estimate_seconds"].null_count()
    jobs = jobs.with_columns(estimate_seconds=pl.min_horizontal("estimate_seconds", "limit_seconds"))
    utility = generate(jobs, settings)
    if own_utility is not None:
        job_ids = own_utility["job_id"].unique()
        utility = with_own(utility, jobs.select(by_job_id(job_ids, job_ids)).to_series(), own_utility)
    known = jobs.drop("run_seconds", "queued_seconds")
    exact = isinstance(estimates, str) and estimates == "true"
    share = settings.predicted_share if isinstance(estimates, str) and estimates == PREDICTED else None
    return Workload(
        known,
        selection.cpus,
        utility,
        settings,
        predicted,
        exact,
        unpredicted,
        share,
        selection.machine,
        selection.think,
    )


def compare(
    selection: Selection,
    workload: Workload,
    policies: Mapping[str, Recipe],
    progress: Callable[[str, int | None], None] = lambda *_: None,
    known_starts: Integers | None = None,
) -> Comparison:
    """The figures are those of the jobs that are `reported`. `progress` gets a policy and its ended jobs.

    `known_starts` take the place of the replay's own, where they are not -1.
    """
    for name, recipe in policies.items():
        if recipe.needs_pool and not workload.machine.is_plain_pool:
            raise SimulationError(
                f"{name} plans for one pool of CPUs, and this machine has nodes, limits or downtime. "
                "Choose another, or give --cpus."
            )
        if recipe.rehearses and workload.think is not None:
            raise SimulationError(f"{name} must know every arrival in advance, so it does not go with feedback.")
        if recipe.most_jobs and workload.count > recipe.most_jobs:
            raise SimulationError(
                f"{name} takes at most {recipe.most_jobs} jobs, and there are {workload.count:,}. "
                "Cut some out first, with `queuewise export --since TIME --until TIME -o few.csv`."
            )
    setting = {"cpus": selection.cpus, "jobs_left_out": sum(selection.left_out.values())}
    measure = _Measure(selection, workload)
    rows, starts, arrivals, runs = [], {}, {}, {}
    for name, recipe in policies.items():
        solving = replay(workload, measure.run_seconds, recipe, partial(progress, name))._asdict()
        starts[name], arrival = solving.pop("start"), solving.pop("arrival")
        run_seconds = solving.pop("run_seconds")
        if known_starts is not None:
            starts[name] = np.where(known_starts == -1, starts[name], known_starts)
        if selection.machine.has_speeds:
            runs[name] = run_seconds
        if workload.think is not None or selection.has_waited:
            arrivals[name] = arrival = arrival - selection.waited_seconds
        rows.append({"policy": name, **measure.of(arrival, starts[name], run_seconds), **solving, **setting})
    return Comparison(pl.DataFrame(rows, schema=SUMMARY), selection, workload, starts, arrivals, runs)


class _Measure:
    def __init__(self, selection: Selection, workload: Workload) -> None:
        self._size, self._utility = selection.cpus, workload.utility
        self._selection, self._cpus = selection, selection.jobs["cpus"].to_numpy()
        self._all_gpus, self._reacting = selection.machine.gpu_count, workload.think is not None
        self._gpus = selection.jobs["gpus"].fill_null(0).to_numpy() if self._all_gpus else None
        self._reported = np.flatnonzero(selection.jobs["reported"].to_numpy())
        self.run_seconds = selection.jobs["run_seconds"].to_numpy(writable=True)
        self._worth_at_once = values(self._utility, self._reported, self.run_seconds[self._reported]).sum()

    def of(self, arrival: Integers, starts: Integers, run_seconds: Integers) -> dict[str, object]:
        reported, ends = self._reported, starts + run_seconds
        wait, run = (starts - arrival)[reported], run_seconds[reported]
        turnaround = wait + run
        utility = values(self._utility, reported, turnaround).sum()
        at_once = (
            values(self._utility, reported, run).sum() if self._selection.machine.has_speeds else self._worth_at_once
        )
        # Of the whole machine, from the first reported job's arrival to the last one's end.
        span = arrival[reported].min(), ends[reported].max()
        return {
            "jobs": len(reported),
            "mean_wait_seconds": wait.mean(),
            "p95_wait_seconds": np.quantile(wait, 0.95),
            "max_wait_seconds": wait.max(),
            "mean_bounded_slowdown": np.maximum(1, turnaround / np.maximum(run, _SHORTEST_RUN_SECONDS)).mean(),
            "expansion_factor_quartiles": np.quantile(turnaround / run, [0.25, 0.5, 0.75]).tolist(),
            "aggregate_utility": utility,
            "utility_share": utility / at_once if at_once else None,
            "utilization": cpus_busy(starts, ends, self._cpus, *span) / self._size,
            "utilization_of_gpus": None
            if self._gpus is None
            else cpus_busy(starts, ends, self._gpus, *span) / self._all_gpus,
            "jobs_per_day": len(reported) / (span[1] - span[0]) * 86_400,
            "mean_lateness_seconds": self._lateness(arrival)[reported].mean() if self._reacting else None,
        }

    def _lateness(self, arrival: Integers) -> Integers:
        logged: Integers = self._selection.jobs["arrival"].to_numpy()
        return arrival + self._selection.waited_seconds - logged


def cpus_busy(starts: Integers, ends: Integers, cpus: Integers, since: int, until: int) -> float:
    """On average over this time."""
    return float(((ends.clip(since, until) - starts.clip(since, until)) / (until - since) * cpus).sum())
