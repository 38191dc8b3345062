"""The first screen: what a reader who goes no further should know."""

from __future__ import annotations

import math
from collections.abc import Iterator

from polars import col

from queuewise.efficiency.hours import ENDED_BADLY
from queuewise.efficiency.summary import CORE_PARTS
from queuewise.jobs.measures import ENDED
from queuewise.jobs.units import counted, number, percent
from queuewise.views.columns import FINDING_TITLES, describe_waste
from queuewise.views.escapes import shortened
from queuewise.views.gaps import describe_gap
from queuewise.views.html.blocks import Figure, Figures, Prose, Section
from queuewise.views.html.facts import Waste

_PART_LABELS = ("used", "left idle", "lost in jobs that failed or hit a limit", "of unknown use")
_TOP_USERS = 5
_TOP_FINDINGS = 3
_NOTABLE_SHARE = 0.1
_MOST_CLUSTERS_NAMED = 4


def title(facts: Waste) -> str:
    clusters = facts.jobs.select(col("cluster").drop_nulls().unique().sort()).collect().to_series()
    if len(clusters) > _MOST_CLUSTERS_NAMED:
        return f"Efficiency of {len(clusters)} clusters"
    return f"Efficiency of {', '.join(map(shortened, clusters))}" if len(clusters) else "Cluster efficiency"


def subtitle(facts: Waste) -> str:
    first, last, users = (
        facts.jobs.select(ENDED.min(), last=ENDED.max(), users=col("username").drop_nulls().n_unique()).collect().row(0)
    )
    parts = [counted(facts.totals["jobs"], "job") + (f" of {counted(users, 'user')}" if users else ""), *facts.filters]
    if first:
        days = dict.fromkeys(f"{day.day} {day:%B %Y}" for day in (first, last))
        parts.insert(0, " to ".join(days))
    return " · ".join(parts)


def summary(facts: Waste) -> Section:
    blocks: list[Figures | Prose] = [Figures(list(_figures(facts))), Prose(list(_points(facts)), "points")]
    if gap := describe_gap(facts.jobs, ["run_seconds", "cpus", "cpu_seconds"]):
        blocks.append(Prose([f"Idle cores cannot be measured here. {gap}"], "gap"))
    return Section("Summary", blocks=blocks)


def _figures(facts: Waste) -> Iterator[Figure]:
    """The allocated hours, and their parts, which add up."""
    totals = facts.totals
    if not totals["core_hours"]:
        yield Figure(number(totals["jobs"]), "jobs", "in the log")
        return
    yield Figure(number(totals["core_hours"]), "core-hours allocated", f"to {counted(totals['jobs'], 'job')}")
    for name, label in zip(CORE_PARTS, _PART_LABELS, strict=True):
        if hours := totals[name]:
            note = f"{percent(facts.share_of_core_hours(hours))} of the core-hours"
            yield Figure(number(hours), label, note, is_waste=name in ("unused_core_hours", "failed_core_hours"))
    if totals["gpu_hours"] and totals["gpu_utilization"] is None:
        yield Figure(number(totals["gpu_hours"]), "GPU-hours allocated", "their use was not measured")
    elif totals["gpu_hours"]:
        idle, at_least = totals["unused_gpu_hours"], "at least " if totals["gpu_utilization_is_peak"] else ""
        note = f"{at_least}{percent(idle / totals['gpu_hours'])} of the {number(totals['gpu_hours'])} allocated"
        yield Figure(number(idle), "GPU-hours left idle", note, is_waste=idle > 0)


def _points(facts: Waste) -> Iterator[str]:
    jobs = facts.jobs
    if (running := facts.share_of_core_hours(facts.running["core_hours"]) or 0) >= _NOTABLE_SHARE:
        yield (
            f"{percent(running)} of the core-hours belong to {counted(facts.running['jobs'], 'job')} still running, "
            "whose use is known only at the end."
        )
    lost_jobs = jobs.filter(ENDED_BADLY, col("core_hours") > 0).select("job_id", "state", "core_hours")
    for job in lost_jobs.top_k(1, by="core_hours").collect().iter_rows(named=True):
        if (lost := facts.share_of_core_hours(job["core_hours"]) or 0) >= _NOTABLE_SHARE:
            state = job["state"].replace("_", " ")
            yield f"One job ({job['job_id'] or 'without an id'}, {state}) took {percent(lost)} of all core-hours."
    if inefficient := facts.share_of_core_hours(facts.totals["inefficient_core_hours"]):
        count = counted(facts.totals["inefficient_jobs"], "job")
        yield f"The site's rule rates {count} as inefficient, with {percent(inefficient)} of the core-hours."
    hours, noun = (
        ("cost_core_hours", "cost of the waste") if facts.totals["cost_core_hours"] else ("core_hours", "core-hours")
    )
    users = jobs.filter(col("username").is_not_null()).group_by("username").agg(col(hours).sum()).collect()
    if (users[hours] > 0).sum() > 2 * _TOP_USERS and facts.totals[hours]:
        share = users[hours].top_k(_TOP_USERS).sum() / facts.totals[hours]
        yield f"{_TOP_USERS} of the {users.height:,} users account for {percent(share)} of the {noun}."
    for finding in facts.findings.filter(col("cost_core_hours") > 0).head(_TOP_FINDINGS).iter_rows(named=True):
        owner = shortened(finding["username"] or "an unknown user")
        owner = f"user {owner}" if owner.isdigit() else owner
        yield f"{FINDING_TITLES[finding['finding']]}, {describe_waste(finding)} ({owner}): {finding['evidence']}"
    used, wait, long_wait = (
        jobs.select(
            col("time_efficiency").filter(col("state") == "completed").median(),
            col("queued_seconds").median(),
            long_wait=col("queued_seconds").quantile(0.9, "higher"),
        )
        .collect()
        .row(0)
    )
    if used is not None:
        yield f"The median completed job used {percent(used)} of its time limit."
    if wait is not None:
        yield f"Half of the jobs started within {_in_words(wait)}, and nine in ten within {_in_words(long_wait)}."


def _in_words(seconds: float) -> str:
    for length, unit in ((3600, "hour"), (60, "minute")):
        if seconds >= 2 * length:
            return counted(math.ceil(seconds / length), unit)
    return counted(max(1, math.ceil(seconds)), "second")
