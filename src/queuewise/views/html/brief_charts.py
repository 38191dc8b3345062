"""The brief's charts, which are small enough to print."""

from __future__ import annotations

from collections.abc import Mapping

from queuewise.jobs import units
from queuewise.usage.comparing import Span
from queuewise.usage.demand import Demand
from queuewise.views.html.blocks import Chart
from queuewise.views.html.charts import BLUE, GREY, ORANGE, VERMILION, Plot, axis, figure

_HEIGHT = 250
_FONT = {"family": "system-ui, sans-serif", "size": 11, "color": "#1F2933"}
_COLOURS = {
    **dict.fromkeys(("Contention", "Did work"), BLUE),
    **dict.fromkeys(("Caps", "Sat idle"), ORANGE),
    **dict.fromkeys(("Outages", "Lost to failure"), VERMILION),
    **dict.fromkeys(("Unexplained", "Use unknown"), GREY),
    **dict.fromkeys(("Reduced capacity", "Still running"), "#56B4E9"),
}


def demand(found: Demand, hours: str, span: Span | None) -> Chart:
    traces: list[Plot] = [_series(found, "submitted", "Submitted") | {"type": "bar", "marker": {"color": BLUE}}]
    if found.rows["offered"].count():
        traces.append(_series(found, "offered", "Capacity") | {"line": {"color": "#000000", "dash": "dash"}})
    plot = _over_time(found, traces, f"{hours[0].upper()}{hours[1:]} a day", span)
    return Chart("The work that was submitted", plot, "Demand: the work of the jobs submitted")


def waits(found: Demand, span: Span | None) -> Chart:
    traces = [
        _series(found, "p95_wait_seconds", "Long wait", 3600) | {"line": {"color": VERMILION, "dash": "dot"}},
        _series(found, "median_wait_seconds", "Median wait", 3600) | {"line": {"color": BLUE}},
    ]
    # A step between two without jobs has no line.
    traces = [trace | {"mode": "lines+markers", "marker": {"size": 4}} for trace in traces]
    return Chart("The waits over time", _over_time(found, traces, "Hours", span), "Their waits; lower is better")


def _series(found: Demand, column: str, name: str, unit: int = 1) -> Plot:
    times = found.rows["begins"].dt.strftime("%Y-%m-%d %H:%M").to_list()
    return {
        "type": "scatter",
        "mode": "lines",
        "name": name,
        "x": times,
        "y": (found.rows[column] / unit).round(4).to_list(),
    }


def _over_time(found: Demand, traces: list[Plot], y_title: str, span: Span | None) -> Plot:
    shapes, x_title = [], f"{found.step} of submission"
    if span and span.since.replace(tzinfo=None) > found.rows["begins"][1]:
        until = min(span.until.replace(tzinfo=None), found.rows["begins"][-1])
        edges = {
            "x0": f"{span.since:%Y-%m-%d %H:%M}",
            "x1": f"{until:%Y-%m-%d %H:%M}",
            "y0": 0,
            "y1": 1,
            "yref": "paper",
        }
        shapes.append({"type": "rect", "fillcolor": "#E3EAF1", "line": {"width": 0}, "layer": "below"} | edges)
        x_title += "; this period is shaded"
    axes = axis(x_title, type="date", showgrid=False, nticks=5), axis(y_title, rangemode="tozero")
    return figure(traces, *axes, _HEIGHT, font=_FONT, shapes=shapes, showlegend=True, hovermode="x unified")


def shares(parts: Mapping[str, float], description: str) -> Chart:
    """Draw the parts of a whole as one bar. The legend has the figures, so that it reads in black and white."""
    traces = [
        {
            **{"type": "bar", "orientation": "h", "x": [share], "y": [0], "hoverinfo": "name"},
            "name": f"{label} {units.percent(share)}",
            "marker": {"color": _COLOURS[label], "line": {"color": "#FFFFFF", "width": 1}},
        }
        for label, share in parts.items()
        if share
    ]
    hidden = {"visible": False, "fixedrange": True}
    margin = {"l": 0, "r": 0, "t": 30, "b": 4}
    plot = figure(
        traces, hidden | {"range": [0, 1]}, hidden, 64, barmode="stack", font=_FONT, margin=margin, showlegend=True
    )
    return Chart(description, plot)
