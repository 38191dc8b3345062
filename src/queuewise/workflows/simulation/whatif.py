"""Try scenarios on a history."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Unpack

import polars as pl
from rich.console import Group

from queuewise.config.scenario import (
    BASELINE,
)
from queuewise.query.reader import Reader
from queuewise.query.source import AnyPath, Source
from queuewise.simulation.calibration.causes import CAUSES
from queuewise.simulation.studies import scenarios
from queuewise.views.scenario_verdict import verdict
from queuewise.views.scenarios import scenario_tables
from queuewise.workflows.outputs import refuse_overwriting, write_text
from queuewise.workflows.simulation.options import SimulationOptions
from queuewise.workflows.simulation.questions import Questions
from queuewise.workflows.simulation.saved import save_what_if

log = logging.getLogger(__name__)

_CAUSES = pl.Schema(
    [("by", pl.String), ("name", pl.String), ("jobs", pl.Int64), *((f"{one}_seconds", pl.Float64) for one in CAUSES)]
)
_STAGES = pl.Schema({"stage": pl.String, "ratio": pl.Float64, "fortnight_error": pl.Float64})


class Outcomes:
    """What came of each scenario."""

    def __init__(self, found: scenarios.WhatIf) -> None:
        self._found = found

    @property
    def summary(self) -> pl.DataFrame:
        """A row for each scenario, as `queuewise whatif --format json` prints it."""
        summary = self._found.summary.drop("same_waits")
        of_baseline = {"fit": self.fit, "causes": self.causes, "stages": self.stages}
        tables = {name: rows.with_columns(scenario=pl.lit(BASELINE)) for name, rows in of_baseline.items()}
        for name, rows in (tables | {"changes": self.changes}).items():
            nested = rows.group_by("scenario").agg(pl.struct(pl.exclude("scenario")).alias(name))
            summary = summary.join(nested, on="scenario", how="left", maintain_order="left")
        inferred = pl.Series([self.inferred or None]).extend_constant(None, summary.height - 1)
        return summary.with_columns(inferred=inferred)

    @property
    def verdict(self) -> dict[str, str]:
        """The sentences that `queuewise whatif` prints first, by their labels. Their wording may change."""
        return dict(verdict(self._found))

    @property
    def causes(self) -> pl.DataFrame:
        """The logged mean wait by its causes, for all jobs, by queue and by size. It is empty without a calibration."""
        calibration = self._found.calibration
        return calibration.causes if calibration else pl.DataFrame(schema=_CAUSES)

    @property
    def stages(self) -> pl.DataFrame:
        """The fit of the plain replay, and of the calibrated one without and with holds. It is empty without one."""
        calibration = self._found.calibration
        return calibration.stages if calibration else pl.DataFrame(schema=_STAGES)

    @property
    def inferred(self) -> dict[str, int]:
        """How many rules of each kind the calibration has inferred."""
        return dict(self._found.calibration.inferred) if self._found.calibration else {}

    @property
    def fit(self) -> pl.DataFrame:
        """The baseline's waits against the logged ones, by queue and size."""
        return self._found.fit

    @property
    def changes(self) -> pl.DataFrame:
        """Who gains and who loses."""
        return self._found.changes

    def __rich__(self) -> Group:
        return Group(*scenario_tables(self._found))


def whatif(
    source: Source,
    scenario: AnyPath,
    *,
    output: AnyPath | None = None,
    save: str | None = None,
    dask: str | None = None,
    calibrate: bool = True,
    **options: Unpack[SimulationOptions],
) -> Outcomes:
    """Replay each scenario of this TOML file, and the baseline. `output` names an HTML file to write.

    Unless `calibrate` is false, what the log shows of outages, caps, the order and holds is part of each replay.
    `save` is a name under which the store keeps the result for the dashboard.
    The options are those of `simulate`, and change the baseline. `dask` is the address of a Dask scheduler.
    """
    site = (reader := Reader.of(source)).site
    questions = Questions(reader, Path(scenario), options, dask, calibrate)
    if save is not None:
        site.existing_store().what_ifs.path_of(save)
    if output:
        refuse_overwriting(source, Path(output), other_inputs=questions.files)
    found = questions.answer()
    for level, sentence in found.notes:
        log.log(level, "%s", sentence)
    if save is not None:
        save_what_if(site.store, save, found)
    if output:
        from queuewise.views.html import render_scenarios

        write_text(Path(output), [render_scenarios(found)])
    return Outcomes(found)
