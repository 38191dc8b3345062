"""Scenarios against the baseline, and the baseline against the log."""

from __future__ import annotations

from collections.abc import Iterator
from logging import WARNING

from queuewise.jobs import units
from queuewise.simulation.studies.scenarios import WhatIf
from queuewise.views import scenarios
from queuewise.views.columns import DISPLAYS
from queuewise.views.escapes import shortened
from queuewise.views.html.blocks import Block, Cell, Chart, Charts, HtmlTable, Prose, Section, table_of
from queuewise.views.html.charts import BLUE, GREY, Plot, axis, figure, plot_text
from queuewise.views.html.facts import Facts
from queuewise.views.html.mentions import OWNERS, Mention, Phrase

# With the unit of the axis, and how many of the figure's own it has.
_DRAWN = {
    "mean_wait_seconds": ("Hours", 3600),
    "max_wait_seconds": ("Hours", 3600),
    "mean_bounded_slowdown": ("Mean bounded slowdown", 1),
    "utility_share": ("Percent", 0.01),
}


def what_if(facts: Facts) -> Section | None:
    return None if facts.scenarios is None else section(facts.scenarios, "What if")


def subtitle(found: WhatIf) -> str:
    jobs = units.counted(found.summary["jobs"][0], "job")
    return f"{units.counted(found.summary.height - 1, 'scenario')}, on a history of {jobs}"


def section(found: WhatIf, title: str) -> Section:
    return Section(title, scenarios.trust(found), list(_blocks(found)))


def _table(titled: scenarios.Titled, with_caption: bool = True) -> HtmlTable:
    return table_of(titled.rows, titled.displays, titled.title * with_caption)


def _with_names_mentioned(changes: scenarios.Titled) -> HtmlTable:
    table, place = _table(changes), list(changes.displays).index("who")
    for row, (by, name) in zip(table.rows, changes.rows.select("by", "name").rows(), strict=True):
        if by in OWNERS.values() and name:
            row.cells[place] = Cell(Phrase(f"{by} ", Mention(shortened(name), by, name)))
    return table


def _blocks(found: WhatIf) -> Iterator[Block]:
    notes = found.notes
    if found.fit.height:
        yield _table(scenarios.fit_table(found))
    yield Prose([sentence for level, sentence in notes if level == WARNING], "gap")
    yield _table(scenarios.overview(found))
    yield Charts(
        [
            Chart(
                f"{DISPLAYS[name].label} in each scenario, with its range", _ranges(found, name), DISPLAYS[name].label
            )
            for name in _DRAWN
        ]
    )
    yield Prose([scenarios.ranges_in_words(found) + " The grey band is the baseline's range."])
    for scenario in found.summary[1:].to_dicts():
        yield Prose([scenarios.heading(scenario)], "part")
        yield _table(scenarios.figure_table(found, scenario), with_caption=False)
        yield Prose([scenarios.affected(scenario)])
        changes = scenarios.winners_and_losers(found, scenario)
        yield _with_names_mentioned(changes) if changes.rows.height else Prose([scenarios.NOBODY])
    yield Prose([sentence for level, sentence in notes if level != WARNING], "points")


def _ranges(found: WhatIf, name: str) -> Plot:
    (unit, size), rows = _DRAWN[name], found.summary.to_dicts()
    values = [(row[name] or 0) / size for row in rows]
    lows, highs = ([(row["ranges"][name][end] or 0) / size for row in rows] for end in ("low", "high"))
    errors = {
        "array": [high - value for high, value in zip(highs, values, strict=True)],
        "arrayminus": [value - low for low, value in zip(lows, values, strict=True)],
    }
    trace = {
        **{"type": "scatter", "mode": "markers", "x": values, "y": list(range(len(rows)))},
        **{"marker": {"color": BLUE, "size": 9}, "error_x": errors | {"color": BLUE}, "cliponaxis": False},
        **{"text": [DISPLAYS[name].write(row[name]) for row in rows], "hovertemplate": "%{text}<extra></extra>"},
    }
    band = {"type": "rect", "x0": lows[0], "x1": highs[0], "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    names = {"tickvals": trace["y"], "ticktext": [plot_text(row["scenario"], 24) for row in rows]}
    x_axis = axis(unit, rangemode="normal" if name == "utility_share" else "tozero")
    y_axis = axis("Scenario", range=[len(rows) - 0.5, -0.5], **names)
    return figure(
        [trace], x_axis, y_axis, 90 + 30 * len(rows), shapes=[band | {"fillcolor": GREY, "line": {"color": GREY}}]
    )
