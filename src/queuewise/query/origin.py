"""Where a reader's jobs come from: the source's logs, which are read once, or one commit of the store."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from queuewise.efficiency.rule import Rule
from queuewise.jobs.contents import contents_of, stated_zones
from queuewise.jobs.merge import ORDER, distinct_jobs
from queuewise.jobs.trust import gpu_peaks, without_unmeasured_gpus
from queuewise.query.months import Months
from queuewise.query.site import Site


@dataclass(frozen=True)
class Logs:
    jobs: pl.DataFrame
    rejected: pl.DataFrame
    """The first of the rows that could not be read."""
    rejected_count: int

    @cached_property
    def in_order(self) -> pl.DataFrame:
        """The jobs in the order that the store would have."""
        return self.jobs.drop("job").sort(ORDER, maintain_order=True)


class Origin:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._zones: dict[str | None, str] = {}

    @cached_property
    def logs(self) -> Logs:
        from queuewise.query.log_reading import read_source, report_implausible

        parts: list[pl.DataFrame] = []
        notes = read_source(self.site, parts.append)
        report_implausible(jobs := distinct_jobs(pl.concat(parts, rechunk=False)))
        return Logs(
            without_unmeasured_gpus(jobs.lazy(), gpu_peaks(jobs.lazy())).collect(), notes.rejected, notes.rejected_count
        )

    @cached_property
    def months(self) -> Months:
        self.site.existing_store()
        return self.site.months

    @cached_property
    def contents(self) -> pl.DataFrame:
        return contents_of(self.logs.jobs.lazy()).collect() if self.site.source.paths else self.site.contents

    @cached_property
    def clusters(self) -> list[str | None]:
        return self.contents["cluster"].unique().sort().to_list()

    @cached_property
    def rule_to_apply(self) -> Rule | None:
        """The rule by which the jobs are rated as they are read, or None if their stored ratings stand."""
        if not (self.site.source.paths or self.site.source.rule):
            return None
        self.site.rule.check()
        return self.site.rule

    def zone_of(self, cluster: str | None) -> str:
        if cluster not in self._zones:
            self._zones[cluster] = self.site.given_zone or self.site.zone_of(cluster, stated_zones(self.contents))[0]
        return self._zones[cluster]
