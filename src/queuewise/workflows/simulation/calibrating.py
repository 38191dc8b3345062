"""Calibrate the jobs of a replay, where their log allows it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from msgspec.structs import replace as replace_fields

from queuewise.config.files import Table, as_table
from queuewise.config.machine import Machine
from queuewise.simulation.calibration.inferring import inferred, why_not_calibrated
from queuewise.simulation.calibration.trials import Trials
from queuewise.simulation.studies.selection import Selection
from queuewise.threads import Spread, on_all_threads
from queuewise.workflows.simulation.options import Experiment

MOST_SEARCHED_JOBS = 100_000


class Calibrated(NamedTuple):
    selection: Selection
    """With the inferred machine and each job's `hold_seconds`, if there are `trials`."""
    stated: Machine
    trials: Trials | None
    """None if the jobs are not calibrated. The selection's notes then say why."""


def trials_for(experiment: Experiment, policy: str | None = None, spread: Spread = on_all_threads) -> Trials:
    return Trials(experiment.settings, policy, spread, experiment.site.source.progress)


def calibrated(trials: Trials, chosen: Selection, most_searched_jobs: int = MOST_SEARCHED_JOBS) -> Calibrated:
    if why_not := why_not_calibrated(chosen.jobs):
        return uncalibrated(chosen, why_not)
    return Calibrated(inferred(trials, chosen, most_searched_jobs), chosen.machine, trials)


def machine_table(selection: Selection) -> Table:
    """Return the selection's machine as a file has it."""
    machine = selection.machine if selection.machine.nodes else replace_fields(selection.machine, cpus=selection.cpus)
    return {key: value for key, value in as_table(machine).items() if key in Machine.__struct_fields__}


def uncalibrated(chosen: Selection, why: str | None = None) -> Calibrated:
    notes = [*chosen.notes, f"The replay is not calibrated, since {why}."] if why else chosen.notes
    return Calibrated(replace(chosen, notes=notes), chosen.machine, None)
