"""Turn Prometheus' series into samples, each with its job, node and GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from queuewise.jobs.nodes import short_name
from queuewise.readers.monitoring.client import Answer
from queuewise.readers.monitoring.exporters import PROFILE_LABEL, SLICE_LABELS, UUID_LABELS, Exporter, Term
from queuewise.series.samples import USE_SAMPLES, as_text

_NAMES = dict.fromkeys(("job_id", "node", "gpu", "model", "uuid", "slice", "part"), pl.String)
DEVICE = ("uuid", "slice")


class Labelled(NamedTuple):
    series: pl.DataFrame
    """What each series' labels say. Its samples are the `count` points from the row `first`."""
    points: pl.DataFrame

    def keeping(self, series: pl.DataFrame) -> Labelled:
        return Labelled(series, self.points)


def labelled(answer: Answer, exporter: Exporter) -> Labelled:
    def first_of(labels: dict[str, str], names: Sequence[str | None]) -> str | None:
        return next((labels[name] for name in names if name and labels.get(name)), None)

    def described() -> Iterator[tuple[str | None, ...]]:
        is_of_gpus = exporter.is_of_gpus
        for labels in answer.labels:
            whose = first_of(labels, [exporter.job_label]), first_of(labels, exporter.node_labels)
            part = ",".join(labels.get(name, "") for name in exporter.sum_over)
            if not is_of_gpus:
                yield *whose, None, None, None, None, part
                continue
            uuid, piece = first_of(labels, UUID_LABELS), first_of(labels, SLICE_LABELS)
            gpu = ".".join(filter(None, (labels.get(exporter.gpu_label) or uuid or "0", piece)))
            model = " ".join(filter(None, (labels.get(exporter.model_label or ""), labels.get(PROFILE_LABEL))))
            yield *whose, gpu, model or None, uuid, piece, part

    series = (
        pl.DataFrame(list(described()), _NAMES, orient="row")
        .with_columns(host_name(col("node")), count=pl.Series(answer.counts, dtype=pl.Int64))
        .with_columns(first=col("count").cum_sum() - col("count"))
        .filter(col("count") > 0)
    )
    times = answer.points["time"]
    series = series.with_columns(
        since=times.gather(series["first"]), until=times.gather(series["first"] + series["count"] - 1)
    )
    return Labelled(series, answer.points)


def host_name(address: pl.Expr) -> pl.Expr:
    return short_name(address.str.replace(r":\d+$", "")).str.to_lowercase()


def without_replicas(found: Labelled) -> Labelled:
    """Where two servers scrape one exporter, their counters do not interleave in order. Keep the earlier series."""
    keys = ("job_id", "node", "gpu", "part")
    if found.series.select(keys).n_unique() == found.series.height:
        return found
    ordered = found.series.sort("since", "until", descending=[False, True])
    spans = ordered.with_columns(covered=col("until").cum_max().shift().over(keys))
    # A replica still counts from where the others end.
    return within(found, spans.with_columns(since=pl.max_horizontal("since", col("covered") + 1)).drop("covered"))


def within(found: Labelled, spans: pl.DataFrame) -> Labelled:
    """Cut series down to the time from their `since` to their `until`. A series may be among the `spans` many times."""
    times = found.points["time"].to_numpy()
    bounds = [
        (
            first + int(times[first : first + count].searchsorted(since)),
            first + int(times[first : first + count].searchsorted(until, side="right")),
        )
        for first, count, since, until in spans.select("first", "count", "since", "until").iter_rows()
    ]
    cut = pl.DataFrame(bounds, {"first": pl.Int64, "stop": pl.Int64}, orient="row")
    return found.keeping(spans.with_columns(cut["first"], count=cut["stop"] - cut["first"]).filter(col("count") > 0))


def with_points(found: Labelled, series: pl.DataFrame) -> pl.DataFrame:
    """Repeat each row of `series`, which stands beside that of `found`, for each of its points."""
    counts, first = found.series["count"].to_numpy(), found.series["first"].to_numpy()
    owner = np.repeat(np.arange(len(counts), dtype=np.uint32), counts)
    rows = np.arange(len(owner)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return series[owner].hstack(found.points[rows])


def as_samples(found: Labelled, exporter: Exporter, term: Term) -> pl.DataFrame:
    named = found.series.with_columns(
        part=pl.lit(term.name) + col("part"), metric=pl.lit(term.metric), source=pl.lit(exporter.source)
    )
    types = {name: dtype for name, dtype in USE_SAMPLES.items() if name in named.columns}
    rows = with_points(found, named.select(col(name).cast(as_text(dtype)).cast(dtype) for name, dtype in types.items()))
    milliseconds = (col("time") * 1000).round().cast(pl.Int64)
    return rows.with_columns(
        time=milliseconds // 1000, millisecond=(milliseconds % 1000).cast(pl.Int16), value=col("value") * term.scale
    ).select(USE_SAMPLES.names())
