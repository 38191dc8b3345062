"""Give what a calibration infers of a machine to those that replay no scenario."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from zoneinfo import ZoneInfo

import polars as pl

from queuewise.config.files import as_table
from queuewise.config.machine import Machine
from queuewise.errors import SimulationError
from queuewise.jobs.clusters import one_cluster
from queuewise.query.reader import Reader
from queuewise.query.source import Source
from queuewise.simulation.calibration.inferring import why_not_calibrated, with_rules
from queuewise.simulation.studies.selection import Selection
from queuewise.simulation.studies.size import CPU
from queuewise.views.machine_file import inferred_machine
from queuewise.workflows.simulation.calibrating import calibrated, machine_table, trials_for, with_nodes
from queuewise.workflows.simulation.options import Experiment
from queuewise.workflows.simulation.replay_jobs import Needs, choose_jobs, load_for_replay

log = logging.getLogger(__name__)

_NEEDS = Needs(details=True, node_lists=True)


def describe_inferred(source: Source, files: Sequence[str], cpus: int | None) -> str:
    """Return the machine on which `whatif` would replay this source, as a file. `files` state a part of it."""
    experiment = Experiment(reader := Reader.of(source), {"machine": files, "cpus": cpus})
    history, stated = load_for_replay(reader, _NEEDS), experiment.described.machine
    chosen = choose_jobs(experiment, history, stated, experiment.cpus)
    if why_not := why_not_calibrated(chosen.jobs):
        raise SimulationError(f"No machine can be inferred, since {why_not}.")
    found = calibrated(trials_for(experiment), chosen).selection
    zone = ZoneInfo(reader.zone_of(one_cluster(history, SimulationError)))
    return inferred_machine(machine_table(found), as_table(stated), found.notes, zone)


def with_inferred_downtime(reader: Reader, machines: dict[str | None, Machine]) -> Iterator[tuple[str | None, Machine]]:
    """Yield each of these clusters with its machine's size and downtime, if its log can tell them."""
    experiment = Experiment(reader, {})
    history = load_for_replay(reader, _NEEDS)
    for cluster, stated in machines.items():
        try:
            chosen = choose_jobs(experiment, history.filter(pl.col("cluster").eq_missing(cluster)), stated, None)
            why_not = why_not_calibrated(chosen.jobs) if chosen.unit == CPU else "the log has no CPU counts"
        except SimulationError:
            why_not = "none of its jobs can be replayed"
        if why_not:
            log.warning("The downtime of %s cannot be inferred, since %s.", cluster or "the cluster", why_not)
        else:
            yield cluster, _sized(with_rules(trials_for(experiment), with_nodes(chosen)))


def _sized(selection: Selection) -> Machine:
    machine = selection.machine
    return Machine(None if machine.nodes else selection.cpus, machine.nodes, downtime=machine.downtime)
