"""The brief: two pages for a director, which print well and name no user."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl
from polars import col

from queuewise.jobs import units
from queuewise.simulation.studies.answers import doubts_of_fit
from queuewise.views.calibration import CAUSE_LABELS, causes_in_words, shares_of_causes
from queuewise.views.columns import Display
from queuewise.views.escapes import shortened
from queuewise.views.html import brief_charts, brief_words
from queuewise.views.html.blocks import Block, Cell, Charts, HtmlTable, Prose, Row, Section, lack
from queuewise.views.html.brief_facts import BriefFacts, PeriodFacts
from queuewise.views.html.brief_words import name_before, name_of, wasted_share
from queuewise.views.html.opening import HOURS, base_of
from queuewise.views.rates import ESTIMATE
from queuewise.views.usage import OVER_CAPACITY

_MOST_OWNERS, _MOST_NAME_CHARACTERS = 6, 40
_NEARLY_ALL = 0.9
_PARTS = {"used": "Did work", "unused": "Sat idle", "failed": "Lost to failure", "unknown": "Use unknown"}
_NOT_ALL_RECOVERABLE = (
    "No program keeps every core busy, and a job that hit its limit may have saved its work, so not all waste can be "
    "won back."
)
_MAY_MISLEAD = "in which nodes that were reserved, or that no waiting job could use, look out of service too"
_CAUSES_DEFINED = (
    "Contention is waiting for busy nodes, and reduced capacity for nodes that were out of service. A cap limits how "
    "much one user or queue runs at once. These shares are inferred from the log."
)


def title(facts: BriefFacts) -> str:
    clusters = facts.now.waste.totals.clusters
    name = shortened(clusters[0], _MOST_NAME_CHARACTERS) if len(clusters) == 1 else f"{len(clusters)} clusters"
    return f"{name if clusters else 'The cluster'} in brief"


def subtitle(facts: BriefFacts) -> str:
    span, days = facts.now.span, round(facts.now.covered_days)
    parts = [name_of(span)] if span else []
    if span and days < round(span.days):
        parts.append(
            f"the log covers {f'{days:,}' if days else 'under 1'} of these {units.counted(round(span.days), 'day')}"
        )
    parts += [f"only {units.counted(count, kind)}" for kind, count in facts.filters.items() if count]
    return " · ".join(parts)


def sections(facts: BriefFacts) -> dict[str, Section]:
    return {
        "conclusion": Section("Conclusion", blocks=[Prose(brief_words.conclusion(facts), "opening")]),
        "delivered": _delivered(facts),
        "trend": _trend(facts),
        "causes": _why_jobs_waited(facts),
        "owners": _largest_owners(facts),
        "waste": _waste(facts),
        "cost": _cost(facts),
    }


def _signed(share: float | None) -> str:
    return units.UNKNOWN if share is None else f"{share:+z,.0%}".replace("-", "\N{MINUS SIGN}")


def _table(labels: list[str], rows: list[list[str]]) -> HtmlTable:
    columns = [Display(label, numeric=place > 0) for place, label in enumerate(labels)]
    return HtmlTable(columns, [Row([Cell(text) for text in row[: len(labels)]]) for row in rows])


def _delivered(facts: BriefFacts) -> Section:
    now, before = _figures_of(facts.now), _figures_of(facts.before) if facts.before else {}

    def row(name: str, label: str, write: Callable[[Any], str], change: Callable[[float, float], str]) -> list[str]:
        if before.get(name) is None:
            return [label, write(now[name]), units.UNKNOWN, units.UNKNOWN]
        return [label, write(now[name]), write(before[name]), change(now[name], before[name])]

    def per_day(new: float, old: float) -> str:
        return f"{_signed(growth)} a day" if (growth := facts.growth(new, old)) is not None else units.UNKNOWN

    def relative(new: float, old: float) -> str:
        return _signed(new / old - 1 if old else None)

    def in_points(new: float, old: float) -> str:
        return f"{100 * (new - old):+z.1f} points".replace("-", "\N{MINUS SIGN}")

    def exactly(share: float) -> str:
        return units.percent(share, exact=True)

    lines: dict[str, tuple[str, Callable[[Any], str], Callable[[float, float], str]]] = {
        "core_hours": ("Core-hours", units.number, per_day),
        "gpu_hours": ("GPU-hours", units.number, per_day),
        "jobs": ("Jobs", units.number, per_day),
        "users": ("Active users", units.number, relative),
        "utilization": ("Utilization: the share of the CPUs' capacity that jobs held", exactly, in_points),
        "utilization_of_gpus": ("Utilization of the GPUs", exactly, in_points),
        "downtime": ("Downtime: the share that was out of service", exactly, in_points),
        "median_wait_seconds": ("Median wait", units.span, relative),
        "p95_wait_seconds": ("Long wait, which 1 job in 20 exceeds", units.span, relative),
    }
    rows = [row(name, *line) for name, line in lines.items() if now.get(name) is not None]
    labels = ["", "This period", name_before(facts).capitalize(), "Change"] if facts.before else ["", "This period"]
    return Section("What was delivered", blocks=[_table(labels, rows), *_notes_on_delivery(facts, now)])


def _figures_of(period: PeriodFacts) -> dict[str, Any]:
    figures: dict[str, Any] = dict(period.usage) | {"users": len(period.logins) if len(period.logins) > 1 else None}
    if figures.get("utilization") and figures["lost_core_hours"] is not None:
        figures["downtime"] = figures["lost_core_hours"] * figures["utilization"] / figures["core_hours"]
    return {name: figure for name, figure in figures.items() if figure or name.endswith(("seconds", "downtime"))}


def _notes_on_delivery(facts: BriefFacts, figures: dict[str, Any]) -> Iterator[Block]:
    if not facts.before:
        yield lack("The log does not cover the period before, so there is nothing to compare with.")
    if "gpu_hours" in figures and "utilization_of_gpus" not in figures:
        yield lack("The utilization of the GPUs needs their number, as gpus in the settings.")
    if figures.get("utilization", 0) > 1:
        yield Prose([OVER_CAPACITY])
    if "utilization" not in figures and "core_hours" in figures:
        yield lack("Utilization and downtime need the machine's size, as cpus in the settings.")
    elif "downtime" not in figures and "core_hours" in figures:
        why = facts.waits if isinstance(facts.waits, str) else "a replay cannot follow this log well"
        yield lack(f"The downtime is not stated in a machine file, and is not inferred, since {why}.")
    elif inferred := sorted({what for offer in facts.offers for what in offer.inferred}):
        are = "are estimates" if len(inferred) > 1 else "is an estimate"
        yield Prose([f"The machine's {units.listed(inferred)} {are} from the log, {_MAY_MISLEAD}."])


def _trend(facts: BriefFacts) -> Section:
    title = "Demand and waits"
    if not facts.demand:
        return Section(title, blocks=[lack("A trend needs submit times and sizes over a longer time.")])
    charts = [brief_charts.demand(facts.demand, HOURS[base_of(facts.now.usage) or ""], facts.now.span)]
    if facts.demand.rows["p95_wait_seconds"].sum():
        charts.append(brief_charts.waits(facts.demand, facts.now.span))
    return Section(title, blocks=[Charts(charts)])


def _why_jobs_waited(facts: BriefFacts) -> Section:
    title = "Why jobs waited"
    if isinstance(facts.waits, str):
        return Section(title, blocks=[lack(f"The causes of the wait are unknown, since {facts.waits}.")])
    whole = shares_of_causes(facts.waits).row(0, named=True)
    if not whole["wait_seconds"]:
        return Section(title, blocks=[Prose(["These jobs did not wait."], "plain")])
    bar = brief_charts.shares({label: whole[cause] for cause, label in CAUSE_LABELS.items()}, "The wait by its causes")
    words = causes_in_words(facts.waits, facts.is_login)
    if whole["jobs"] < _NEARLY_ALL * facts.now.usage.get("jobs", 0):
        words += f" These shares are of {units.counted(whole['jobs'], 'job')} of the period."
    if doubts_of_fit(facts.waits.stages["ratio"][-1], facts.waits):
        words += " The log explains these waits poorly, so take the shares as rough."
    return Section(title, blocks=[Prose([words], "plain"), bar, Prose([_CAUSES_DEFINED])])


def _owners_of(period: PeriodFacts, kind: str, facts: BriefFacts) -> pl.DataFrame:
    if kind != "field":
        return period.owners[kind].drop_nulls("name")
    accounts = period.owners["account"].drop_nulls("name")
    fields = pl.Series(map(facts.settings.behavior.field_of, accounts["name"]), dtype=pl.String)
    return accounts.with_columns(name=fields).drop_nulls("name").group_by("name").agg(col(*HOURS).sum())


def _largest_owners(facts: BriefFacts) -> Section:
    usage = facts.now.usage
    if not (usage and (base := base_of(usage))):
        return Section("The largest accounts", blocks=[lack("Without hours, there are no largest accounts.")])
    found = {kind: _owners_of(facts.now, kind, facts)[base] for kind in ("field", *facts.now.owners)}
    telling = (kind for kind, hours in found.items() if len(hours) > 1 and hours.sum() > usage[base] / 2)
    if not (kind := next(telling, None)):
        return Section(
            "The largest accounts",
            blocks=[lack("These jobs do not fall into several known accounts, groups or queues.")],
        )
    owners = _owners_of(facts.now, kind, facts).filter(col(base) > 0).sort(-col(base), "name").select("name", base)
    before = dict(_owners_of(facts.before, kind, facts).select("name", base).rows()) if facts.before else {}
    rows = []
    for name, hours in owners.head(_MOST_OWNERS).rows():
        shown = f"{kind} {name}" if name.isdigit() else shortened(name, _MOST_NAME_CHARACTERS)
        growth = _signed(facts.growth(hours, before[name])) if before.get(name) else "new"
        shown = "(name withheld)" if facts.is_login(name) else shown
        rows.append([shown, units.number(hours), units.percent(hours / usage[base]), growth])
    rest = usage[base] - owners[base].head(_MOST_OWNERS).sum()
    if rest > 1e-6 * usage[base]:
        rows.append(["All others", units.number(rest), units.percent(rest / usage[base]), ""])
    labels = [kind.capitalize(), HOURS[base].replace("core", "Core"), "Share"]
    return Section(f"The largest {kind}s", blocks=[_table([*labels, "Change a day"] if facts.before else labels, rows)])


def _waste(facts: BriefFacts) -> Section:
    title, totals = "Waste, and what was recovered", facts.now.waste.totals
    shares = {label: wasted_share(facts.now, part) or 0 for part, label in _PARTS.items()}
    if not (base := base_of(totals.whole)) or not (wasted_share(facts.now) or shares[_PARTS["used"]]):
        return Section(
            title, blocks=[lack("The log shows no failed jobs, and does not tell how well jobs used their hours.")]
        )
    lead = f"This is what became of the {HOURS[base]} of the jobs that ended in this period."
    if running := (totals.running[base] or 0) / totals.whole[base]:
        lead = f"This is what became of the {HOURS[base]}."
        shares |= {_PARTS["unknown"]: max(0, round(shares[_PARTS["unknown"]] - running, 9)), "Still running": running}
    sentences = [brief_words.recovery(facts)]
    if facts.findings:
        sentences.append(f"The full report has {units.counted(facts.findings, 'finding')} on what users could change.")
    blocks: list[Block] = [
        Prose([" ".join([lead, *sentences])], "plain"),
        brief_charts.shares(shares, "The hours by what became of them"),
    ]
    return Section(title, blocks=[*blocks, Prose([_NOT_ALL_RECOVERABLE])])


def _cost(facts: BriefFacts) -> Section:
    usage, blocks = facts.now.usage, list[Block]()
    if sentences := list(brief_words.cost_and_energy(facts)):
        blocks.append(Prose([" ".join(sentences)], "plain"))
    if usage.get("estimated_kwh"):
        blocks.append(Prose([ESTIMATE]))
    if missing := [name for name, key in (("cost", "cost"), ("carbon", "carbon_kg")) if usage.get(key) is None]:
        blocks.append(lack(f"For {units.listed(missing)}, give the site's rates for all jobs in the settings."))
    return Section("Cost and energy", blocks=blocks)
