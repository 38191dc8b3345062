"""Results as JSON and CSV."""

from __future__ import annotations

import json
from collections.abc import Iterator

import polars as pl
import polars.selectors as cs

_ISO = "%Y-%m-%dT%H:%M:%S%.fZ"
_ROWS_IN_A_PIECE = 1000
# A spreadsheet runs a cell that begins with one of these as a formula.
# Apostrophes before them count too, so that reading an export can take off just the one that was added.
_FORMULA = r"^('*(?:\s*[=+@-]|[\t\r]))"


def to_json(rows: pl.DataFrame) -> str:
    """A list of objects, with null for unknown."""
    return _with_text_times(rows).write_json() + "\n"


def json_in_pieces(rows: pl.DataFrame) -> Iterator[str]:
    """Give the text of `to_json` bit by bit. Finding memory for all of a long one takes longer than writing it."""
    yield "["
    for place, some in enumerate(_with_text_times(rows).iter_slices(_ROWS_IN_A_PIECE)):
        yield ("," if place else "") + some.write_json()[1:-1]
    yield "]\n"


def to_csv(rows: pl.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run is preceded by an apostrophe."""
    nested = [name for name, dtype in rows.schema.items() if dtype.is_nested()]
    flat = _with_text_times(rows).with_columns(
        pl.Series(name, [json.dumps(value, default=str) for value in rows[name].to_list()], pl.String)
        for name in nested
    )
    flat = flat.with_columns(cs.string().str.replace(_FORMULA, "'${1}"))
    flat.columns = pl.Series(flat.columns).str.replace(_FORMULA, "'${1}").to_list()
    return flat.write_csv(include_header=header)


def _with_text_times(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(cs.datetime().dt.strftime(_ISO))
