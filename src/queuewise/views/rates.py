"""Money, energy and carbon in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from queuewise.config import Rates, Settings
from queuewise.jobs import units
from queuewise.jobs.rates import FIGURES, whole_sum

ESTIMATE = "Energy that was not measured is an estimate from the site's watts, after Green Algorithms."


def money(amount: float, currency: str) -> str:
    digits = f"{amount:,.2f}" if 0.005 <= amount < 100 else units.number(amount)
    return f"{digits} {currency}".strip()


def energy_in_words(figures: Mapping[str, Any]) -> str | None:
    """Say how much energy these jobs took, how much of that is an estimate, and the carbon."""
    if not (total := figures.get("total_kwh")):
        return None
    estimated = figures["estimated_kwh"] / total
    amount = f"{'an estimated ' if estimated > 0.999 else ''}{units.number(total)} kWh"
    if 0 < estimated <= 0.999:
        amount += f" ({units.percent(estimated)} of it an estimate)"
    carbon = figures["carbon_kg"]
    return amount if carbon is None else f"{amount}, or {units.number(carbon)} kg of CO2e"


def cost_of_jobs(jobs: pl.DataFrame) -> Iterator[str]:
    """Say what a job, or all of its attempts or tasks, cost, if the site has rates."""
    if "cost" not in jobs.columns or (ran := jobs.filter(pl.col("run_seconds") > 0)).is_empty():
        return
    whole = ran.select(map(whole_sum, FIGURES)).row(0, named=True)
    parts = [] if whole["cost"] is None else [f"cost {money(whole['cost'], ran['currency'][0])}"]
    if energy := energy_in_words(whole):
        parts.append(f"took {energy}")
    if parts:
        so_far = " so far" if (ran["state"] == "running").any() else ""
        yield f"{'It' if ran.height == 1 else 'Together they'} {' and '.join(parts)}{so_far}."


def missing_rates(rows: pl.DataFrame, settings: Settings) -> Iterator[str]:
    """Say which figures the site has some rates for, but not enough."""
    stated = [one.rates for one in (settings, *settings.clusters.values()) if one.rates]
    used = rows.filter(pl.col("core_hours") > 0)

    def lacks(figure: str, *names: str) -> bool:
        return any(_states(rates, name) for rates in stated for name in names) and used[figure].has_nulls()

    if lacks("cost", "core_hour", "gpu_hour", "billing_hour"):
        yield "A cost is left out where no price in [rates] applies to some of its jobs."
    if lacks("total_kwh", "core_watts", "gpu_watts", "carbon_grams_per_kwh"):
        yield "Energy and carbon are left out where jobs were not measured, and [rates] lacks core_watts or gpu_watts."


def _states(rates: Rates, name: str) -> bool:
    return any(
        getattr(one, name, None) is not None for one in (rates, *rates.queues.values(), *rates.gpu_models.values())
    )
