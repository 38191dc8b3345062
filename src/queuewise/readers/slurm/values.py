"""Slurm's ways of writing durations, sizes, counts and lists of resources. Each gives null for what it cannot read."""

from __future__ import annotations

import polars as pl

from queuewise.readers.slurm.fields import DURATION, STATE_CODES, STATES

MIB = 2**20
# Larger numbers are Slurm's markers for "no value", or damage, and would overflow in products.
_LARGEST_COUNT = 2**32 - 3
_LARGEST_SIZE = 2.0**62
_PER_CPU_FLAG_BYTES = 2**31 * MIB


def duration(text: pl.Expr) -> pl.Expr:
    """Seconds, from MM:SS, MM:SS.mmm, HH:MM:SS or D-HH:MM:SS."""
    sound = pl.when(text.str.contains(f"^{DURATION}$")).then(text)
    parts = sound.str.replace_many(["-", ","], [":", "."]).str.split(":").cast(pl.List(pl.Float64))
    days, hours, minutes = (parts.list.get(index, null_on_oob=True).fill_null(0) for index in (-4, -3, -2))
    return ((days * 24 + hours) * 60 + minutes) * 60 + parts.list.last()


def size(text: pl.Expr, *, base: int = 1024, plain: int = 1) -> pl.Expr:
    """A number with an optional K, M, G, T or P. A number without one counts `plain` units."""
    digits = text.str.strip_chars_end("KMGTPkmgtp")
    units = {
        suffix: float(base**power) for power, pair in enumerate(("Kk", "Mm", "Gg", "Tt", "Pp"), 1) for suffix in pair
    }
    unit = text.str.strip_prefix(digits).replace_strict(units | {"": float(plain)}, default=None)
    value = digits.cast(pl.Float64, strict=False) * unit
    return pl.when(value.is_between(0, _LARGEST_SIZE)).then(value)


def count(text: pl.Expr) -> pl.Expr:
    """A whole number. Old dumps write 2048 as 2K."""
    value = size(text)
    return pl.when(value <= _LARGEST_COUNT).then(value.round()).cast(pl.Int64)


def tres(text: pl.Expr, key: str) -> pl.Expr:
    """The value of one key in a list such as cpu=8,mem=20G."""
    return text.str.extract(f"(?:^|,){key}=([^,]*)")


def requested_memory(text: pl.Expr) -> pl.Expr:
    """ReqMem as a struct: its `bytes`, `per` "n" (node), "c" (CPU) or "" (the whole job)."""
    amount = size(text.str.strip_chars_end("nc?"), plain=MIB)
    # Some dumps show memory per CPU as memory per node, with Slurm's flag bit still set.
    flagged = amount >= _PER_CPU_FLAG_BYTES
    return pl.struct(
        bytes=pl.when(text.str.ends_with("?"))
        .then(0)
        .when(flagged)
        .then(amount - _PER_CPU_FLAG_BYTES)
        .otherwise(amount),
        per=pl.when(flagged).then(pl.lit("c")).otherwise(text.str.extract("([nc]?)$")),
    )


def state_word(text: pl.Expr) -> pl.Expr:
    """Slurm's own word for a state, from "CANCELLED by 501", a short code, or a word that was cut at a "+"."""
    word = text.str.to_uppercase().str.extract(r"^([A-Z_]+\+?)(?: BY.*| *\+)?$")
    cut = {f"{state[:length]}+": state for state in reversed(STATES) for length in range(3, len(state) + 1)}
    return word.replace(STATE_CODES | cut)


def per_distinct(texts: pl.Series, **results: pl.Expr) -> pl.DataFrame:
    """Evaluate expressions of `pl.first()` once for each distinct text. Requests repeat, so this saves most work."""
    frame = texts.to_frame("text")
    distinct = frame.unique().with_columns(**results)
    return frame.join(distinct, on="text", how="left", nulls_equal=True, maintain_order="left").drop("text")
