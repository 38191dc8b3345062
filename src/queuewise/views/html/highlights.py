"""A sentence from each of a report's five analyses, for the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from queuewise.jobs import units
from queuewise.views.html import io, predictions, scheduling
from queuewise.views.html.facts import Facts
from queuewise.views.scenario_verdict import verdict


def highlights(facts: Facts) -> Iterator[tuple[str, str]]:
    idle = facts.totals.whole["unused_core_hours"]
    share, findings = (
        units.percent(facts.totals.share_of_core_hours(idle)),
        units.counted(facts.findings.height, "finding"),
    )
    yield "Waste", f"{units.number(idle)} core-hours were left idle, {share} of all. {findings} say what to change."
    yield "File system", facts.io if isinstance(facts.io, str) else io.subtitle(facts.io)
    behavior = facts.behavior
    yield "Users", behavior if isinstance(behavior, str) else behavior.tables["conclusions"]["sentence"][0]
    if isinstance(facts.trial, str):
        yield "Predictions", facts.trial
    else:
        error = next(predictions.headlines(facts.trial[1]))
        yield "Predictions", f"{error.value} {error.label}. {error.note}."
    yield "Policies", facts.replays if isinstance(facts.replays, str) else scheduling.waits_compared(facts.replays[0])
    if facts.scenarios and (purchase := dict(verdict(facts.scenarios)).get("For the money")):
        yield "What to buy", purchase
