"""Slurm's ways of writing durations, sizes, counts and lists of resources. Each gives null for what it cannot read.

These take series, not expressions: Polars would work out a nested expression anew at each place that uses it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import polars as pl
from polars import col

from queuewise.readers.slurm.fields import DURATION, STATE_CODES, STATES

MIB = 2**20
# Larger numbers are Slurm's markers for "no value", or damage, and would overflow in products.
_LARGEST_COUNT = 2**32 - 3
_LARGEST_SIZE = 2.0**62
_PER_CPU_FLAG_BYTES = 2**31 * MIB
_POWERS = {suffix: power for power, pair in enumerate(("Kk", "Mm", "Gg", "Tt", "Pp"), 1) for suffix in pair}
_CUT_STATES = {f"{state[:length]}+": state for state in reversed(STATES) for length in range(3, len(state) + 1)}


def duration(texts: pl.Series) -> pl.Series:
    """Seconds, from MM:SS, MM:SS.mmm, HH:MM:SS or D-HH:MM:SS."""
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


def count(texts: pl.Series) -> pl.Series:
    """A whole number. Old dumps write 2048 as 2K."""
    whole = texts.cast(pl.Int64, strict=False)
    if whole.null_count() == texts.null_count():
        return _up_to(whole, _LARGEST_COUNT)
    return _up_to(size(texts), _LARGEST_COUNT).round().cast(pl.Int64)


def _up_to(amounts: pl.Series, largest: float) -> pl.Series:
    in_range = (amounts >= 0) & (amounts <= largest)
    return amounts if in_range.all() else amounts.zip_with(in_range, amounts.clear(len(amounts)))


def tres(lists: pl.Series, key: str) -> pl.Series:
    """The value of one key in lists such as cpu=8,mem=20G."""
    if lists.null_count() == len(lists):
        return lists
    text = pl.first()
    start = pl.when(text.str.starts_with(f"{key}=")).then(0).otherwise(text.str.find(f",{key}=", literal=True) + 1)
    value = text.str.slice(start + len(key) + 1).str.splitn(",", 2).struct[0]
    return lists.to_frame().select(value.alias(key)).to_series()


def resources(lists: pl.Series) -> pl.Series:
    """AllocTRES or ReqTRES as a struct. A list that ends in "+" was cut, and may have lost its GPUs."""
    # gres/gpu is the total. The typed entries repeat it, and gres/gpumem is no count.
    typed = lists.str.extract_all(r"gres/gpu:[^=,]+=\d{1,9}")
    parts = pl.DataFrame(
        {
            "cpus": count(tres(lists, "cpu")),
            "nodes": count(tres(lists, "node")),
            "memory": size(tres(lists, "mem"), plain=MIB),
            "billing": size(tres(lists, "billing")),
            "gpus": count(tres(lists, "gres/gpu")).fill_null(_sum_of_last_numbers(typed)),
            "gpu_model": typed.list.eval(pl.element().str.extract(":([^=]+)")).list.sort().list.join(","),
        }
    )
    return parts.with_columns(
        pl.when((col("gpus") > 0) | ~lists.str.ends_with("+")).then("gpus"), col("gpu_model").replace("", None)
    ).to_struct()


def gres_gpus(lists: pl.Series) -> pl.Series:
    """The GPUs in AllocGRES, such as gpu:v100:2, which Slurm had before it counted them as a TRES."""
    return _sum_of_last_numbers(lists.str.extract_all(r"gpu(?::[^:,]+)?:\d{1,9}"))


def _sum_of_last_numbers(entries: pl.Series) -> pl.Series:
    return entries.list.eval(pl.element().str.extract(r"(\d+)$").cast(pl.Int64, strict=False)).list.sum()


def requested_memory(texts: pl.Series) -> pl.Series:
    """ReqMem as a struct: its `bytes`, `per` "n" (node), "c" (CPU) or "" (the whole job)."""
    amounts = size(texts.str.strip_chars_end("nc?").str.replace(",", ".", literal=True), plain=MIB)
    # Some dumps show memory per CPU as memory per node, with Slurm's flag bit still set.
    flagged = col("bytes") >= _PER_CPU_FLAG_BYTES
    parts = pl.DataFrame({"bytes": amounts, "per": texts.str.extract("([nc?]?)$")}).select(
        bytes=pl.when(col("per") == "?").then(0).otherwise(col("bytes") - flagged * _PER_CPU_FLAG_BYTES),
        per=pl.when(flagged).then(pl.lit("c")).otherwise("per"),
    )
    return parts.to_struct()


def exit_status(texts: pl.Series) -> pl.Series:
    """ExitCode as a struct of `code` and `signal`. A spreadsheet takes 1:0 for a time, and makes it 01:00:00."""
    parts = texts.str.extract_groups(r"^(?<code>-?[0-9]{1,10})(?::(?<signal>[0-9]{1,10}))?(?::00)?$")
    return parts.cast(pl.Struct({"code": pl.Int64, "signal": pl.Int64}))


def state_word(texts: pl.Series) -> pl.Series:
    """Slurm's own word for a state, from "CANCELLED by 501", a short code, or a word that was cut at a "+"."""
    return texts.str.to_uppercase().str.extract(r"^([A-Z_]+\+?)(?: BY.*| *B?\+)?$").replace(STATE_CODES | _CUT_STATES)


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
