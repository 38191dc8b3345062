"""Groups of similar jobs, which findings judge: one user's, with one name stem and one request."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.requests import Request
from queuewise.jobs import units
from queuewise.jobs.measures import USAGE_IS_FINAL

Group = dict[str, Any]


class Finding(NamedTuple):
    jobs: int
    wasted_hours: float
    resource: str
    """Whose hours: "cpu" (core-hours), "gpu" (GPU-hours), "memory" (GiB-hours) or "time" (hours of time limit)."""
    evidence: str
    advice: str
    request: Request


Finder = Callable[["SimilarJobs", FindingSettings], Iterator[tuple[Group, Finding]]]

_REQUEST = ("cluster", "username", "stem", "nodes", "cpus", "gpus", "memory_bytes", "limit_seconds")
_VARYING_PART = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{12,}|\d+(?:\.\d+)*"


class SimilarJobs:
    """The jobs that ran, each with its `group`, and `judged` if it is long enough and its usage is final."""

    def __init__(self, jobs: pl.DataFrame, settings: FindingSettings) -> None:
        ran = jobs.filter(col("run_seconds").is_not_null())
        names = ran.select(col("name").unique()).with_columns(
            stem=col("name").str.replace_all(_VARYING_PART, "*").str.strip_chars_end("*_-. ")
        )
        named = ran.join(names, on="name", how="left", maintain_order="left").with_row_index("group")
        self.jobs = named.with_columns(
            group=col("group").first().over(_REQUEST),
            judged=USAGE_IS_FINAL & (col("run_seconds") >= max(settings.min_run_seconds, 1)),
        )

    def groups(self, counted: pl.Expr, **figures: pl.Expr) -> pl.DataFrame:
        """A row for each group with a job that is `counted`: its request, those `jobs`, their `hours`, and `figures`.

        Figures see all of the group's jobs, so that a peak is the whole group's; the column `counted` marks the others.
        """
        jobs = self.jobs.lazy().with_columns(counted=counted.fill_null(False))
        hours = col("run_seconds") * col("counted") / 3600
        return (
            jobs.filter(col("counted").any().over("group"))
            .group_by("group")
            .agg(
                col(*_REQUEST, "account", "scheduler").first(),
                job_id=col("job_id").get(hours.arg_max()),
                name=col("name").first(),
                one_name=col("name").n_unique() == 1,
                jobs=col("counted").sum(),
                hours=hours.sum(),
                **figures,
            )
            .with_columns(name=shown_name(col("one_name")))
            .collect()
        )


def shown_name(one_name: pl.Expr) -> pl.Expr:
    return pl.when(one_name).then("name").when(col("stem") != "").then("stem").otherwise(pl.lit("*"))


def of_counted(values: pl.Expr) -> pl.Expr:
    return pl.when("counted").then(values)


def subject(group: Group) -> str:
    return units.counted(group["jobs"], "job")
