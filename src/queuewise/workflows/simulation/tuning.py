"""Find a policy that would have served a history better."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from queuewise.errors import UsageError
from queuewise.query.reader import Reader
from queuewise.query.source import AnyPath, Source
from queuewise.simulation.calibration.judging import judged
from queuewise.simulation.calibration.readings import with_holds
from queuewise.simulation.studies import tuning
from queuewise.threads import on_all_threads
from queuewise.views.terminal.tuning import notes, settings_of
from queuewise.workflows.simulation.calibrating import calibrated, trials_for, uncalibrated
from queuewise.workflows.simulation.options import Experiment
from queuewise.workflows.simulation.replay_jobs import Needs, jobs_for, load_for_replay
from queuewise.workflows.spreading import spread_over

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuned:
    summary: pl.DataFrame
    """The rows `baseline` and `tuned`, as `queuewise tune --format json` prints them."""
    trade_off: pl.DataFrame
    settings: str
    """TOML with which `simulate` replays the tuned policy; or for multifactor, the lines for slurm.conf."""


def tune(
    source: Source,
    *,
    max_wait_factor: float = 1.5,
    cpus: int | None = None,
    machine: AnyPath | Sequence[AnyPath] = (),
    dask: str | None = None,
    calibrate: bool = True,
) -> Tuned:
    """Search on the first 70% of the jobs for the least slowdown, and report on the last 30%.

    `max_wait_factor` is how many times the baseline's longest wait is acceptable. With a `machine` that has
    multifactor weights, those are tuned. `dask` is the address of a Dask scheduler.
    Unless `calibrate` is false, each replay has the outages, caps and holds that the log shows, and the baseline has
    its order.
    """
    if not 0 < max_wait_factor < 1e6:
        raise UsageError(f"--max-wait-factor {max_wait_factor}: give a factor above 0, such as 1.5.")
    experiment = Experiment(reader := Reader.of(source), {"cpus": cpus, "machine": machine})
    spread, own = spread_over(dask, on_all_threads), experiment.described
    needs = Needs(details=calibrate or bool(own.table), predictions=not own.machine.multifactor, node_lists=calibrate)
    chosen = jobs_for(experiment, load_for_replay(reader, needs))
    chosen, stated, trials = (
        calibrated(trials_for(experiment, spread=spread), chosen) if calibrate else uncalibrated(chosen)
    )
    calibration = judged(trials, chosen, stated) if trials else None
    if calibration:
        chosen = with_holds(chosen)
    found = tuning.tune(chosen, experiment.settings, max_wait_factor, spread, source.progress)
    for level, sentence in notes(found, chosen, max_wait_factor, calibration):
        log.log(level, "%s", sentence)
    settings = settings_of(found.best, found.baseline)
    summary = found.summary.with_columns(
        estimates=pl.Series([found.baseline.estimates, found.best.estimates]),
        settings=pl.Series([None, settings]),
        trade_off=pl.concat([found.trade_off.to_struct().implode().clear(1), found.trade_off.to_struct().implode()]),
    )
    return Tuned(summary, found.trade_off, settings)
