"""The verdict on scenarios, one chart, and the tables behind them."""

from __future__ import annotations

from collections.abc import Iterator
from logging import WARNING

from queuewise.jobs import units
from queuewise.simulation.studies.scenarios import WhatIf
from queuewise.views import scenarios
from queuewise.views.calibration import Titled
from queuewise.views.escapes import shortened
from queuewise.views.html import waits
from queuewise.views.html.blocks import Block, Cell, Chart, Details, HtmlTable, Labelled, Prose, Section
from queuewise.views.html.charts import BLUE, GREY, VERMILION, Plot, axis, figure, plot_text
from queuewise.views.html.facts import Facts
from queuewise.views.html.mentions import OWNERS, Mention, Phrase
from queuewise.views.scenario_verdict import Row, change_in_words, choices, is_reliable, verdict

_COLOURS = {"shorter": BLUE, "longer": VERMILION}


def what_if(facts: Facts) -> Section | None:
    return None if facts.scenarios is None else section(facts.scenarios, "What if")


def subtitle(found: WhatIf) -> str:
    jobs = units.counted(found.summary["jobs"][0], "job")
    return f"{units.counted(found.summary.height - 1, 'scenario')}, on a history of {jobs}"


def section(found: WhatIf, title: str) -> Section:
    return Section(title, blocks=list(_blocks(found)))


def _with_names_mentioned(changes: Titled) -> HtmlTable:
    table, place = waits.html_table(changes), list(changes.displays).index("who")
    for row, (by, name) in zip(table.rows, changes.rows.select("by", "name").rows(), strict=True):
        if by in OWNERS.values() and name:
            row.cells[place] = Cell(Phrase(f"{by} ", Mention(shortened(name), by, name)))
    return table


def _blocks(found: WhatIf) -> Iterator[Block]:
    calibration = found.calibration
    yield Labelled(list(verdict(found)))
    yield Prose([sentence for level, sentence in found.notes if level == WARNING], "gap")
    if drawn := [row for row in choices(found) if is_reliable(row)]:
        heading = "How each choice changes the mean wait; left is better"
        yield Chart("The range of each choice's change of the mean wait", _changes(drawn), heading)
    elif calibration:
        yield waits.fit_chart(calibration)
    yield from map(waits.html_table, scenarios.overviews(found))
    for scenario in found.summary[1:].to_dicts():
        yield Details(scenarios.heading(scenario), list(_details_of(found, scenario)))
    fit: list[Block] = list(waits.fit_blocks(calibration, with_chart=bool(drawn))) if calibration else []
    if found.fit.height:
        fit.append(waits.html_table(scenarios.fit_table(found)))
    if calibration:
        yield Details("Why jobs waited, by queue and size", waits.cause_blocks(calibration))
    if fit:
        yield Details(waits.FIT_HEADING, fit)
    if assumed := [sentence for level, sentence in found.notes if level != WARNING]:
        yield Details("What was replayed", [Prose(assumed, "points")])


def _details_of(found: WhatIf, scenario: Row) -> Iterator[Block]:
    yield waits.html_table(scenarios.figure_table(found, scenario)._replace(title=""))
    yield Prose([scenarios.figures_defined(found), *scenarios.affected(scenario)])
    changes = scenarios.winners_and_losers(found, scenario)
    yield _with_names_mentioned(changes) if changes.rows.height else Prose([scenarios.NOBODY])


def _changes(rows: list[Row]) -> Plot:
    rows = sorted(rows, key=lambda row: row["wait_change"]["low"] + row["wait_change"]["high"])
    traces = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "x": [row["wait_change"]["low"], row["wait_change"]["high"]],
            "y": [place, place],
            "line": {"color": _COLOURS.get(row["wait_change"]["direction"], GREY), "width": 12},
            "marker": {"size": 12},
            "text": change_in_words(row),
            "hovertemplate": "%{text}<extra></extra>",
        }
        for place, row in enumerate(rows)
    ]
    names = {"tickvals": list(range(len(rows))), "ticktext": [plot_text(row["scenario"], 24) + " " for row in rows]}
    x_axis = axis("Change of the mean wait", tickformat="+.3~p", rangemode="tozero", zeroline=True, zerolinewidth=2)
    y_axis = axis("Choice", range=[len(rows) - 0.5, -0.5], **names)
    return figure(traces, x_axis, y_axis, 90 + 32 * len(rows), showlegend=False)
