"""The first screen: what a reader who goes no further should know."""

from __future__ import annotations

from collections.abc import Iterator

from polars import col

from queuewise.efficiency.findings.kinds import FINDING_TITLES
from queuewise.efficiency.measuring import CORE_PARTS
from queuewise.efficiency.waste import Overview, Waste
from queuewise.jobs.units import counted, number, percent
from queuewise.views.columns import describe_waste
from queuewise.views.escapes import shortened
from queuewise.views.gaps import describe_gap
from queuewise.views.html.blocks import Figure, Figures, Prose, Section, lack
from queuewise.views.html.mentions import Phrase, mention
from queuewise.views.html.opening import opening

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
    blocks: list[Figures | Prose] = [Prose(opening(facts), "opening")]
    if figures := list(_figures(facts)):
        blocks.append(Figures(figures))
    if points := list(_points(facts)):
        blocks.append(Prose(points, "points"))
    if gap := describe_gap(facts.known, ["run_seconds", "cpus", "cpu_seconds"]):
        blocks.append(lack(f"Idle cores cannot be measured here. {gap}"))
    return Section("Summary", blocks=blocks)


def _figures(facts: Waste) -> Iterator[Figure]:
    """The allocated hours, and their parts, which add up."""
    totals = facts.totals.whole
    if totals["core_hours"]:
        yield Figure(number(totals["core_hours"]), "core-hours allocated", f"to {counted(totals['jobs'], 'job')}")
    for name, label in zip(CORE_PARTS, _PART_LABELS, strict=True):
        if (hours := totals[name]) and (name != "unknown_core_hours" or hours < totals["core_hours"]):
            note = f"{percent(facts.totals.share_of_core_hours(hours))} of the core-hours"
            yield Figure(number(hours), label, note, is_waste=name in ("unused_core_hours", "failed_core_hours"))
    if totals["gpu_hours"] and totals["gpu_utilization"] is None:
        yield Figure(number(totals["gpu_hours"]), "GPU-hours allocated", "their use was not measured")
    elif totals["gpu_hours"]:
        idle, at_least = totals["unused_gpu_hours"], "at least " if totals["gpu_utilization_is_peak"] else ""
        note = f"{at_least}{percent(idle / totals['gpu_hours'])} of the {number(totals['gpu_hours'])} allocated"
        yield Figure(number(idle), "GPU-hours left idle", note, is_waste=idle > 0)


def _points(facts: Overview) -> Iterator[str]:
    if job := facts.large_loss:
        state, lost = job["state"].replace("_", " "), percent(facts.totals.share_of_core_hours(job["core_hours"]))
        named = mention(job, "job_id", str(job["job_id"] or "without an id"))
        yield Phrase("One job (", named, f", {state}) took {lost} of all core-hours.")
    users = facts.users.drop_nulls("username")
    wasted = users["unused_core_hours"].fill_null(0) + users["failed_core_hours"].fill_null(0)
    hours = wasted if wasted.sum() else users["core_hours"].fill_null(0)
    if (hours > 0).sum() > 2 * _TOP_USERS:
        noun = "idle and lost core-hours" if users["unused_core_hours"].sum() else "lost core-hours"
        share, noun = float(hours.top_k(_TOP_USERS).sum()) / float(hours.sum()), noun if wasted.sum() else "core-hours"
        yield f"{_TOP_USERS} of the {users.height:,} users account for {percent(share)} of the {noun}."
    for finding in facts.first_findings.filter(col("cost_core_hours") > 0).head(_TOP_FINDINGS).iter_rows(named=True):
        owner = shortened(finding["username"] or "an unknown user")
        owner = f"user {owner}" if owner.isdigit() else owner
        what = f"{FINDING_TITLES[finding['finding']]}, {describe_waste(finding)}"
        yield Phrase(f"{what} (", mention(finding, "username", owner), f"): {finding['evidence']}")
    if (used := facts.distributions.median_share_of_limit) is not None:
        yield f"The median completed job used {percent(used)} of its time limit."
