"""Budgets on a page: a table, and a burn-down chart for each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from queuewise.usage.budgets.balances import Balance, Curve
from queuewise.usage.budgets.days import clock_at
from queuewise.usage.budgets.rows import unit_of
from queuewise.views.budgets import balance_in_words, budget_columns, title_of
from queuewise.views.html.blocks import MOST_LISTED, Block, Chart, Folded, Prose, Section, table_of
from queuewise.views.html.charts import BLUE, GREY, VERMILION, Plot, axis, figure, plot_text

_OPEN_CHARTS = 3
_LEAST_DAYS_AHEAD, _MOST_DAYS_AHEAD = 30, 400
_MOST_POINTS = 200


def sections(rows: pl.DataFrame, balances: Sequence[Balance]) -> dict[str, Section]:
    if rows.is_empty():
        return {}
    return {
        "budgets": Section("Balances", blocks=[table_of(rows, budget_columns(rows), "")]),
        "charts": burn_downs(rows.head(MOST_LISTED), balances[:MOST_LISTED]),
    }


def burn_downs(rows: pl.DataFrame, balances: Sequence[Balance]) -> Section:
    blocks: list[Block] = []
    for row, balance in zip(rows.iter_rows(named=True), balances, strict=True):
        title = title_of(row)
        if balance.used_hours is None or balance.status == "not_begun":
            blocks.append(Prose([f"{title}: {row['explanation']}"]))
        else:
            chart = Chart(f"What is left of the budget of {title}, over time", _burn_down(balance))
            blocks.append(Folded(title, balance_in_words(row), row["explanation"], chart, len(blocks) < _OPEN_CHARTS))
    return Section("What is left, over time", blocks=blocks)


def _burn_down(balance: Balance) -> Plot:
    grant, history, until = balance.grant, balance.history(), _last_shown(balance)
    traces = []
    if balance.pace and balance.status in ("runs_out", "may_run_out", "lasts"):
        fast, expected, slow = (balance.outlook(rate, until) for rate in balance.pace.rates)
        # The band runs along the axis from the earliest date to the latest.
        days = np.concatenate([fast.days, slow.days[-1:], slow.days[::-1]])
        hours = np.concatenate([fast.remaining_hours, fast.remaining_hours[-1:], slow.remaining_hours[::-1]])
        band = {"fill": "toself", "fillcolor": "rgba(213, 94, 0, 0.12)", "hoverinfo": "skip"}
        traces.append(_line("Likely range", Curve(days, hours), width=0) | band)
        traces.append(_line("At the present rate", expected, color=VERMILION, dash="dash"))
    if math.isfinite(grant.since + grant.until) and not grant.decay_per_day:
        shown = min(until, grant.until)
        left = grant.hours * (grant.until - shown) / (grant.until - grant.since)
        even = Curve(np.array([grant.since, shown]), np.array([grant.hours, left]))
        traces.append(_line("Even use", even, color=GREY, dash="dot"))
    is_slurms = grant.source == "slurm"
    traces.append(_line("Left, estimated from the jobs" if is_slurms else "Left", history, color=BLUE, width=3))
    if is_slurms:
        last = Curve(history.days[-1:], history.remaining_hours[-1:])
        traces.append(_line("Slurm's balance", last) | {"mode": "markers", "marker": {"color": BLUE, "size": 10}})
    y_axis = axis(f"{plot_text(unit_of(grant.resource))} left", rangemode="tozero", zeroline=True)
    return figure(traces[::-1], axis("Date", type="date"), y_axis, height=320, showlegend=True)


def _last_shown(balance: Balance) -> float:
    if balance.grant.until - balance.now <= _MOST_DAYS_AHEAD:
        return balance.grant.until
    days = max((day - balance.now for day in balance.run_out if day), default=0)
    return balance.now + min(max(days, _LEAST_DAYS_AHEAD), _MOST_DAYS_AHEAD)


def _line(name: str, curve: Curve, **style: Any) -> Plot:
    count = len(curve.days)
    shown = np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int)
    return {
        "type": "scatter",
        "mode": "lines",
        "name": name,
        "x": [clock_at(day).isoformat(" ", "minutes") for day in curve.days[shown]],
        "y": curve.remaining_hours[shown].round(2).tolist(),
        "line": style,
        "hovertemplate": "%{x|%Y-%m-%d}: %{y:,.0f}",
    }
