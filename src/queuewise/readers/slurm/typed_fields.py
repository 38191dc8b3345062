"""Turn the text of sacct's fields into numbers, and name the value that stops a row from being read."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import polars as pl
from polars import col

from queuewise.readers.reading import FAULTS, as_faults
from queuewise.readers.slurm import values
from queuewise.readers.slurm.fields import COUNTS, DURATIONS, NO_VALUES, SIZES

_SPELLING = """
    AllocCPUS NCPUS ReqCPUS AllocNodes NNodes ReqNodes NTasks ElapsedRaw TimelimitRaw CPUTimeRAW TotalCPU UserCPU
    SystemCPU CPUTime MaxRSS AveDiskRead AveDiskWrite ConsumedEnergy ConsumedEnergyRaw ReqMem ExitCode JobID JobIDRaw
"""
_LABELS = {name.lower(): name for name in _SPELLING.split()}
_PARSERS: dict[str, tuple[Callable[[pl.Expr], pl.Expr], str]] = {
    **dict.fromkeys(DURATIONS, (values.duration, "a duration")),
    **dict.fromkeys(COUNTS, (values.count, "a count")),
    **dict.fromkeys(SIZES, (values.size, "a size")),
    "cputimeraw": (values.size, "a count"),
    "consumedenergy": (partial(values.size, base=1000), "a number"),
}
# Slurm prints its 32- and 64-bit markers for "no value" as they are, and durations that overflowed as negative.
_MARKERS = r"^(?:429496729[45]|1844674407370955\d{4}|16777216(?:\.00)?T|16384(?:\.00)?P|18446744073709\.55M|\d+\?)$"
_GROUPED_DIGITS = r"^\d{1,3}(?:[, '\u00a0\u202f]\d{3})+$"


def parse_fields(rows: pl.DataFrame, names: tuple[str, ...]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """These fields as numbers (null if the log lacks them), and a fault for each value that cannot be read."""
    present = [name for name in names if rows[name].null_count() < rows.height]
    parsed = rows.lazy().select("line", *(_PARSERS[name][0](col(name)).alias(name) for name in present)).collect()
    faults = [FAULTS.to_frame()]
    for name in present:
        if parsed[name].null_count() > rows[name].null_count():
            parse, kind = _PARSERS[name]
            retyped = rows.select(parse(_as_sacct_writes(col(name), name))).to_series()
            parsed = parsed.with_columns(col(name).fill_null(retyped))
            faults.append(
                unreadable(rows.filter(~col(name).str.contains(_MARKERS) & parsed[name].is_null()), name, kind)
            )
    absent = [
        pl.lit(None, pl.Int64 if name in COUNTS else pl.Float64).alias(name) for name in names if name not in present
    ]
    return parsed.with_columns(absent).drop("line"), pl.concat(faults)


def _as_sacct_writes(text: pl.Expr, name: str) -> pl.Expr:
    """Undo what a spreadsheet does to a number: 1,024 for a count, 62,5G for a size."""
    grouped = text.str.contains(_GROUPED_DIGITS) & pl.lit(name not in DURATIONS)
    return pl.when(grouped).then(text.str.replace_all(r"\D", "")).otherwise(text.str.replace(",", ".", literal=True))


def unreadable(rows: pl.DataFrame, name: str, kind: str) -> pl.DataFrame:
    """A fault for each of these rows, unless its field is empty or one of Slurm's words for no value."""
    bad = rows.filter(~col(name).str.to_lowercase().is_in([*NO_VALUES, "-"]))
    label = _LABELS.get(name, name.capitalize())
    return as_faults(bad, pl.format(f"{label} '{{}}' is not {kind}", col(name).str.head(60)))
