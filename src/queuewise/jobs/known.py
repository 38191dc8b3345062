"""Which columns some jobs have at all, so that a reader can be told what their log lacks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import polars as pl
from polars import col

from queuewise.jobs.summaries import OWNER, Basis, Summary

Known = Mapping[str, bool]
"""Whether any job has each column, and whether any at all `is_job`, `is_slurm` or `is_table`."""

_COLUMNS = (
    *("username", "account", "queue", "name", "state", "end_time", "run_seconds", "limit_seconds"),
    *("cpus", "memory_bytes", "cpu_seconds", "memory_used_bytes"),
)


def _flags(columns: Iterable[str]) -> dict[str, pl.Expr]:
    found = {name: col(name) != "unknown" if name == "state" else col(name).is_not_null() for name in columns}
    is_table = col("scheduler").is_null()
    kinds = {"is_job": is_table | True, "is_slurm": col("scheduler") == "slurm", "is_table": is_table}
    return {f"any_{name}": flag for name, flag in (found | kinds).items()}


KNOWN = Summary(
    "known",
    Basis((*OWNER, *_COLUMNS, "scheduler"), lambda jobs, _: jobs),
    lambda jobs, _: jobs.select(*OWNER, **_flags(_COLUMNS)),
    lambda rows: rows.group_by(OWNER).agg(pl.all().any()),
    OWNER,
)


def known_of(rows: pl.LazyFrame) -> Known:
    """Finish the rows of KNOWN."""
    found = rows.select(pl.selectors.starts_with("any_").any()).collect().row(0, named=True)
    return {name.removeprefix("any_"): is_known for name, is_known in found.items()}


def known_in(jobs: pl.DataFrame, columns: Iterable[str]) -> Known:
    return known_of(jobs.lazy().select(**_flags(columns)))
