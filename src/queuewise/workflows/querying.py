"""Free queries over logs or the store."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from queuewise.jobs.schema import REJECTED, SCHEMA
from queuewise.query.reader import Reader
from queuewise.query.source import Source


def run_sql(source: Source, query: str, *, limit: int | None = None) -> pl.DataFrame:
    """Run one SELECT, in DuckDB's dialect, over the tables `jobs` and `rejected`.

    With `limit`, the query stops after so many rows.
    """
    from queuewise.jobs.sql import run_query

    reader = Reader.of(source)
    site, views = reader.site, {}
    tables: dict[str, pl.DataFrame | Sequence[Path]] = {}
    with ExitStack() as cleanup:
        if reader.origin.rule_to_apply or reader.filters or reader.caller:
            tables["jobs"] = reader.read()
        else:
            # DuckDB reads only the columns that the query needs, where Polars would have to load them all.
            tables["jobs"] = _with_all_columns(reader.files(), cleanup) or SCHEMA.to_frame()
            reader.warn_of_ratings(reader.scan().group_by("rule_id").len("jobs").collect())
            if (unmeasured := site.gpu_peaks.filter(gpu_utilization=0)).height:
                tables = {"logged_jobs": tables["jobs"], "unmeasured_gpus": unmeasured}
                views["jobs"] = Path(__file__).with_name("trusted_jobs.sql").read_text()
        if source.paths:
            rejected = reader.origin.logs.rejected
        else:
            rejected = (
                site.store.rejected.snapshot().read("all") if "rejected" in query.lower() else REJECTED.to_frame()
            )
        return run_query(query, {**tables, "rejected": rejected}, views=views, limit=limit, may_be_huge=True)


def _with_all_columns(files: list[Path], cleanup: ExitStack) -> list[Path]:
    """DuckDB takes the columns and their order from the files. If the first lacks some, an empty one leads."""
    if not files or list(pl.scan_parquet(files[0], glob=False).collect_schema()) == SCHEMA.names():
        return files
    empty = Path(cleanup.enter_context(TemporaryDirectory())).resolve() / "columns.parquet"
    SCHEMA.to_frame().write_parquet(empty)
    return [empty, *files]
