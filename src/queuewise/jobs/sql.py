"""Run SQL over frames, in a DuckDB that can reach no other file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import duckdb
import polars as pl

from queuewise.errors import QueuewiseError

_READING = (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN)


class QueryError(QueuewiseError):
    """A query is not valid, or does more than read."""


class _Stream:
    """Hides a frame's type: given a Polars frame itself, DuckDB would import pyarrow, which is 190 MB."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._frame.__arrow_c_stream__(requested_schema)


def run_query(
    sql: str,
    tables: Mapping[str, pl.DataFrame | Sequence[Path]],
    *,
    views: Mapping[str, str] | None = None,
    like_mysql: bool = False,
) -> pl.DataFrame:
    """Run one SELECT over frames, Parquet files and `views` of those.

    `like_mysql` compares text without regard to case and accents.
    """
    settings: dict[str, str | bool | int | float | list[str]] = {
        "threads": pl.thread_pool_size(),
        "async_threads": 0,
        "temp_directory": "",
        "python_enable_replacements": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    try:
        with duckdb.connect(config=settings) as connection:
            _set_up(connection, tables, like_mysql)
            for name, definition in (views or {}).items():
                connection.sql(definition).create_view(name)
            statements = connection.extract_statements(sql)
            if len(statements) != 1 or statements[0].type not in _READING:
                raise QueryError("Give one SELECT statement. A query cannot change the jobs or write files.")
            return _to_frame(connection.sql(sql))
    except duckdb.Error as error:
        raise QueryError(str(error).strip()) from error


def _set_up(
    connection: duckdb.DuckDBPyConnection, tables: Mapping[str, pl.DataFrame | Sequence[Path]], like_mysql: bool
) -> None:
    allowed = []
    for name, source in tables.items():
        if isinstance(source, pl.DataFrame):
            connection.register(name, _Stream(source))
        else:
            allowed += (files := [str(path) for path in source])
            connection.read_parquet(files, hive_partitioning=False, union_by_name=True).create_view(name)
    if like_mysql:
        connection.execute("SET default_collation = 'nocase.noaccent'")
    if allowed:
        connection.execute("SET allowed_paths = ?", [allowed])
    connection.execute("SET TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true")


def _to_frame(relation: duckdb.DuckDBPyRelation) -> pl.DataFrame:
    """Polars takes neither repeated names nor intervals, and a sum of integers should stay a plain number."""
    plain = {"boolean", "varchar", "double", "float", "date", "timestamp", "timestamp with time zone", "list", "struct"}
    casts = {"hugeint": "HUGEINT", "decimal": "DOUBLE"}
    names: list[str] = []
    columns = []
    for index, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
        names.append(f"{name}_{index}" if name in names else name)
        is_plain = (kind.id in plain and "INTERVAL" not in str(kind)) or kind.id.endswith(("int", "integer"))
        target = casts.get(kind.id, None if is_plain else "VARCHAR")
        columns.append(f"CAST(#{index} AS {target}) AS c{index}" if target else f"#{index} AS c{index}")
    frame = pl.DataFrame(relation.project(", ".join(columns)))
    frame.columns = names
    return frame.with_columns(pl.selectors.decimal().cast(pl.Int128))
