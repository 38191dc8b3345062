"""What the report's sections are built from."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from queuewise.behavior.study import Behavior
from queuewise.efficiency.waste import Overview, Ranking
from queuewise.io.assessment import Assessment
from queuewise.prediction.evaluation import Trial
from queuewise.simulation.studies.comparison import Comparison
from queuewise.simulation.studies.scenarios import WhatIf
from queuewise.simulation.studies.timeline import Window


@dataclass(frozen=True)
class Facts(Overview):
    findings: pl.DataFrame
    rankings: dict[str, Ranking]
    """By user and by account."""
    usage: dict[str, pl.DataFrame]
    """In all, by month and by account."""
    replays: tuple[Comparison, Window] | str
    """With the window to draw; or why there are none."""
    trial: tuple[Trial, pl.DataFrame] | str
    """Of the predictions, with its scores; or why there is none."""
    behavior: Behavior | str
    io: Assessment | str
    scenarios: WhatIf | None
