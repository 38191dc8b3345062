"""The hours that were allocated."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from queuewise.jobs import units
from queuewise.views.html.blocks import MOST_LISTED, Block, Chart, Figure, Figures, Prose, Section, lack, table_of
from queuewise.views.html.charts import BLUE, stacked_bars
from queuewise.views.html.facts import Facts
from queuewise.views.rates import ESTIMATE, money
from queuewise.views.usage import METHOD, NO_CAPACITY, has_models, usage_columns


def usage(facts: Facts) -> Section:
    whole, months, accounts = (facts.usage[by] for by in ("all", "month", "account"))
    tables = {"By month": months, "By account": accounts.head(MOST_LISTED * (accounts["account"].count() > 0))}
    if has_models(models := facts.usage["gpu_model"]):
        tables["By GPU model"] = models.head(MOST_LISTED)
    shown = (table_of(rows, usage_columns(rows), caption) for caption, rows in tables.items() if rows.height)
    return Section("Usage", METHOD, [*overview(whole, months, facts.zone, facts.currency), *shown])


def overview(whole: pl.DataFrame, months: pl.DataFrame, zone: str, currency: str) -> Iterator[Block]:
    for row in whole.to_dicts():
        yield Figures(list(_figures(row, currency)))
        if row.get("estimated_kwh"):
            yield Prose([ESTIMATE], "gap")
        if row["utilization"] is None:
            yield lack(NO_CAPACITY)
    if months.height > 1 and months["core_hours"].sum():
        series = {"Core-hours": (months["core_hours"].fill_null(0).round(2).to_list(), BLUE)}
        plot = stacked_bars(months["month"].to_list(), series, f"Month ({zone.removeprefix('Etc/')})", "Core-hours")
        plot["layout"]["showlegend"] = False
        plot["layout"]["xaxis"]["tickformat"] = "%b %Y"
        yield Chart("Core-hours in each month", plot)


def _figures(row: dict[str, float | None], currency: str) -> Iterator[Figure]:
    def of_capacity(share: float | None) -> str:
        return "" if share is None else f"{units.percent(share, exact=True)} of the capacity"

    yield Figure(units.number(row["core_hours"]), "core-hours", of_capacity(row["utilization"]))
    if row["gpu_hours"]:
        yield Figure(units.number(row["gpu_hours"]), "GPU-hours", of_capacity(row["utilization_of_gpus"]))
    if row["billing_hours"]:
        yield Figure(units.number(row["billing_hours"]), "billing-hours", "")
    if cost := row.get("cost"):
        yield Figure(money(cost, currency), "at the site's rates", "")
    if total := row.get("total_kwh"):
        estimated = (row["estimated_kwh"] or 0) / total
        note = f"{units.percent(estimated)} of it an estimate" if estimated else "measured"
        yield Figure(units.number(total), "kWh", note)
        if row["carbon_kg"] is not None:
            yield Figure(units.number(row["carbon_kg"]), "kg of CO2e", note if estimated else "")
    elif row["energy_kwh"]:
        yield Figure(units.number(row["energy_kwh"]), "kWh", "where it was measured")
    if row["median_wait_seconds"] is not None and row["p95_wait_seconds"] is not None:
        yield Figure(
            units.span(row["median_wait_seconds"]),
            "median wait",
            f"19 in 20 within {units.span(row['p95_wait_seconds'])}",
        )
