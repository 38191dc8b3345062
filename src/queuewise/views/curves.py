"""A job's use over time as panels of curves, with their words, for the terminal and the dashboard alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl
from polars import col

from queuewise.jobs import units
from queuewise.series.use import CPU, ENOUGH_FOR_A_MEAN, ENOUGH_FOR_IDLE, GPU, GPU_MEMORY, GPU_POWER, MEMORY
from queuewise.views.escapes import shortened

Curve = Sequence[float | None]

_MOST_LINES, _MOST_NAMED = 8, 5
_SOURCES = {"jobstats": "Jobstats' exporters", "dcgm": "NVIDIA's DCGM exporter", "ceems": "CEEMS", "file": "a file"}
# A node or GPU is odd if its mean is this many times above or below the median, and apart by this share of the scale.
_ODD_FACTOR, _ODD_SHARE = 2, 0.1
_KEY = ("cluster", "job_id", "start_time")


def watts(power: float | None) -> str:
    return units.UNKNOWN if power is None else f"{power:,.0f} W"


class Metric(NamedTuple):
    title: str
    holder: str
    """What has a series of it: a node or a GPU."""
    write: Callable[[float | None], str]


METRICS = {
    CPU: Metric("Busy cores", "node", units.number),
    MEMORY: Metric("Memory", "node", units.size),
    GPU: Metric("GPU utilization", "GPU", units.percent),
    GPU_MEMORY: Metric("GPU memory", "GPU", units.size),
    GPU_POWER: Metric("GPU power", "GPU", watts),
}


class Line(NamedTuple):
    label: str
    curve: Curve
    mean: float | None
    peak: float | None
    capacity: float | None


class Panel(NamedTuple):
    metric: str
    top: float
    """Where its scale ends."""
    lines: list[Line]
    """A line for each node or GPU. If they are many, the mean of all and then the highest and the lowest one."""
    band: tuple[Curve, Curve] | None
    """If they are many, the least and the most that any of them shows at each time."""
    lacking: str
    """The job's nodes or GPUs that have no series, in words."""


class UseOverTime(NamedTuple):
    rows: pl.DataFrame
    """Those of one attempt in order, each with a `label`."""
    lead: str
    panels: list[Panel]
    notes: list[str]


def use_over_time(job: dict[str, Any], use: pl.DataFrame) -> UseOverTime | None:
    """Arrange the series of this attempt, if `use` has any."""
    rows = use.filter(col(name).eq_missing(job[name]) for name in _KEY)
    if rows.is_empty():
        return None
    rows = _labelled(rows)
    by_metric = {metric: rows.filter(metric=metric) for metric in METRICS}
    # A GPU without series must not look as if the job did not have it.
    panels = [
        _panel(job, metric, some)
        for metric, some in by_metric.items()
        if some.height or (metric == GPU and job["gpus"])
    ]
    odd = (_odd_ones(by_metric[panel.metric], panel) for panel in panels if panel.band and panel.metric != GPU_POWER)
    notes = [*filter(None, odd), *_models(rows), *_caveats(rows)]
    sources = units.listed([_SOURCES.get(name) or f"the exporter {name}" for name in rows["source"].unique().sort()])
    start, end = rows.select("start", "end").row(0)
    span = units.span(end - start)
    if start > job["start_time"].timestamp():
        period = f"only the last {span} of the run, since more would take too long to fetch"
    else:
        period = f"the {span} that it has run so far" if job["state"] == "running" else f"the whole run of {span}"
    return UseOverTime(rows, f"The curves span {period}. They come from {sources}.", panels, notes)


def hint_at_tasks(jobs: pl.DataFrame) -> str | None:
    """An array shows no curves, so name one of its tasks that has some."""
    measured = jobs.drop_nulls("series_source")["job_id"]
    return f"For its use over time, look at a single task, such as job {measured[0]}." if measured.len() else None


def with_use(jobs: pl.DataFrame, use: pl.DataFrame) -> pl.DataFrame:
    """Give each attempt its rows as the list `use`, for JSON. It is null where there are none."""
    nested = use.group_by(_KEY).agg(use=pl.struct(pl.exclude(_KEY)))
    return jobs.join(nested, on=_KEY, how="left", nulls_equal=True, maintain_order="left")


def _labelled(rows: pl.DataFrame) -> pl.DataFrame:
    def in_order(name: str) -> pl.Expr:
        """Put c9 before c10."""
        return col(name).str.replace_all(r"([0-9]+)", "000000${1}").str.replace_all(r"0*([0-9]{6,})", "${1}")

    gpu = "GPU " + col("gpu").str.replace(r"^([0-9]+)\.([0-9]+)$", "${1} slice ${2}")
    label = pl.concat_str("node", gpu, separator=" ", ignore_nulls=True).replace("", "whole job")
    return rows.sort(in_order("node"), in_order("gpu")).with_columns(label=label)


def _panel(job: dict[str, Any], metric: str, rows: pl.DataFrame) -> Panel:
    holder = METRICS[metric].holder
    is_of_whole_job = rows["node" if holder == "node" else "gpu"].has_nulls()
    missing = 0 if is_of_whole_job else (job["nodes" if holder == "node" else "gpus"] or 0) - rows.height
    lacking = units.counted(missing, holder) if missing > 0 else ""
    # Where the series do not tell what the job had, an idle job would fill a scale that ends at its peak.
    had = {CPU: job["cpus"], MEMORY: job["memory_bytes"]}.get(metric)
    shares = 1 if is_of_whole_job else job["nodes"] or rows.height
    if had and shares == 1:
        rows = rows.with_columns(col("capacity").fill_null(had))
    elif metric == GPU:
        rows = rows.with_columns(capacity=pl.lit(None, pl.Float64))
    room = rows.select(col("capacity").max()).item() or (had / shares if had else int(metric == GPU))
    top = max(room, rows.select(col("peak").max()).item() or 0) or 1
    if rows.height <= _MOST_LINES:
        return Panel(metric, top, [Line(*row) for row in rows.select(Line._fields).iter_rows()], None, lacking)
    points = rows.select("curve", step=pl.int_ranges(col("curve").list.len())).explode("curve", "step")
    spread = points.group_by("step").agg(low=col("curve").min(), mean=col("curve").mean(), high=col("curve").max())
    low, mean, high = (spread.sort("step")[name].to_list() for name in ("low", "mean", "high"))
    capacity = pl.when(col("capacity").n_unique() == 1).then(col("capacity").first())
    figures = rows.select(col("mean").mean(), col("peak").max(), capacity).row(0)
    ranked = rows.sort("mean", maintain_order=True).select(Line._fields)
    highest, lowest = (Line(*ranked.row(place)) for place in (-1, 0))
    lines = [
        Line(f"mean of {rows.height:,}", mean, *figures),
        highest._replace(label=f"most: {highest.label}"),
        lowest._replace(label=f"least: {lowest.label}"),
    ]
    return Panel(metric, top, lines, (low, high), lacking)


def _odd_ones(rows: pl.DataFrame, panel: Panel) -> str:
    title, holder, write = METRICS[panel.metric]
    usual = rows.select(col("mean").median()).item()
    apart = rows.filter((col("mean") - usual).abs() > _ODD_SHARE * panel.top)
    sides = {
        "below": apart.filter(col("mean") * _ODD_FACTOR < usual).sort("mean", maintain_order=True),
        "above": apart.filter(col("mean") > usual * _ODD_FACTOR).sort("mean", descending=True, maintain_order=True),
    }
    found = [f"Far {side} that: {_named(some['label'])}." for side, some in sides.items() if some.height]
    return " ".join([f"{title}: the median {holder} has a mean of {write(usual)}.", *found]) if found else ""


def _models(rows: pl.DataFrame) -> Iterator[str]:
    gpus = rows.drop_nulls("model").unique("label", keep="first", maintain_order=True)
    models = gpus.partition_by("model")
    for some in models[:_MOST_NAMED]:
        whose = f" of {_named(some['label'])}" if len(models) > 1 else ""
        yield f"The GPU model{whose} is {shortened(some['model'][0])}."


def _caveats(rows: pl.DataFrame) -> Iterator[str]:
    if not rows["metric"].is_in([CPU, MEMORY]).any():
        yield "There are no series of its CPUs or memory."
    if (shared := rows.filter("shared")["label"].unique(maintain_order=True)).len():
        yield f"Other jobs used {_named(shared)} too, so the figures there are those of all of them."
    each = rows.group_by("label", maintain_order=True).agg(col("coverage").min())
    partial = each.filter(col("coverage") < ENOUGH_FOR_IDLE).sort("coverage", maintain_order=True)
    if partial.height:
        least, most = (units.percent(partial["coverage"][place]) for place in (0, -1))
        whose = "" if partial.height == each.height else f" of {_named(partial['label'])}"
        share = least if least == most else f"{least} to {most}"
        yield f"The series{whose} cover only {share} of the run. Gaps are left blank, and do not count in the means."
        if partial["coverage"][0] < ENOUGH_FOR_A_MEAN:
            yield f"A series that covers under {units.percent(ENOUGH_FOR_A_MEAN)} gives no figure for the whole job."


def _named(labels: pl.Series) -> str:
    names = [shortened(label) for label in labels.head(_MOST_NAMED)]
    return units.listed([*names, f"{len(labels) - len(names):,} more"] if len(labels) > len(names) else names)
