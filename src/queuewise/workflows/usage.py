"""Usage against the capacity in the settings."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import polars as pl
from polars import col

from queuewise.query.choices import UsageBy, check_choice
from queuewise.query.filters import moment
from queuewise.query.loading import Loaded, read_files, scanning
from queuewise.query.machines import load_machine
from queuewise.query.site import Site
from queuewise.query.source import Source, paths_in
from queuewise.usage import Capacity, Period, extent, usage
from queuewise.views.usage import NO_CAPACITY

log = logging.getLogger(__name__)


def summarize_usage(source: Source, by: str = "month") -> pl.DataFrame:
    """Hours, energy, utilization and waits by "month", "account", "user" or "queue"."""
    check_choice("--by", by, UsageBy)
    (rows,) = usage_by(Site(source), [by])
    if rows.is_empty():
        log.warning("No job ran or ended in this period and matches the filters. A period needs jobs with dates.")
    elif not rows["utilization"].count():
        log.info("%s", NO_CAPACITY)
    return rows


def usage_by(site: Site, groupings: Sequence[str], files: Loaded | None = None) -> list[pl.DataFrame]:
    source = site.source
    files = files or (read_files(site) if source.paths else None)
    # Which clusters there are, and since when, tells nothing of anyone's jobs.
    centre = Site(
        Source(source.logs, store=source.store, config=source.config, timezone=source.timezone, cluster=source.cluster)
    )
    with scanning(centre, files) as jobs:
        clusters = jobs.group_by("cluster").agg(col("cluster_cpus").max()).collect().rows()
        whole = extent(jobs)
    capacities = {cluster: _capacity(site, cluster, stated) for cluster, stated in clusters}
    since, until = moment(source.since, "--since", site), moment(source.until, "--until", site)
    period = Period(since, until, site.zone_of(None)[0], whole)
    with scanning(site, files, at_any_time=True) as jobs:
        return [usage(jobs, by, period, capacities) for by in groupings]


def _capacity(site: Site, cluster: str | None, stated_cpus: int | None) -> Capacity:
    settings = site.settings.of_cluster(cluster)
    machine = load_machine(site, paths_in(settings.machine or ()), cluster).machine
    return Capacity(
        settings.cpus or machine.cpu_count or stated_cpus,
        (machine.gpu_count if machine.nodes else None) if settings.gpus is None else settings.gpus,
    )
