"""Durations, sizes and counts, as schedulers write them. Each gives null for what it cannot read.

These take series, not expressions: Polars would work out a nested expression anew at each place that uses it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import polars as pl
from polars import col

DURATION = r"(?:[0-9]{1,5}-[0-9]{2}:[0-9]{2}|[0-9]{1,7}:[0-9]{2}|[0-9]{1,2}):[0-9]{2}(?:[.,][0-9]+)?"
POINTS_FOR_THOUSANDS = r"^[1-9][0-9]{0,2}(?:\.[0-9]{3})+$"
# Larger numbers are markers for "no value", or damage, and would overflow in products.
_LARGEST_COUNT = 2**32 - 3
_LARGEST_SIZE = 2.0**62
_POWERS = {suffix: power for power, pair in enumerate(("Kk", "Mm", "Gg", "Tt", "Pp"), 1) for suffix in pair}


def duration(texts: pl.Series) -> pl.Series:
    """Seconds, from MM:SS, MM:SS.mmm, HH:MM:SS or D-HH:MM:SS."""
    if texts.null_count() == len(texts):
        return texts.cast(pl.Float64)
    # Without its marks a duration is the number DDHHMMSS, which is far quicker to take apart than text.
    digits, has_days = texts.str.replace_all(":", "", literal=True), texts.str.contains("-", literal=True)
    if has_days.any():
        digits = digits.str.replace("-", "", literal=True)
    read = pl.DataFrame({"digits": digits, "has_days": has_days, "sound": texts.str.contains(f"^{DURATION}$")})
    read = read.select("has_days", number=pl.when("sound").then(col("digits").cast(pl.Float64, strict=False)))
    number = col("number")
    days = (number / 1e6).floor() * col("has_days")
    seconds = number - 40 * (number / 100).floor() - 2400 * (number / 1e4).floor() - 76 * 3600 * days
    return read.select(seconds.round(3).alias(texts.name)).to_series()


def size(texts: pl.Series, *, base: int = 1024, plain: int = 1) -> pl.Series:
    """A number with an optional K, M, G, T or P. A number without one counts `plain` units."""
    amounts = texts.cast(pl.Float64, strict=False) * plain
    if amounts.null_count() > texts.null_count():
        units = {suffix: float(base**power) for suffix, power in _POWERS.items()}
        numbers = texts.str.head(-1).cast(pl.Float64, strict=False)
        amounts = amounts.fill_null(numbers * texts.str.tail(1).replace_strict(units, default=None))
    return _up_to(amounts, _LARGEST_SIZE)


def count(texts: pl.Series, largest: float = _LARGEST_COUNT) -> pl.Series:
    """A whole number. Old dumps write 2048 as 2K, and round it; without a unit, a fraction is no count."""
    whole = texts.cast(pl.Int64, strict=False)
    if whole.null_count() == texts.null_count():
        return _up_to(whole, largest)
    plain = texts.cast(pl.Float64, strict=False)
    doubtful = ((plain != plain.round()) | texts.str.contains(POINTS_FOR_THOUSANDS)).fill_null(False)
    return _up_to(size(texts.clear(len(texts)).zip_with(doubtful, texts)), largest).round().cast(pl.Int64)


def _up_to(amounts: pl.Series, largest: float) -> pl.Series:
    in_range = (amounts >= 0) & (amounts <= largest)
    return amounts if in_range.all() else amounts.zip_with(in_range, amounts.clear(len(amounts)))


def word_after(texts: pl.Series, mark: str) -> pl.Series:
    """What stands between the first `mark` and the next blank."""
    return texts.str.extract(f"{pl.escape_regex(mark)}([^ ]*)")


def per_distinct(texts: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Parse each distinct text once. Requests repeat, so this saves most of the work."""
    distinct = texts.drop_nulls().unique()
    if distinct.is_empty():
        return _parse_nothing(parse).clear(len(texts))
    positions = texts.replace_strict(
        distinct, pl.int_range(len(distinct), eager=True), default=None, return_dtype=pl.Int64
    )
    return parse(distinct).gather(positions)


@cache
def _parse_nothing(parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
    return parse(pl.Series(dtype=pl.String))
