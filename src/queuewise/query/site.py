"""The store, the settings, the rule and the time zones that apply to a command."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from zoneinfo import available_timezones

import polars as pl

from queuewise.config import SETTINGS_FILE, Settings
from queuewise.config.files import load_settings, read_text
from queuewise.config.places import check_zone, with_home
from queuewise.efficiency.rule import MOST_RULE_BYTES, Rule
from queuewise.errors import RuleError, StoreError, UsageError
from queuewise.jobs import trust
from queuewise.jobs.contents import contents_of, stated_zones
from queuewise.jobs.schema import SCHEMA
from queuewise.query.months import Months
from queuewise.query.source import AnyPath, Source
from queuewise.store import Store
from queuewise.store.migrations import migrate_if_possible

log = logging.getLogger(__name__)

_known_zones = cache(available_timezones)


@dataclass(frozen=True)
class Site:
    """A flag beats the environment, which beats the settings file. What it tells of the store is of one commit."""

    source: Source

    def __post_init__(self) -> None:
        if not isinstance(self.source, Source):
            raise TypeError("The first argument is a Source, such as queuewise.Source('jobs.txt').")
        if self.given_zone:
            check_zone(self.given_zone, "--timezone", UsageError)
        # A mistake in the settings should show before any work is done.
        _ = self.settings
        if not self.source.paths:
            # To rate jobs, the copy looks at the store as it was before.
            migrate_if_possible(self.store, copy(self).rate)

    @cached_property
    def store(self) -> Store:
        return Store(store_path(self.source))

    @cached_property
    def given_zone(self) -> str | None:
        return self.source.timezone or os.environ.get("QUEUEWISE_TIMEZONE")

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.source)

    @cached_property
    def rule(self) -> Rule:
        path = self.source.rule or self.settings.rule
        if not path:
            return Rule.default()
        return Rule(read_text(Path(path), "rule", MOST_RULE_BYTES, RuleError), str(path))

    def warn_of_inverted_rule(self, jobs: pl.DataFrame) -> None:
        if self.rule.favours_idle_jobs(jobs):
            log.warning(
                "%s rates idle jobs as efficient (1) and busy ones as inefficient (2). It was run as written; "
                "check whether 1 and 2 are swapped.",
                self.rule.origin,
            )

    def existing_store(self) -> Store:
        if not self.store.exists():
            raise StoreError(
                f"There is no store at {self.store.path}. Name yours with --store, or fill this one with "
                "`queuewise collect` or `queuewise ingest LOG`."
            )
        return self.store

    @cached_property
    def months(self) -> Months:
        return Months(self.store)

    @cached_property
    def contents(self) -> pl.DataFrame:
        """The store's table of contents."""
        return self.months.contents if self.store.exists() else contents_of(SCHEMA.to_frame().lazy()).collect()

    @cached_property
    def clusters(self) -> list[str]:
        """Those of the store."""
        return sorted(self.contents["cluster"].drop_nulls().unique())

    @cached_property
    def gpu_peaks(self) -> pl.DataFrame:
        """The store's, which tell what models of GPU are measured at all."""
        return trust.gpu_peaks(self.contents.lazy())

    def as_trusted(self, jobs: pl.DataFrame) -> pl.DataFrame:
        """Jobs from outside the store, without the GPU use of models that neither they nor the store show in use."""
        if not (jobs["gpu_utilization"] == 0).any():
            return jobs
        peaks = pl.concat([self.gpu_peaks, jobs.select(self.gpu_peaks.columns)])
        return trust.without_unmeasured_gpus(jobs.lazy(), trust.gpu_peaks(peaks.lazy())).collect()

    def rate(self, jobs: pl.DataFrame) -> pl.DataFrame:
        """Rate jobs for the store. They keep their figures as logged, since a later job may show those to be real."""
        return self.rule.rate(self.as_trusted(jobs)).with_columns(jobs["gpu_utilization"])

    @property
    def only_cluster(self) -> str | None:
        return self.clusters[0] if len(self.clusters) == 1 else None

    def zone_of(self, cluster: str | None, stated: Mapping[str | None, str | None] | None = None) -> tuple[str, str]:
        """Return a cluster's time zone, and where that comes from. `stated` has the zones that the logs name."""
        if self.given_zone:
            return self.given_zone, "as given"
        if stated is None:
            stated = {} if self.source.paths else stated_zones(self.contents)
        cluster = cluster or self.source.cluster
        if cluster is None and len(named := stated.keys() - {None}) == 1:
            (cluster,) = named
        if zone := self.settings.of_cluster(cluster).timezone:
            return zone, "from the settings"
        zones = {zone for name, zone in stated.items() if cluster in (None, name)}
        if len(zones) == 1 and (zone := zones.pop()) and zone in _known_zones():
            return zone, "as the log states"
        if zone := self.remembered_zone(cluster):
            return zone, "as the store remembers"
        import tzlocal

        try:
            return tzlocal.get_localzone_name() or "UTC", "this machine's zone"
        except (LookupError, ValueError):
            return "UTC", "as this machine's zone has no name"

    def remembered_zone(self, cluster: str | None) -> str | None:
        if zone := self.store.recall(cluster, "timezone") or self.store.recall(None, "timezone"):
            check_zone(zone, str(self.store.path / "clusters"))
            return zone
        # Rows that name no cluster may be any of the store's.
        zones = self.store.recall_all("timezone") if cluster is None else set()
        return zones.pop() if len(zones) == 1 else None


def settings_path(source: Source) -> Path:
    return Path(_named_settings(source) or store_path(source) / SETTINGS_FILE)


def settings_of(source: Source) -> Settings:
    """Read the settings. Only a file that was named has to exist."""
    path = settings_path(source)
    return load_settings(path) if _named_settings(source) or os.access(path, os.F_OK) else Settings()


def _named_settings(source: Source) -> AnyPath | None:
    return source.config or os.environ.get("QUEUEWISE_CONFIG")


def store_path(source: Source) -> Path:
    return with_home(source.store or os.environ.get("QUEUEWISE_STORE") or _data_folder())


def _data_folder() -> str:
    import platformdirs

    return platformdirs.user_data_dir("queuewise")
