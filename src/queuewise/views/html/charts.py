"""Plotly figures, as the plain dictionaries that its script takes. They hold totals, so their size is fixed."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import Any

from queuewise.jobs import units
from queuewise.views.escapes import shortened

# From Okabe and Ito's palette, which stays distinct in the common kinds of colour blindness.
BLUE, VERMILION, ORANGE, GREY = "#0072B2", "#D55E00", "#E69F00", "#B4BBC3"
PALETTE = (BLUE, VERMILION, "#009E73", "#CC79A7", ORANGE, "#56B4E9", "#000000", "#7F7F7F", "#8C6D00")
# One hue, from light to dark, which reads by lightness alone.
BLUES = [[0, "#DEEBF7"], [0.5, "#5BA3D0"], [1, "#08306B"]]

Plot = dict[str, Any]


def plot_text(value: object, most: int = 30) -> str:
    """Plotly reads tags in any text."""
    return html.escape(shortened(str(value), most), quote=False)


def axis(title: str, **options: object) -> Plot:
    return {
        "title": {"text": title, "standoff": 10},
        "automargin": True,
        "gridcolor": "#E8EBEF",
        "zeroline": False,
    } | options


def figure(traces: list[Plot], x_axis: Plot, y_axis: Plot, height: int, **options: object) -> Plot:
    layout = {
        "height": height,
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1F2933"},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "xaxis": x_axis,
        "yaxis": y_axis,
    }
    return {"data": traces, "layout": layout | options}


def stacked_bars(periods: list[str], series: dict[str, tuple[list[float], str]], x_title: str, y_title: str) -> Plot:
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": periods,
            "y": values,
            "text": [units.number(value) for value in values],
            "textposition": "none",
            "hovertemplate": "%{text}",
            "marker": {"color": colour},
        }
        for name, (values, colour) in series.items()
        if any(values)
    ]
    # With few bars, Plotly would put ticks between them.
    ticks = {"tickvals": periods} if len(periods) <= 10 else {}
    axes = axis(x_title, type="date", showgrid=False, **ticks), axis(y_title, rangemode="tozero")
    return figure(traces, *axes, height=340, barmode="stack", bargap=0.15, hovermode="x unified", showlegend=True)


def ranked_bars(
    labels: list[str], values: list[float], notes: list[str], colours: list[str], x_title: str, y_title: str
) -> Plot:
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": values,
        "y": labels,
        "text": notes,
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "skip",
        "marker": {"color": colours},
    }
    x_axis = axis(x_title, range=[0, max(values) * 1.35 or 1])
    y_axis = axis(y_title, autorange="reversed", type="category", ticksuffix=" ")
    return figure([trace], x_axis, y_axis, height=80 + 34 * len(labels))


def heat_map(
    cells: Sequence[tuple[int, int, float, str]],
    x_axis: tuple[str, list[str]],
    y_axis: tuple[str, list[str]],
    unit: str,
) -> Plot:
    """Cells are (column, row, amount, hover text). An axis is its title and the labels of its cells' edges."""
    columns, rows = len(x_axis[1]) - 1, len(y_axis[1]) - 1
    shades: list[list[float | None]] = [[None] * columns for _ in range(rows)]
    texts = [[""] * columns for _ in range(rows)]
    for column, row, amount, text in cells:
        # Amounts span orders of magnitude, so the shade follows their logarithm.
        shades[row][column], texts[row][column] = round(math.log10(amount), 3), text
    highest = math.ceil(math.log10(max(amount for _, _, amount, _ in cells)))
    lowest = min(highest - 1, max(highest - 5, math.floor(math.log10(min(amount for _, _, amount, _ in cells)))))
    powers = list(range(lowest, highest + 1))
    trace = {
        "type": "heatmap",
        **{"x0": 0.5, "y0": 0.5, "z": shades, "zmin": lowest, "zmax": highest, "xgap": 1, "ygap": 1},
        **{"text": texts, "hovertemplate": "%{text}<extra></extra>", "hoverongaps": False, "colorscale": BLUES},
        "colorbar": {
            "title": {"text": unit},
            "tickvals": powers,
            "ticktext": [f"{10**power:,}" for power in powers],
            "thickness": 14,
            "outlinewidth": 0,
        },
    }

    def edges(title: str, labels: list[str]) -> Plot:
        return axis(
            title, tickvals=list(range(len(labels))), ticktext=labels, range=[0, len(labels) - 1], ticks="outside"
        )

    return figure([trace], edges(*x_axis), edges(*y_axis), height=440)


def mark(plot: Plot, shape: str, corner: tuple[float, float], label: str) -> None:
    """Draw a labelled "rect" or "line" from the origin to a corner."""
    line = {"color": VERMILION, "width": 2, "dash": "dot"}
    plot["layout"]["shapes"] = [
        {
            "type": shape,
            "x0": 0,
            "y0": 0,
            "x1": corner[0],
            "y1": corner[1],
            "line": line,
            "name": label,
            "showlegend": True,
        }
    ]
    plot["layout"]["showlegend"] = True
