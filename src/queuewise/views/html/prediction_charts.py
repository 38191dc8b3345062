"""The charts of an evaluation. Their size does not grow with the log."""

from __future__ import annotations

import numpy as np
import polars as pl
from polars import col

from queuewise.jobs import units
from queuewise.prediction.explanation import SOURCES
from queuewise.prediction.scores import IS_LOWERED, OUTRAN
from queuewise.prediction.targets import LIMIT_COVERAGE, WAIT_COVERAGE
from queuewise.views.html.charts import BLUE, GREY, PALETTE, VERMILION, Plot, axis, figure, heat_map, mark

_EDGES = {
    **{0: "0", 10: "10 s", 60: "1 min", 180: "3 min", 600: "10 min", 1800: "30 min", 3600: "1 h", 7200: "2 h"},
    **{14_400: "4 h", 28_800: "8 h", 57_600: "16 h", 115_200: "32 h", 259_200: "3 days", 10**10: "more"},
}
_STRETCHES = 20
_TARGET_NAMES = {"run_seconds": "Run time", "wait_seconds": "Wait", "failure": "Failure"}


def predicted_against_actual(jobs: pl.DataFrame, noun: str) -> Plot:
    inner, labels = list(_EDGES)[1:-1], list(_EDGES.values())
    cells = pl.DataFrame({name: np.searchsorted(inner, jobs[name], "right") for name in ("actual", "predicted")})
    counts = cells.group_by("actual", "predicted").len().sort("actual", "predicted").rows()
    plot = heat_map(
        [(column, row, count, units.counted(count, "job")) for column, row, count in counts],
        (f"Actual {noun}", labels),
        (f"Predicted {noun}", labels),
        "Jobs",
    )
    mark(plot, "line", (len(labels) - 1, len(labels) - 1), "Exactly right")
    return plot


def coverage(jobs: pl.DataFrame) -> Plot:
    held = {
        "Suggested limit, where lower": ((~OUTRAN).filter(IS_LOWERED), LIMIT_COVERAGE),
        "Wait bound": (col("queued_seconds") <= col("wait_seconds_upper"), WAIT_COVERAGE),
    }
    stretches = jobs.with_row_index("place", 1).group_by(
        (col("place") - 1) * _STRETCHES // jobs.height, maintain_order=True
    )
    shares = stretches.agg(last=col("place").max(), **{name: holds.mean() for name, (holds, _) in held.items()})
    traces: list[Plot] = []
    for (name, (_, promised)), colour in zip(held.items(), PALETTE, strict=False):
        if not shares[name].count():
            continue
        shared = {"type": "scatter", "x": shares["last"].to_list(), "hovertemplate": "%{y:.1%}"}
        traces.append(
            shared | {"name": name, "y": shares[name].to_list(), "mode": "lines+markers", "line": {"color": colour}}
        )
        line = {"color": colour, "dash": "dot", "width": 1}
        traces.append(
            shared
            | {"name": f"{promised:.0%} promised", "y": [promised] * shares.height, "mode": "lines", "line": line}
        )
    return figure(traces, axis("Test jobs so far"), axis("Bound held", tickformat=".0%"), height=320)


def reliability(jobs: pl.DataFrame) -> Plot:
    chance = col("failure_probability")
    tenths = jobs.drop_nulls(["failed", "failure_probability"]).group_by(tenth=(chance * 10).floor().clip(0, 9))
    points = tenths.agg(chance.mean(), col("failed").mean(), pl.len()).sort("tenth")
    trace = {
        **{"type": "scatter", "mode": "lines+markers", "name": "Jobs of about that chance", "line": {"color": BLUE}},
        **{"x": points["failure_probability"].to_list(), "y": points["failed"].to_list()},
        "text": [units.counted(count, "job") for count in points["len"]],
        "hovertemplate": "%{y:.0%} of %{text}<extra></extra>",
    }
    scale = {"tickformat": ".0%", "range": [-0.01, 1.02]}
    plot = figure([trace], axis("Predicted chance", **scale), axis("Failed", **scale), height=340)
    mark(plot, "line", (1, 1), "Exactly right")
    return plot


def _bars(name: str, labels: list[str], values: list[float], colour: str) -> Plot:
    return {"type": "bar", "orientation": "h", "name": name, "y": labels, "x": values, "marker": {"color": colour}}


def importance(shares: pl.DataFrame) -> Plot:
    traces = []
    for (target, name), colour in zip(_TARGET_NAMES.items(), PALETTE, strict=False):
        some = shares.filter(target=target)
        traces.append(_bars(name, [SOURCES[source] for source in some["source"]], some["share"].to_list(), colour))
    y_axis = axis(
        "Features of", autorange="reversed", ticksuffix=" ", categoryorder="array", categoryarray=list(SOURCES.values())
    )
    return figure(traces, axis("Share of the Shapley values", tickformat=".0%"), y_axis, height=520, showlegend=True)


def methods(scores: pl.DataFrame, label: str) -> Plot:
    groups = scores.with_columns(col("features").fill_null("ours, and baselines")).group_by(
        "features", maintain_order=True
    )
    colours = {"ours, and baselines": VERMILION, "per job": GREY}
    traces = [
        _bars(str(name), some["method"].to_list(), some["value"].clip(-1, 1).to_list(), colours.get(str(name), BLUE))
        | {"text": [f"{value:.3g}" for value in some["value"]], "textposition": "outside", "cliponaxis": False}
        for (name,), some in groups
    ]
    cut = ", drawn down to -1" if (scores["value"] < -1).any() else ""
    y_axis = axis("Method", autorange="reversed", ticksuffix=" ")
    return figure(traces, axis(label + cut), y_axis, height=110 + 50 * scores["method"].n_unique(), showlegend=True)
