"""Run SQL over frames, in a DuckDB that can reach no other file."""

from __future__ import annotations

import resource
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
    limit: int | None = None,
    may_be_huge: bool = False,
) -> pl.DataFrame:
    """Run one SELECT over frames, Parquet files and `views` of those.

    `like_mysql` compares text without regard to case and accents. DuckDB stops after `limit` rows.
    With `may_be_huge` the result is first built in DuckDB, which can refuse it. Polars would abort the process.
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
            if may_be_huge:
                connection.execute(f"SET memory_limit = '{_usable_bytes(connection) // 3} bytes'")
            _set_up(connection, tables, like_mysql)
            for name, definition in (views or {}).items():
                connection.sql(definition).create_view(name)
            statements = connection.extract_statements(sql)
            if len(statements) != 1 or statements[0].type not in _READING:
                raise QueryError("Give one SELECT statement. A query cannot change the jobs or write files.")
            rows, names = _in_plain_types(connection.sql(sql))
            rows = rows.limit(limit) if limit else rows
            if may_be_huge:
                rows.create("queuewise_result")
                rows = connection.table("queuewise_result")
            frame = pl.DataFrame(rows)
    except (duckdb.OutOfMemoryException, MemoryError) as error:
        raise QueryError(
            "The query ran out of memory. Check that each join has a condition, or ask for fewer rows or columns, "
            "as with --limit or --since."
        ) from error
    except duckdb.Error as error:
        raise QueryError(str(error).strip()) from error
    frame.columns = names
    return frame.with_columns(pl.selectors.decimal().cast(pl.Int128))


def _usable_bytes(connection: duckdb.DuckDBPyConnection) -> int:
    """DuckDB knows the machine's memory and the control group's, but not what `ulimit -v` leaves."""
    ((number, unit),) = (
        text.split() for (text,) in connection.sql("SELECT current_setting('memory_limit')").fetchall()
    )
    usable = int(float(number) * 1024 ** ("BKMGTP".index(unit[0].upper())))
    if (most := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        usable = min(usable, most - taken)
    return usable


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


def _in_plain_types(relation: duckdb.DuckDBPyRelation) -> tuple[duckdb.DuckDBPyRelation, list[str]]:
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
    return relation.project(", ".join(columns)), names
