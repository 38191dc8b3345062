"""Add to what is stated of a machine what its log shows: outages, caps, reduced capacity, the order, and holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import polars as pl
from msgspec.structs import replace

from queuewise.config.machine import Downtime, Limit, Machine
from queuewise.simulation.calibration import steps
from queuewise.simulation.calibration.caps import caps
from queuewise.simulation.calibration.logged import from_logged_state
from queuewise.simulation.calibration.ordering import best_order
from queuewise.simulation.calibration.outages import outages
from queuewise.simulation.calibration.trials import Trials
from queuewise.simulation.studies.selection import Selection

LEAST_JOBS = 200
_LEAST_KNOWN_SHARE = 0.9


def why_not_calibrated(jobs: pl.DataFrame) -> str | None:
    """Say why these jobs' waits can teach nothing, if that is so."""
    waits = jobs["queued_seconds"]
    if waits.count() < _LEAST_KNOWN_SHARE * len(waits) or not (waits > 0).any():
        return "the log has no waits"
    return f"the log has fewer than {LEAST_JOBS} jobs" if len(waits) < LEAST_JOBS else None


def with_rules(trials: Trials, selection: Selection) -> Selection:
    """Return the jobs from the logged state on, and the machine with its outages, caps and reduced capacity."""
    selection = from_logged_state(selection)
    machine, jobs = selection.machine.with_scheduler(), selection.jobs
    if machine.complete:
        return dataclasses.replace(selection, machine=machine)
    trials.progress("Looking for outages and caps")
    closed = _with_outages(trials, selection, machine)
    if found := {name: cap for name, cap in caps(jobs, trials.walk(selection, closed)) if _is_new(cap, machine)}:
        # An hour in which caps held every job has looked like an outage so far.
        closed = _with_outages(trials, selection, replace(machine, limits=found | machine.limits))
    machine = closed
    trials.progress("Looking for reduced capacity")
    if dips := list(steps.dips(selection)):
        within = trials.walk(selection, _with_downtime(machine, "reduced", (dip for dip, _ in dips)))
        machine = _with_downtime(machine, "reduced", steps.telling(dips, trials.walk(selection, machine), within))
    return dataclasses.replace(selection, machine=machine)


def inferred(trials: Trials, stated: Selection, most_searched_jobs: int) -> Selection:
    """Also fit the order, on the latest jobs, and give each job its `hold_seconds`."""
    selection, given = with_rules(trials, stated), stated.machine
    if not (given.complete or given.multifactor or given.order or trials.policy):
        order = best_order(trials, selection, most_searched_jobs)
        selection = dataclasses.replace(selection, machine=replace(selection.machine, order=order))
    holds = trials.walk(selection, selection.machine).seconds
    return selection.with_column(hold_seconds=holds)


def _with_outages(trials: Trials, selection: Selection, machine: Machine) -> Machine:
    return _with_downtime(machine, "outage", outages(selection.jobs, trials.walk(selection, machine), selection.cpus))


def _is_new(cap: Limit, machine: Machine) -> bool:
    """A stated limit is taken as given. A cap that is just what its queue's nodes have would keep new nodes idle."""
    is_size = machine.nodes and cap.cpus and cap.cpus >= machine.cpus_of(cap.queue)
    return not is_size and not any(stated.restates(cap) for stated in machine.limits.values())


def _with_downtime(machine: Machine, kind: str, found: Iterable[Downtime]) -> Machine:
    named = {"-".join([kind, *one.nodes, f"{one.start:%Y%m%d-%H%M%S}"]): one for one in found}
    return replace(machine, downtime=named | machine.downtime)
