"""What the report's sections are built from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from queuewise.behavior.study import Behavior
from queuewise.config import FindingSettings
from queuewise.efficiency import summary
from queuewise.efficiency.rule import Rule
from queuewise.efficiency.summary import TOTALS
from queuewise.io.assessment import Assessment
from queuewise.prediction.evaluation import Trial
from queuewise.simulation.studies.comparison import Comparison
from queuewise.simulation.studies.scenarios import WhatIf
from queuewise.simulation.studies.timeline import Window


@dataclass(frozen=True)
class Waste:
    """Enough for the sections on efficiency. They only aggregate, so the jobs need not fit in memory."""

    COLUMNS: ClassVar = (
        *summary.COLUMNS,
        "submit_time",
        "start_time",
        "eligible_time",
        "last_seen",
        "implausible",
        "end_time",
        "queued_seconds",
    )

    jobs: pl.LazyFrame
    """With their measures, and their times in `zone`."""
    findings: pl.DataFrame
    settings: FindingSettings
    rule: Rule
    zone: str
    rejected_rows: int
    filters: list[str]

    @cached_property
    def totals(self) -> dict[str, Any]:
        return self.jobs.select(**TOTALS).collect().row(0, named=True)

    @cached_property
    def running(self) -> dict[str, Any]:
        return self.jobs.filter(pl.col("state") == "running").select(**TOTALS).collect().row(0, named=True)

    @cached_property
    def rated_by_current_rule(self) -> bool:
        return bool(self.figure((pl.col("rule_id") == self.rule.fingerprint).all()))

    def figure(self, aggregate: pl.Expr) -> Any:
        return self.jobs.select(aggregate).collect().item()

    def share_of_core_hours(self, hours: float | None) -> float | None:
        return hours / self.totals["core_hours"] if hours is not None and self.totals["core_hours"] else None


@dataclass(frozen=True)
class Facts(Waste):
    usage: list[pl.DataFrame]
    """In all, by month and by account."""
    replays: tuple[Comparison, Window] | str
    """With the window to draw; or why there are none."""
    trial: tuple[Trial, pl.DataFrame] | str
    """Of the predictions, with its scores; or why there is none."""
    behavior: Behavior | str
    io: Assessment | str
    scenarios: WhatIf | None
