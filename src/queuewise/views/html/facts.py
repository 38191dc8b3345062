"""What the report's sections are built from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from queuewise.behavior.study import Behavior
from queuewise.efficiency.waste import Overview, Ranking
from queuewise.io.assessment import Assessment
from queuewise.prediction.evaluation import Trial
from queuewise.simulation.calibration.judging import Calibration
from queuewise.simulation.studies.comparison import Comparison
from queuewise.simulation.studies.scenarios import WhatIf
from queuewise.simulation.studies.timeline import Window


class Replays(NamedTuple):
    comparison: Comparison
    window: Window
    """The time that the Gantt charts draw."""
    calibration: Calibration | None


@dataclass(frozen=True)
class Facts(Overview):
    findings: pl.DataFrame
    rankings: dict[str, Ranking]
    """By user and by account."""
    usage: dict[str, pl.DataFrame]
    """In all, by month and by account."""
    replays: Replays | str
    """A sentence says why there are none."""
    trial: tuple[Trial, pl.DataFrame] | str
    """Of the predictions, with its scores; or why there is none."""
    behavior: Behavior | str
    io: Assessment | str
    scenarios: WhatIf | None
