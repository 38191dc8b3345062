"""Where the hours went: over time, and by how the jobs ended."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from polars import col

from queuewise.efficiency.measuring import CORE_PARTS, GPU_PARTS
from queuewise.efficiency.waste import Overview, Waste
from queuewise.jobs.units import counted, number, percent
from queuewise.views.columns import GPU_MODEL_COLUMNS
from queuewise.views.gaps import describe_gap
from queuewise.views.html.blocks import Block, Chart, Prose, Section, lack, lacking, table
from queuewise.views.html.charts import BLUE, GREY, ORANGE, VERMILION, ranked_bars, stacked_bars
from queuewise.views.usage import SLICES, describe_unknown_sizes, has_models

_PARTS = {"Used": BLUE, "Idle": ORANGE, "Lost to failure": VERMILION, "Use unknown": GREY}
_TOP_GPU_USERS = 5


def core_hours(facts: Overview) -> Section:
    title = "Core-hours over time"
    chart = _over_time(facts, CORE_PARTS, "Core-hours")
    if chart is None:
        return lacking(
            title, describe_gap(facts.known, ["end_time", "run_seconds", "cpus"]) or "No job has run to its end."
        )
    lead = "What became of the allocated core-hours. All of a job's hours count where it ended."
    if facts.totals.running["core_hours"]:
        lead += f" Running jobs, with {number(facts.totals.running['core_hours'])} core-hours so far, are left out."
    return Section(title, lead, [chart])


def gpu_hours(facts: Overview) -> Section | None:
    if not facts.totals.whole["gpu_hours"]:
        return None
    users = facts.gpu_users.sort("username")
    users = users.sort("unused_gpu_hours", "gpu_hours", descending=True, nulls_last=True, maintain_order=True)
    users, names = users.head(_TOP_GPU_USERS), ["username", "jobs", "gpu_hours"]
    if (use := facts.totals.whole["gpu_utilization"]) is None:
        gap = "The log has no GPU utilization, or only zeros, which is what a GPU shows that is not measured."
        if facts.known["is_slurm"]:
            gap += " Slurm records it as gres/gpuutil, and Jobstats in AdminComment."
        models = _by_model(facts, ["gpu_model", "jobs", "gpu_hours"])
        return Section("GPU-hours", blocks=[table(users, names, "Who held the most"), *models, lack(gap)])
    chart = _over_time(facts, GPU_PARTS, "GPU-hours")
    worst = table(users, [*names, *GPU_PARTS], "Who left the most idle")
    is_peak = facts.totals.whole["gpu_utilization_is_peak"]
    share = f"at most {percent(use)}" if is_peak else percent(use)
    lead = f"GPUs were busy {share} of the time that jobs held them, where that was measured."
    if is_peak:
        lead += " Slurm records only a job's peak, so fewer hours may have been used than are shown, and more idle."
    return Section("GPU-hours", lead, [*filter(None, [chart]), worst, *_by_model(facts, GPU_MODEL_COLUMNS)])


def _by_model(facts: Overview, names: Sequence[str]) -> Iterator[Block]:
    if has_models(facts.gpu_models):
        yield table(facts.gpu_models, names, "By model")
        yield Prose([" ".join(filter(None, [SLICES, describe_unknown_sizes(facts.gpu_models)]))], "gap")


def _over_time(facts: Overview, columns: Sequence[str], unit: str) -> Chart | None:
    if facts.timeline is None:
        return None
    rows, period = facts.timeline
    series = {
        label: (rows[name].round(4).to_list(), colour)
        for name, (label, colour) in zip(columns, _PARTS.items(), strict=True)
    }
    periods = rows["begins"].dt.strftime("%Y-%m-%d %H:%M").to_list()
    figure = stacked_bars(periods, series, f"{period} in which the job ended ({facts.zone.removeprefix('Etc/')})", unit)
    return Chart(f"{unit} for each {period.lower()}: {', '.join(series).lower()}", figure)


def outcomes(facts: Waste) -> Section:
    title = "How jobs ended"
    if gap := describe_gap(facts.known, ["state"]):
        return lacking(title, gap)
    measure, unit = ("core_hours", "Core-hours") if facts.totals.whole["core_hours"] else ("jobs", "Jobs")
    states = facts.totals.states.sort(measure, "state", descending=True).with_columns(
        share=col(measure) / col(measure).sum()
    )
    figure = ranked_bars(
        states["state"].str.replace_all("_", " ").to_list(),
        states[measure].to_list(),
        [f"{percent(share)} · {counted(jobs, 'job')}" for share, jobs in states.select("share", "jobs").iter_rows()],
        [
            VERMILION if bad else BLUE if state == "completed" else GREY
            for state, bad in states.select("state", "bad").iter_rows()
        ],
        unit,
        "State",
    )
    lead = (
        "A job that failed or hit a limit may have saved some of its work, so its hours are at risk, not surely lost."
    )
    return Section(title, lead, [Chart(f"{unit} by the jobs' final state", figure)])
