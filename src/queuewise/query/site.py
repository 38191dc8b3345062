"""The store, the settings, the rule and the time zones that apply to a command."""

from __future__ import annotations

import logging
import os
from functools import cached_property
from pathlib import Path
from zoneinfo import available_timezones

import polars as pl

from queuewise.config import SETTINGS_FILE, Settings
from queuewise.config.files import load_settings, read_text
from queuewise.config.places import check_zone, with_home
from queuewise.efficiency.rule import MOST_RULE_BYTES, Rule
from queuewise.errors import RuleError, StoreError, UsageError
from queuewise.jobs import trust
from queuewise.jobs.schema import SCHEMA
from queuewise.query.source import Source
from queuewise.store import Store

log = logging.getLogger(__name__)


class Site:
    """A flag beats the environment, which beats the settings file."""

    def __init__(self, source: Source) -> None:
        if not isinstance(source, Source):
            raise TypeError("The first argument is a Source, such as queuewise.Source('jobs.txt').")
        self.source = source
        self.store = Store(store_path(source))
        self.given_zone = source.timezone or os.environ.get("QUEUEWISE_TIMEZONE")
        if self.given_zone:
            check_zone(self.given_zone, "--timezone", UsageError)
        config = source.config or os.environ.get("QUEUEWISE_CONFIG")
        path = Path(config or self.store.path / SETTINGS_FILE)
        self.settings = load_settings(path) if config or os.access(path, os.F_OK) else Settings()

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
    def clusters(self) -> list[str]:
        """Those of the store."""
        if not self.store.exists():
            return []
        snapshot = self.store.jobs.snapshot()
        with snapshot.reading():
            names = snapshot.scan().select(pl.col("cluster").drop_nulls().unique()).collect().to_series()
        return sorted(names)

    @cached_property
    def gpu_peaks(self) -> pl.DataFrame:
        """The store's, which tell what models of GPU are measured at all."""
        if not self.store.exists():
            return trust.gpu_peaks(SCHEMA.to_frame().lazy())
        snapshot = self.store.jobs.snapshot()
        with snapshot.reading():
            return trust.gpu_peaks(snapshot.scan())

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

    @cached_property
    def stated_zones(self) -> dict[str | None, str | None]:
        """The zone that each cluster's log states. Log files' clusters are unknown until `note_zones` has seen them."""
        if self.source.paths or not self.store.exists():
            return {}
        snapshot = self.store.jobs.snapshot()
        with snapshot.reading():
            return _stated_zones(snapshot.scan())

    def note_zones(self, jobs: pl.DataFrame) -> None:
        self.stated_zones = _stated_zones(jobs.lazy())

    def zone_of(self, cluster: str | None, stated: str | None = None) -> tuple[str, str]:
        """A cluster's time zone, and where that comes from. `stated` is the one that its log names."""
        if self.given_zone:
            return self.given_zone, "as given"
        cluster = cluster or self.source.cluster
        if cluster is None and len(named := self.stated_zones.keys() - {None}) == 1:
            (cluster,) = named
        if zone := self.settings.of_cluster(cluster).timezone:
            return zone, "from the settings"
        if stated is None:
            zones = {zone for name, zone in self.stated_zones.items() if cluster in (None, name)}
            stated = zones.pop() if len(zones) == 1 else None
        if stated and stated in available_timezones():
            return stated, "as the log states"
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


def _stated_zones(jobs: pl.LazyFrame) -> dict[str | None, str | None]:
    return dict(jobs.select("cluster", "cluster_timezone").unique().group_by("cluster").max().collect().iter_rows())


def store_path(source: Source) -> Path:
    return with_home(source.store or os.environ.get("QUEUEWISE_STORE") or _data_folder())


def _data_folder() -> str:
    import platformdirs

    return platformdirs.user_data_dir("queuewise")
