"""Why jobs waited, and how close the calibrated replay is to the log."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from queuewise.simulation.calibration.judging import Calibration
from queuewise.views import calibration as words
from queuewise.views.html.blocks import Block, Chart, Details, HtmlTable, Prose, Section, table_of
from queuewise.views.html.charts import BLUE, GREY, ORANGE, axis, figure
from queuewise.views.html.facts import Facts

FIT_HEADING = "How close the replay is to the log"
_LINES = {
    "plain": {"color": GREY, "dash": "dot"},
    "rules": {"color": ORANGE, "dash": "dash"},
    "holds": {"color": BLUE},
    "logged": {"color": "#000000"},
}


def why_jobs_waited(facts: Facts) -> Section | None:
    """Scenarios say this themselves, of their own baseline."""
    if isinstance(facts.replays, str) or (facts.scenarios and facts.scenarios.calibration):
        return None
    if not (calibration := facts.replays.calibration):
        return None
    blocks = [*cause_blocks(calibration), Details(FIT_HEADING, list(fit_blocks(calibration)))]
    return Section("Why jobs waited", words.why_jobs_waited(calibration), blocks)


def html_table(titled: words.Titled) -> HtmlTable:
    return table_of(titled.rows, titled.displays, titled.title)


def cause_blocks(calibration: Calibration) -> list[Block]:
    return [Prose([words.CAUSES_DEFINED]), html_table(words.causes_table(calibration))]


def fit_blocks(calibration: Calibration, with_chart: bool = True) -> Iterator[Block]:
    yield Prose([words.FIT_DEFINED, words.inferred_in_words(calibration)])
    yield html_table(words.stages_table(calibration))
    if with_chart:
        yield fit_chart(calibration)


def fit_chart(calibration: Calibration) -> Chart:
    averages, labels = calibration.averages, words.STAGE_LABELS | {"logged": "The log"}
    traces = [
        {
            "type": "scatter",
            "mode": "lines" if averages.height > 1 else "markers",
            "name": labels[name],
            "x": averages["day"].cast(pl.Date).cast(pl.String).to_list(),
            "y": (averages[name] / 3600).round(3).to_list(),
            "line": line,
            "hovertemplate": "%{y:,.3~r} h",
        }
        for name, line in _LINES.items()
    ]
    axes = axis("Day", type="date"), axis("Mean wait (hours)", rangemode="tozero")
    plot = figure(traces, *axes, height=340, hovermode="x unified", showlegend=True)
    heading = "The mean wait of the two weeks up to each day; closer to the log is better"
    return Chart("The logged and the replayed mean wait over time", plot, heading)
