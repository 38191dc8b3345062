"""Usage against the capacity in the settings."""

from __future__ import annotations

import logging
from collections.abc import Collection

import polars as pl
from polars import col

from queuewise.config.machine import Machine
from queuewise.jobs.dating import BY_ALLOCATION
from queuewise.jobs.trust import IS_MIG_SLICE
from queuewise.query.choices import UsageBy, check_choice
from queuewise.query.machines import load_machine
from queuewise.query.reader import Reader
from queuewise.query.site import Site
from queuewise.query.source import Source, paths_in
from queuewise.usage import BY_MONTH, BY_OWNER, Capacity, Offer, usage
from queuewise.views.usage import NO_CAPACITY, NO_GPUS, describe_unknown_sizes

log = logging.getLogger(__name__)


def summarize_usage(source: Source, by: str = "month", *, downtime: bool = False) -> pl.DataFrame:
    """Hours, energy, utilization and waits by "month", "account", "user", "queue" or "gpu_model".

    `downtime` adds the core-hours that it cost, and the utilization of the capacity that was in service.
    """
    check_choice("--by", by, UsageBy)
    reader = Reader.of(source)
    has_slices = reader.origin.contents.select(IS_MIG_SLICE.any()).item()
    found = usage_by(reader, {by, "gpu_model"} if has_slices else {by}, downtime)
    rows = found[by]
    if has_slices and (gap := describe_unknown_sizes(found["gpu_model"])):
        log.warning("%s", gap)
    if rows.is_empty() and by == "gpu_model":
        log.warning("%s", NO_GPUS)
    elif rows.is_empty():
        log.warning("No job ran or ended in this period and matches the filters. A period needs jobs with dates.")
    elif not rows["utilization"].count():
        log.info("%s", NO_CAPACITY)
    return rows


def usage_by(reader: Reader, groupings: Collection[str], downtime: bool = False) -> dict[str, pl.DataFrame]:
    kind_of = {by: BY_MONTH if by in ("all", "month") else BY_OWNER for by in groupings}
    kinds = list(dict.fromkeys(kind_of.values()))
    parts = dict(zip(kinds, map(pl.LazyFrame.collect, reader.dated(BY_ALLOCATION).summaries(*kinds)), strict=True))
    offer = _with_losses(reader, _offer(reader)) if downtime else _offer(reader)
    return {by: usage(parts[kind], by, reader.terms, offer) for by, kind in kind_of.items()}


def _offer(reader: Reader) -> Offer:
    # Which clusters there are, and since when, tells nothing of anyone's jobs.
    of_cluster = (one for one in reader.narrowings if one.meta.root_names() == ["cluster"])
    everyone = reader.history().of_everyone().where(*of_cluster)
    contents = everyone.chosen_of(reader.origin.contents.lazy()).collect()
    clusters = contents.group_by("cluster").agg(col("cluster_cpus").max(), IS_MIG_SLICE.any()).rows()
    first, last = contents.select(col("first_held").min().dt.epoch("s"), col("last_held").max().dt.epoch("s")).row(0)
    capacities = {cluster: _capacity(reader.site, cluster, *facts) for cluster, *facts in clusters}
    return Offer(capacities, (0, -1) if last is None else (first, last))


def _with_losses(reader: Reader, offer: Offer) -> Offer:
    """A cluster's downtime is that of its machine in the settings. If that has none, it is inferred from the log."""
    from queuewise.usage.downtime import closures_of, losses

    everyone = reader.history().of_everyone().with_filters(until=None)
    machines = {cluster: _machine(reader.site, cluster) for cluster in offer.capacities}
    unstated = {cluster: one for cluster, one in machines.items() if not (one.complete or closures_of(one))}
    known = {cluster: one for cluster, one in machines.items() if cluster not in unstated}
    if unstated:
        from queuewise.workflows.simulation.inferred import with_inferred_downtime

        known |= dict(with_inferred_downtime(everyone, unstated))
    capacities, lost = dict(offer.capacities), []
    for cluster, capacity in offer.capacities.items():
        machine = known.get(cluster)
        cpus = capacity.cpus or (machine.cpu_count or machine.cpus if machine else None)
        if machine and cluster in unstated:
            size = "" if capacity.cpus else f", and so is its size of {cpus:,} CPUs"
            log.info("The downtime of %s is inferred from the log%s.", cluster or "the cluster", size)
        capacities[cluster] = capacity._replace(cpus=cpus)
        lost.append(losses(machine, cpus, everyone.of_cluster(cluster).scan()) if machine and cpus else None)
    return Offer(capacities, offer.extent, lost)


def _machine(site: Site, cluster: str | None) -> Machine:
    return load_machine(site, paths_in(site.settings.of_cluster(cluster).machine or ()), cluster).machine


def _capacity(site: Site, cluster: str | None, stated_cpus: int | None, has_slices: bool) -> Capacity:
    settings = site.settings.of_cluster(cluster)
    machine = _machine(site, cluster)
    # A machine counts each slice as a GPU, and the hours count it as part of one.
    cards = machine.gpu_count if machine.nodes and not has_slices else None
    return Capacity(
        settings.cpus or machine.cpu_count or machine.cpus or stated_cpus,
        cards if settings.gpus is None else settings.gpus,
    )
