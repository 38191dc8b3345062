"""The results behind the pages and the API, of the jobs that one caller may see."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, cast

import polars as pl
from polars import col

from queuewise.behavior.study import Behavior
from queuewise.efficiency import findings, summary
from queuewise.efficiency.rule import Rule
from queuewise.errors import NotFoundError, UsageError
from queuewise.io.assessment import Assessment, ranking
from queuewise.query.access import Restricted
from queuewise.query.filters import conditions, in_words
from queuewise.query.loading import in_local_time, to_go_over, whole_history
from queuewise.query.site import Site
from queuewise.views.behavior_tables import as_object
from queuewise.views.dashboard.metrics import as_metrics
from queuewise.views.html.facts import Waste
from queuewise.views.terminal.job_card import with_advice
from queuewise.workflows.behavior import behavior_for_report
from queuewise.workflows.dashboard import asks
from queuewise.workflows.dashboard.paging import Rows
from queuewise.workflows.efficiency.job_lookup import JobDetails, look_up_job
from queuewise.workflows.efficiency.waste import findings_of
from queuewise.workflows.io.assessing import io_for_report
from queuewise.workflows.storing.reprocessing import Preview, preview
from queuewise.workflows.usage import usage_by

_T = TypeVar("_T")
_MOST_KEPT = 24
# So that the next page or another order of a table does not cost its whole analysis again.
_kept: dict[object, Any] = {}


class Results:
    def __init__(self, site: Site, state: object) -> None:
        self.site, self.source, self._state = site, cast("Restricted", site.source), state
        # A bad filter is refused even where there is nothing to filter.
        conditions(site)

    def keep(self, name: object, compute: Callable[[], _T]) -> _T:
        key = (self._state, replace(self.source, progress=print), name)
        _kept[key] = _kept.pop(key) if key in _kept else compute()
        if len(_kept) > _MOST_KEPT:
            del _kept[next(iter(_kept))]
        return cast("_T", _kept[key])

    @cached_property
    def is_empty_store(self) -> bool:
        return not (self.site.store.exists() and self.site.store.jobs.snapshot().files)

    @cached_property
    def jobs(self) -> pl.LazyFrame:
        return to_go_over(self.site, Waste.COLUMNS, rated=False)

    @cached_property
    def count(self) -> int:
        return int(self.jobs.select(pl.len()).collect().item())

    @property
    def zone(self) -> str:
        return self.keep("zone", lambda: self.site.zone_of(None)[0])

    def waste(self, with_findings: bool = False) -> Waste:
        jobs = summary.with_measures(in_local_time(self.jobs, self.zone), self.site.settings.findings)
        found = self.findings() if with_findings else findings.RESULT.to_frame()
        return Waste(jobs, found, self.site.settings.findings, self.site.rule, self.zone, 0, in_words(self.source))

    def efficiency(self, by: str) -> Rows:
        rows = summary.unordered(self.jobs, by, self.site.settings.findings)
        return Rows(rows if by in ("job", "array") else self.keep(by, rows.collect).lazy(), summary.WORST_FIRST)

    def first_grouping(self) -> str:
        """From the centre to an account, from there to a user, and from there to a job."""
        users, accounts = self.keep(
            "owners", lambda: self.jobs.select(col("username", "account").n_unique()).collect().row(0)
        )
        return "job" if users <= 1 else "user" if accounts <= 1 else "account"

    def findings(self) -> pl.DataFrame:
        def find() -> pl.DataFrame:
            with whole_history(self.site) as history:
                return findings_of(self.site, history)

        return self.keep("findings", find)

    def usage(self, by: str) -> pl.DataFrame:
        return self.keep(("usage", by), lambda: usage_by(self.site, [by])[0])

    def io(self) -> Assessment | str:
        found = self.keep("io", lambda: io_for_report(self.site, [], None))
        # It counts everyone's segments.
        return (
            found
            if isinstance(found, str) or self.source.caller.is_staff
            else found._replace(usage=found.usage.clear())
        )

    def behavior(self) -> Behavior | str:
        return self.keep("behavior", lambda: behavior_for_report(self.site, None))

    def behavior_json(self) -> dict[str, Any]:
        found = self.behavior() if self.count else "No job that you may see matches the filters."
        if isinstance(found, str):
            raise NotFoundError(found)
        return as_object(found)

    def job(self, job_id: str) -> JobDetails:
        return self.keep(("job", job_id), lambda: look_up_job(self.source, job_id))

    def preview(self, text: str) -> Preview:
        return self.keep(("rule", text), lambda: preview(self.site, Rule(text, "rule")))

    def metrics(self) -> bytes:
        return b"" if self.is_empty_store else as_metrics(summary.with_measures(self.jobs, self.site.settings.findings))

    def listing(self, query: Any, is_page: bool) -> Rows:
        """A page's or a route's main table."""
        match query:
            case asks.Efficiency(by=by):
                return self.efficiency(by or (self.first_grouping() if is_page else "user"))
            case asks.Usage(by=by):
                rows = self.usage(by)
            case asks.Io(by=by, rank=rank):
                if isinstance(found := self.io(), str):
                    raise NotFoundError(found)
                rows = ranking(found, by, rank)
            case asks.Job(job_id=job_id):
                rows = with_advice(self.job(job_id).jobs, self.job(job_id).findings)
            case asks.Rule(rule=text):
                if not text:
                    raise UsageError("rule: give the text of a rule.")
                rows = self.preview(text).changed
            case _:
                rows = self.findings()
        return Rows(rows.lazy())
