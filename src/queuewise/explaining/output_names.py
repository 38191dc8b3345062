"""The files that a Slurm job wrote to, by the "filename pattern" of https://slurm.schedmd.com/sbatch.html."""

from __future__ import annotations

import re
from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.explaining.statuses import NO_OUTPUT_SIGNAL

_SYMBOL = re.compile(r"%%|%([0-9]*)([AabJjNnrstux])")
_MOST_DIGITS = 10
_NO_TASK = 2**32 - 2
_TASK = col("job_id").str.extract(r"_(\d+)$").cast(pl.Int64, strict=False)
_NUMBER = pl.coalesce("raw_id", col("job_id").cast(pl.Int64, strict=False))
_NUMBERS = {
    "A": pl.when(_TASK.is_not_null()).then("job_number").otherwise(_NUMBER),
    "a": _TASK.fill_null(_NO_TASK),
    "b": _TASK.fill_null(_NO_TASK) % 10,
    **dict.fromkeys("Jj", _NUMBER),
    **dict.fromkeys("nt", pl.lit(0)),
    "r": col("attempt") - 1,
}
_FIRST_NODE = col("node_list").str.replace(r"^([^,\[]*)\[(\d+)[^\]]*\]", "${1}${2}").str.extract(r"^([^,.]+)")
_TEXTS = {"N": _FIRST_NODE, "s": pl.lit("batch"), "u": col("username"), "x": col("name")}
_COLUMNS = ("job_id", "job_number", "raw_id", "attempt", "node_list", "username", "name", "work_dir")

# Older releases leave %b and %r as they are, %N is a host's name and not always the node's, and no log has %S.
UNCERTAIN_SYMBOL = r"%[0-9]*[bNrS]"
DEFAULT_PATTERN = pl.when(_TASK.is_null()).then(pl.lit("slurm-%j.out")).otherwise(pl.lit("slurm-%A_%a.out"))


def expanded(jobs: pl.DataFrame, patterns: pl.Series) -> pl.Series:
    """Return the path that each job's pattern stands for, or null where the log lacks a fact that it takes."""
    rows = jobs.select(*_COLUMNS, path=patterns).with_row_index()
    has_symbols = col("path").str.contains(r"[%\\]").fill_null(False)
    groups = rows.filter(has_symbols).partition_by("path")
    parts = [group.lazy().with_columns(path=pl.concat_str(_pieces(group["path"][0]))) for group in groups]
    named = pl.concat([rows.filter(~has_symbols).lazy(), *parts]).sort("index")
    # A fixed-width log cuts a long folder at a "+".
    folder = pl.when(~col("work_dir").str.ends_with("+")).then(col("work_dir").str.strip_chars_end("/") + "/")
    within = folder.fill_null("") + col("path").str.strip_prefix("./")
    return named.select(pl.when(col("path").str.starts_with("/")).then("path").otherwise(within)).collect().to_series()


def _pieces(pattern: str) -> Iterator[pl.Expr]:
    # One backslash turns all the symbols off.
    if "\\" in pattern:
        yield pl.lit(re.sub(r"\\(\\?)", r"\1", pattern))
        return
    done = 0
    for found in _SYMBOL.finditer(pattern):
        yield pl.lit(pattern[done : found.start()])
        done, (width, letter) = found.end(), found.groups()
        if letter in _NUMBERS:
            yield _NUMBERS[letter].cast(pl.String).str.zfill(min(int(width[:9] or 0), _MOST_DIGITS))
        else:
            yield _TEXTS.get(letter, pl.lit("%"))
    yield pl.lit(pattern[done:])


def output_in_words() -> pl.Expr:
    """Return a line from `output_file`, `error_file`, `output_is_guess` and `wrote_to_terminal`."""
    output, errors = (col(name).str.replace_all(r"[\p{Cc}\u2028\u2029]", "?") for name in ("output_file", "error_file"))
    was_opened = col("exit_signal").ne_missing(NO_OUTPUT_SIGNAL)
    verb = pl.when(was_opened).then(pl.lit("is in")).otherwise(pl.lit("was to go to"))
    where = (
        pl.when("wrote_to_terminal")
        .then(pl.lit("It was started with srun or salloc, so its output went to the terminal, and not to a file."))
        .when(output == "/dev/null")
        .then(pl.lit("Its output was sent to /dev/null, and so was not kept."))
        .when("output_is_guess")
        .then(
            pl.format(
                "Its output file is probably {}. That is a guess, since its record does not give the name.", output
            )
        )
        .otherwise(pl.format("Its output {} {}.", verb, output))
    )
    lines = pl.concat_str(where, pl.format("Its error output {} {}.", verb, errors), separator="\n", ignore_nulls=True)
    return lines.replace("", None)
