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
from queuewise.jobs.schema import TIME
from queuewise.simulation.estimates import SOURCES
from queuewise.simulation.policies import Recipe
from queuewise.simulation.replay import replay
from queuewise.simulation.selection import Selection
from queuewise.simulation.utility import generate, values, with_own
from queuewise.simulation.workload import Workload, by_job_id

_SHORTEST_RUN_SECONDS = 10
_WAIT, _RUN = col("wait_seconds"), col("run_seconds")
_MEASURES = {
    "jobs": pl.len().cast(pl.Int64),
    "mean_wait_seconds": _WAIT.mean(),
    "p95_wait_seconds": _WAIT.quantile(0.95, "linear"),
    "max_wait_seconds": _WAIT.max(),
    "mean_bounded_slowdown": ((_WAIT + _RUN) / _RUN.clip(lower_bound=_SHORTEST_RUN_SECONDS)).clip(lower_bound=1).mean(),
    "expansion_factor_quartiles": pl.concat_list(
        ((_WAIT + _RUN) / _RUN).quantile(q, "linear") for q in (0.25, 0.5, 0.75)
    ),
    "aggregate_utility": col("utility").sum(),
}
_SOLVING = {"rounds": pl.Int64, "solve_seconds": pl.Float64, "depth_hit": pl.Int64, "gap": pl.Float64}


@dataclass(frozen=True)
class Comparison:
    summary: pl.DataFrame
    """A row for each policy."""
    selection: Selection
    workload: Workload
    starts: Mapping[str, Integers]

    def schedule_of(self, policy: str) -> pl.DataFrame:
        """A row for each job, be it `reported` or not."""
        return _schedule(self.selection, self.workload, self.starts[policy])


def prepare(
    selection: Selection,
    settings: SimulationSettings,
    estimates: str | pl.DataFrame = "limit",
    front: Sequence[str] = (),
    own_utility: pl.DataFrame | None = None,
) -> Workload:
    """`estimates` is one of SOURCES, or each job_id's prediction. `own_utility` is the points of users' functions."""
    if isinstance(estimates, str):
        estimate, predicted = SOURCES[estimates], estimates == "last-2"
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
    return Workload(known, selection.cpus, utility, settings, predicted, unpredicted)


def compare(
    selection: Selection,
    workload: Workload,
    policies: Mapping[str, Recipe],
    progress: Callable[[str, int | None], None] = lambda *_: None,
) -> Comparison:
    """The figures are those of the jobs that are `reported`. `progress` gets a policy and its ended jobs."""
    run_seconds = selection.jobs["run_seconds"].to_numpy(writable=True)
    reported = np.flatnonzero(selection.jobs["reported"].to_numpy())
    worth_at_once = float(values(workload.utility, reported, run_seconds[reported]).sum())
    rows, starts = [], {}
    for name, recipe in policies.items():
        done = replay(workload, run_seconds, recipe, partial(progress, name))
        starts[name] = done.start
        schedule = _schedule(selection, workload, done.start)
        measures = schedule.lazy().filter("reported").select(policy=pl.lit(name), **_MEASURES).collect()
        rows.append(
            measures.with_columns(
                utility_share=col("aggregate_utility") / (worth_at_once or pl.lit(None, pl.Float64)),
                utilization=pl.lit(_utilization(schedule, selection.cpus)),
                **{key: pl.lit(getattr(done, key), dtype) for key, dtype in _SOLVING.items()},
            )
        )
    return Comparison(pl.concat(rows), selection, workload, starts)


def _schedule(selection: Selection, workload: Workload, starts: Integers) -> pl.DataFrame:
    jobs = selection.jobs.with_columns(start=starts).with_columns(wait_seconds=col("start") - col("arrival"))
    turnaround = (jobs["wait_seconds"] + jobs["run_seconds"]).to_numpy()
    return jobs.with_columns(
        end=col("start") + _RUN, utility=values(workload.utility, np.arange(jobs.height), turnaround)
    )


def _utilization(schedule: pl.DataFrame, cpus: int) -> float:
    """Of the whole machine, from the first reported job's arrival to the last one's end."""
    first, last = schedule.select(col("arrival").filter("reported").min(), col("end").filter("reported").max()).row(0)
    return float(schedule.select(busy_cpu_seconds(first, last)).item() / cpus / (last - first))


def busy_cpu_seconds(since: int, until: int) -> pl.Expr:
    return ((col("end").clip(since, until) - col("start").clip(since, until)) * col("cpus").cast(pl.Float64)).sum()


def as_time(epoch_seconds: str) -> pl.Expr:
    return (col(epoch_seconds) * 1_000_000).cast(TIME)
