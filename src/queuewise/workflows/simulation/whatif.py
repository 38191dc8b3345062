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
from queuewise.simulation.studies import scenarios
from queuewise.views.scenarios import scenario_tables
from queuewise.workflows.outputs import refuse_overwriting, write_text
from queuewise.workflows.simulation.options import SimulationOptions
from queuewise.workflows.simulation.questions import Questions
from queuewise.workflows.simulation.saved import save_what_if

log = logging.getLogger(__name__)


class Outcomes:
    """What came of each scenario."""

    def __init__(self, found: scenarios.WhatIf) -> None:
        self._found = found

    @property
    def summary(self) -> pl.DataFrame:
        """A row for each scenario, as `queuewise whatif --format json` prints it."""
        fit, summary = self.fit.with_columns(scenario=pl.lit(BASELINE)), self._found.summary.drop("same_waits")
        for name, rows in (("fit", fit), ("changes", self.changes)):
            nested = rows.group_by("scenario").agg(pl.struct(pl.exclude("scenario")).alias(name))
            summary = summary.join(nested, on="scenario", how="left", maintain_order="left")
        return summary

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
