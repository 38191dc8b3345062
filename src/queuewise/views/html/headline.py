"""The first screen: what a reader who goes no further should know."""

from __future__ import annotations

import math
from collections.abc import Iterator

from polars import col

from queuewise.efficiency.findings.kinds import FINDING_TITLES
from queuewise.efficiency.measuring import CORE_PARTS
from queuewise.efficiency.waste import NOTABLE_SHARE, Overview, Waste
from queuewise.jobs.units import counted, number, percent
from queuewise.views.columns import describe_waste
from queuewise.views.escapes import shortened
from queuewise.views.gaps import describe_gap
from queuewise.views.html.blocks import Figure, Figures, Prose, Section
from queuewise.views.html.mentions import Phrase, mention

_PART_LABELS = ("used", "left idle", "lost in jobs that failed or hit a limit", "of unknown use")
_TOP_USERS = 5
_TOP_FINDINGS = 3
_MOST_CLUSTERS_NAMED = 4


def title(facts: Waste) -> str:
    clusters = facts.totals.clusters
    if len(clusters) > _MOST_CLUSTERS_NAMED:
        return f"Efficiency of {len(clusters)} clusters"
    return f"Efficiency of {', '.join(map(shortened, clusters))}" if len(clusters) else "Cluster efficiency"


def subtitle(facts: Waste) -> str:
    first, last, parts = facts.totals.first_ended, facts.totals.last_ended, [counts(facts), *facts.filters]
    if first and last:
        days = dict.fromkeys(f"{day.day} {day:%B %Y}" for day in (first, last))
        parts.insert(0, " to ".join(days))
    return " · ".join(parts)


def counts(facts: Waste) -> str:
    users = facts.totals.users
    return counted(facts.totals.whole["jobs"], "job") + (f" of {counted(users, 'user')}" if users else "")


def summary(facts: Overview) -> Section:
    blocks: list[Figures | Prose] = [Figures(list(_figures(facts))), Prose(list(_points(facts)), "points")]
    if gap := describe_gap(facts.known, ["run_seconds", "cpus", "cpu_seconds"]):
        blocks.append(Prose([f"Idle cores cannot be measured here. {gap}"], "gap"))
    return Section("Summary", blocks=blocks)


def _figures(facts: Waste) -> Iterator[Figure]:
    """The allocated hours, and their parts, which add up."""
    totals = facts.totals.whole
    if not totals["core_hours"]:
        yield Figure(number(totals["jobs"]), "jobs", "in the log")
        return
    yield Figure(number(totals["core_hours"]), "core-hours allocated", f"to {counted(totals['jobs'], 'job')}")
    for name, label in zip(CORE_PARTS, _PART_LABELS, strict=True):
        if hours := totals[name]:
            note = f"{percent(facts.totals.share_of_core_hours(hours))} of the core-hours"
            yield Figure(number(hours), label, note, is_waste=name in ("unused_core_hours", "failed_core_hours"))
    if totals["gpu_hours"] and totals["gpu_utilization"] is None:
        yield Figure(number(totals["gpu_hours"]), "GPU-hours allocated", "their use was not measured")
    elif totals["gpu_hours"]:
        idle, at_least = totals["unused_gpu_hours"], "at least " if totals["gpu_utilization_is_peak"] else ""
        note = f"{at_least}{percent(idle / totals['gpu_hours'])} of the {number(totals['gpu_hours'])} allocated"
        yield Figure(number(idle), "GPU-hours left idle", note, is_waste=idle > 0)


def _points(facts: Overview) -> Iterator[str]:
    if (running := facts.totals.share_of_core_hours(facts.totals.running["core_hours"]) or 0) >= NOTABLE_SHARE:
        jobs = counted(facts.totals.running["jobs"], "job")
        yield (
            f"{percent(running)} of the core-hours belong to {jobs} still running, whose use is known only at the end."
        )
    if job := facts.large_loss:
        state, lost = job["state"].replace("_", " "), percent(facts.totals.share_of_core_hours(job["core_hours"]))
        named = mention(job, "job_id", str(job["job_id"] or "without an id"))
        yield Phrase("One job (", named, f", {state}) took {lost} of all core-hours.")
    if inefficient := facts.totals.share_of_core_hours(facts.totals.whole["inefficient_core_hours"]):
        count = counted(facts.totals.whole["inefficient_jobs"], "job")
        yield f"The site's rule rates {count} as inefficient, with {percent(inefficient)} of the core-hours."
    hours, noun = (
        ("cost_core_hours", "cost of the waste")
        if facts.totals.whole["cost_core_hours"]
        else ("core_hours", "core-hours")
    )
    users = facts.users.drop_nulls("username")
    if (users[hours] > 0).sum() > 2 * _TOP_USERS and facts.totals.whole[hours]:
        share = users[hours].top_k(_TOP_USERS).sum() / facts.totals.whole[hours]
        yield f"{_TOP_USERS} of the {users.height:,} users account for {percent(share)} of the {noun}."
    for finding in facts.first_findings.filter(col("cost_core_hours") > 0).head(_TOP_FINDINGS).iter_rows(named=True):
        owner = shortened(finding["username"] or "an unknown user")
        owner = f"user {owner}" if owner.isdigit() else owner
        what = f"{FINDING_TITLES[finding['finding']]}, {describe_waste(finding)}"
        yield Phrase(f"{what} (", mention(finding, "username", owner), f"): {finding['evidence']}")
    *_, used, wait, long_wait = facts.distributions
    if used is not None:
        yield f"The median completed job used {percent(used)} of its time limit."
    if wait is not None and long_wait is not None:
        yield f"Half of the jobs started within {_in_words(wait)}, and nine in ten within {_in_words(long_wait)}."


def _in_words(seconds: float) -> str:
    for length, unit in ((3600, "hour"), (60, "minute")):
        if seconds >= 2 * length:
            return counted(math.ceil(seconds / length), unit)
    return counted(max(1, math.ceil(seconds)), "second")
