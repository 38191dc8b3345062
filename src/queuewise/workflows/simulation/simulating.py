"""Replay a history under scheduling policies, and tell the user what was assumed on the way."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Unpack

import polars as pl

from queuewise.jobs.schema import as_time
from queuewise.query.reader import Reader
from queuewise.query.source import AnyPath, Source, listed
from queuewise.simulation.policies.choosing import recipes
from queuewise.simulation.policies.own_order import QueueOrder
from queuewise.simulation.policies.recipe import Recipe
from queuewise.simulation.studies import selection
from queuewise.simulation.studies.comparison import Comparison, compare, prepare
from queuewise.views.json_csv import to_csv
from queuewise.views.replays import caveats
from queuewise.workflows.outputs import refuse_overwriting, require_csv, write_text
from queuewise.workflows.simulation.options import Experiment, SimulationOptions
from queuewise.workflows.simulation.replay_jobs import Needs, jobs_for, load_for_replay

log = logging.getLogger(__name__)

Policies = str | QueueOrder | Sequence[str | QueueOrder]

_CLASSIC = ("fcfs", "easy", "sjbf", "conservative")
_ROWS_AT_ONCE = 100_000


class Simulation:
    """What each policy made of the same jobs."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison

    @property
    def summary(self) -> pl.DataFrame:
        """A row for each policy, as `queuewise simulate --format json` prints it."""
        return self._comparison.summary

    @property
    def left_out(self) -> dict[str, int]:
        """How many jobs could not be simulated, by reason."""
        return dict(self._comparison.selection.left_out)

    @property
    def schedule(self) -> pl.DataFrame:
        """A row for each policy and job."""
        return pl.concat(
            self._comparison.schedule_of(policy)
            .filter("reported")
            .select(
                *(pl.lit(policy).alias("policy"), "job_id", "wait_seconds"),
                *(as_time("arrival").alias("eligible_time"), as_time("start").alias("start_time")),
                *("run_seconds", "cpus", "username", "account", "queue", "utility"),
            )
            for policy in self._comparison.starts
        )


def simulate(
    source: Source, policy: Policies = (), *, schedule: AnyPath | None = None, **options: Unpack[SimulationOptions]
) -> Simulation:
    """Replay the jobs under each policy: a name, or a function that orders the queue. Without any, the classic four.

    Filters other than `cluster` choose the jobs that are reported, by their submit time; all jobs compete.
    `schedule` names a CSV file to write each job's wait to.
    """
    experiment = Experiment(reader := Reader.of(source), options)
    chosen = policies_named(policy, (*_CLASSIC, *["multifactor"] * bool(experiment.described.machine.multifactor)))
    if schedule:
        require_csv(Path(schedule), "--schedule")
        refuse_overwriting(source, Path(schedule), "--schedule", experiment.files)
    comparison = run(experiment, chosen, jobs_for(experiment, load_for_replay(reader, Needs.of(experiment, chosen))))
    for level, sentence in caveats(comparison):
        log.log(level, "%s", sentence)
    if schedule:
        if comparison.selection.jobs["job_id"].has_nulls():
            log.warning("Some jobs have no id. %s lists each policy's jobs in the order of their arrival.", schedule)
        write_text(Path(schedule), _waits_as_csv(comparison))
    return Simulation(comparison)


def policies_named(policies: Policies, default: Sequence[str]) -> dict[str, Recipe]:
    given = [policies] if isinstance(policies, str) or callable(policies) else policies or default
    return recipes([one for entry in given for one in ([entry] if callable(entry) else listed(entry))])


def run(experiment: Experiment, policies: dict[str, Recipe], chosen: selection.Selection) -> Comparison:
    def progress(policy: str, ended: int | None) -> None:
        if ended is None:
            experiment.site.source.progress(f"Compiling {policy}, once", 0, None)
        else:
            experiment.site.source.progress(f"Simulating {policy}", ended, chosen.jobs.height)

    workload = prepare(chosen, experiment.settings, experiment.estimates, experiment.front, experiment.own_utility)
    return compare(chosen, workload, policies, progress)


def _waits_as_csv(comparison: Comparison) -> Iterator[str]:
    header = True
    for policy in comparison.starts:
        for rows in comparison.times_of(policy, "job_id", "reported").iter_slices(_ROWS_AT_ONCE):
            waits = rows.select(pl.lit(policy).alias("policy"), "job_id", "wait_seconds")
            yield to_csv(waits.filter(rows["reported"]), header=header)
            header = False
