"""Budgets in the terminal."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl
from rich.console import RenderableType
from rich.text import Text

from queuewise.views.budgets import budget_columns, title_of
from queuewise.views.terminal import plain, stacked_table


def budget_list(rows: pl.DataFrame) -> Iterator[RenderableType]:
    if rows.is_empty():
        return
    yield stacked_table(rows, budget_columns(rows))
    yield Text()
    for row in rows.iter_rows(named=True):
        yield Text.assemble(plain(f"{title_of(row)}: ", "bold"), plain(row["explanation"]))
