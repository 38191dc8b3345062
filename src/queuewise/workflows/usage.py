"""Usage by any keys, against the capacity in the settings."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from datetime import datetime, time
from zoneinfo import ZoneInfo

import polars as pl
from polars import col

from queuewise.config.machine import Machine
from queuewise.errors import UsageError
from queuewise.jobs.dating import BY_ALLOCATION
from queuewise.jobs.trust import IS_MIG_SLICE
from queuewise.query.accounts import parents_of
from queuewise.query.choices import usage_columns_for
from queuewise.query.machines import load_machine
from queuewise.query.reader import Reader
from queuewise.query.site import Site
from queuewise.query.source import Source, listed, paths_in
from queuewise.usage import hierarchy
from queuewise.usage.hours import summary_for
from queuewise.usage.offer import Offer, Size, covered_stretches
from queuewise.usage.tables import Offers, usage
from queuewise.views.rates import missing_rates
from queuewise.views.usage import NO_CAPACITY, NO_GPUS, NO_HIERARCHY, describe_unknown_sizes

log = logging.getLogger(__name__)

WHOLE = "all"


def summarize_usage(
    source: Source, by: str | Sequence[str] = "month", *, downtime: bool = False, tree: bool = False
) -> pl.DataFrame:
    """Hours, energy, cost, utilization and waits by one key or several, such as "account" or "user,month".

    The keys are day, month, quarter, year, cluster, account, user, group, queue, qos, gpu_model and job.
    `downtime` adds the core-hours that it cost, and the utilization of the capacity that was in service.
    With `tree`, each account also counts under the accounts above it.
    """
    keys = usage_columns_for(by := ",".join(listed(by)))
    if tree and "account" not in keys:
        raise UsageError("--tree rolls accounts up, so --by must name account.")
    reader = Reader.of(source)
    has_slices = reader.origin.contents.select(IS_MIG_SLICE.any()).item()
    found = usage_by(reader, {by, "gpu_model"} if has_slices else {by}, downtime, tree)
    rows = found[by]
    if has_slices and (gap := describe_unknown_sizes(found["gpu_model"])):
        log.warning("%s", gap)
    if rows.is_empty() and "gpu_model" in keys:
        log.warning("%s", NO_GPUS)
    elif rows.is_empty():
        log.warning("No job ran or ended in this period and matches the filters. A period needs jobs with dates.")
    elif not rows["utilization"].count():
        log.info("%s", NO_CAPACITY)
    if tree and rows.height and not rows["parent"].count():
        log.warning("%s", NO_HIERARCHY)
    for gap in missing_rates(rows, reader.site.settings):
        log.warning("%s", gap)
    return rows


def usage_by(
    reader: Reader, groupings: Collection[str], downtime: bool = False, tree: bool = False
) -> dict[str, pl.DataFrame]:
    """Return a table for each value of --by, or for WHOLE."""
    offers = offers_with_losses(reader) if downtime else offers_of(reader)
    return usage_against(offers, reader, groupings, downtime, tree)


def usage_against(
    offers: Offers, reader: Reader, groupings: Collection[str], downtime: bool = False, tree: bool = False
) -> dict[str, pl.DataFrame]:
    keys_of = {by: () if by == WHOLE else usage_columns_for(by) for by in groupings}
    parents = {cluster: parents_of(reader.site, cluster) for cluster in offers} if tree else {}
    of_any = {name: parent for some in parents.values() for name, parent in some.items()}
    if chosen := hierarchy.with_descendants(listed(reader.source.account), of_any):
        reader = reader.with_filters(account=chosen)
    kind_of = {by: summary_for(keys) for by, keys in keys_of.items()}
    kinds = list(dict.fromkeys(kind_of.values()))
    parts = dict(zip(kinds, map(pl.LazyFrame.collect, reader.dated(BY_ALLOCATION).summaries(*kinds)), strict=True))

    def table(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        if not (tree and "account" in keys):
            return usage(rows, keys, reader.terms, offers, reader.site.settings, downtime)
        # An account above the chosen ones would lack its other children.
        rolled = hierarchy.rolled_up(rows, parents).filter(col("account").is_in(chosen) if chosen else True)
        return hierarchy.as_tree(usage(rolled, keys, reader.terms, offers, reader.site.settings, downtime), of_any)

    return {by: table(parts[kind_of[by]], keys) for by, keys in keys_of.items()}


def offers_of(reader: Reader) -> dict[str | None, Offer]:
    # Which clusters there are, and since when, tells nothing of anyone's jobs.
    of_cluster = (one for one in reader.narrowings if one.meta.root_names() == ["cluster"])
    everyone = reader.history().of_everyone().with_filters(until=None).where(*of_cluster)
    contents = everyone.chosen_of(reader.origin.contents.lazy()).collect()
    spans = contents.select("cluster", first="first_held", last="last_held")
    # The contents have a row for each month only in a store, which files jobs by their submit time.
    if reader.source.paths or (contents["submitted_jobs"] < contents["jobs"]).any():
        held = everyone.scan().select("cluster", first=BY_ALLOCATION.first, last=BY_ALLOCATION.last)
        by_month = held.group_by("cluster", month=col("last").dt.truncate("1mo"))
        spans = by_month.agg(col("first").min(), col("last").max()).collect()
    spans = spans.select("cluster", col("first", "last").dt.epoch("s"))
    clusters = contents.group_by("cluster").agg(col("cluster_cpus").max(), IS_MIG_SLICE.any()).rows()
    return {
        cluster: Offer(
            covered_stretches(spans.filter(col("cluster").eq_missing(cluster))), _sizes(reader, cluster, *facts)
        )
        for cluster, *facts in clusters
    }


def _sizes(reader: Reader, cluster: str | None, stated_cpus: int | None, has_slices: bool) -> list[Size]:
    settings, machine = reader.site.settings.of_cluster(cluster), _machine(reader.site, cluster)
    # A machine counts each slice as a GPU, and the hours count it as part of one.
    cards = machine.gpu_count if machine.nodes and not has_slices else None
    cpus = settings.cpus or machine.cpu_count or machine.cpus or stated_cpus
    sizes = [Size(-float("inf"), cpus, cards if settings.gpus is None else settings.gpus)]
    for day, change in sorted((settings.capacity or {}).items()):
        since = datetime.combine(day, time(), ZoneInfo(reader.zone_of(cluster))).timestamp()
        changed = {name: size for name in ("cpus", "gpus") if (size := getattr(change, name)) is not None}
        sizes.append(sizes[-1]._replace(since=since, **changed))
    return sizes


def offers_with_losses(reader: Reader) -> dict[str | None, Offer]:
    """A cluster's downtime is that of its machine in the settings. If that has none, it is inferred from the log."""
    from queuewise.usage.downtime import closures_of, losses

    offers, everyone = offers_of(reader), reader.history().of_everyone().with_filters(until=None)
    machines = {cluster: _machine(reader.site, cluster) for cluster in offers}
    unstated = {cluster: one for cluster, one in machines.items() if not (one.complete or closures_of(one))}
    known = {cluster: one for cluster, one in machines.items() if cluster not in unstated}
    if unstated:
        from queuewise.workflows.simulation.inferred import with_inferred_downtime

        known |= dict(with_inferred_downtime(everyone, unstated))
    for cluster, machine in known.items():
        offer, size = offers[cluster], ""
        if not any(one.cpus for one in offer.sizes):
            cpus = machine.cpu_count or machine.cpus
            offer = offer._replace(sizes=[one._replace(cpus=cpus) for one in offer.sizes])
            size = f", and so is its size of {cpus or 0:,} CPUs"
        if cluster in unstated:
            log.info("The downtime of %s is inferred from the log%s.", cluster or "the cluster", size)
        if all(one.cpus is not None for one in offer.sizes):
            jobs = everyone.of_cluster(cluster).scan()
            offers[cluster] = offer._replace(lost=losses(machine, offer, jobs, is_inferred=cluster in unstated))
    return offers


def _machine(site: Site, cluster: str | None) -> Machine:
    return load_machine(site, paths_in(site.settings.of_cluster(cluster).machine or ()), cluster).machine
