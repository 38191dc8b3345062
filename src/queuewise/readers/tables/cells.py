"""Turn a table's cells into the job table's values, however a spreadsheet or its locale has written them."""

from __future__ import annotations

import logging
from datetime import datetime
from functools import partial

import polars as pl
from polars import col

from queuewise.errors import LogError
from queuewise.jobs.schema import FLAG, SCHEMA, STATES, TEXT, TIME
from queuewise.readers import values
from queuewise.readers.checked import LARGEST_SECONDS, CheckedRows, number, positive
from queuewise.readers.reading import Log, ReadOptions
from queuewise.readers.slurm import fields as slurm
from queuewise.readers.stamps import in_utc, parse_stamps, settle_repeated_hour
from queuewise.readers.tables.header import Header, Source

log = logging.getLogger(__name__)

_NO_VALUES = [*slurm.NO_VALUES, "-", "na", "nan", "nat", "#n/a", "-1", "-1.0", "-1,0"]
_STATES = {
    **{word.lower(): state for word, state in slurm.STATES.items()},
    **{code.lower(): slurm.STATES[word] for code, word in slurm.STATE_CODES.items()},
    **{state: state for state in STATES},
    **dict.fromkeys(("pass", "passed", "done", "success", "succeeded", "ok", "finished", "complete"), "completed"),
    **dict.fromkeys(("fail", "error", "exit"), "failed"),
    **dict.fromkeys(("killed", "canceled", "removed", "deleted", "aborted"), "cancelled"),
    **dict.fromkeys(("queued", "waiting", "held"), "pending"),
    "timed_out": "timeout",
}
_FLAGS = {**dict.fromkeys(("true", "yes", "1"), True), **dict.fromkeys(("false", "no", "0"), False)}
_STAMPS = {"submit": "submit_time", "eligible": "eligible_time", "start": "start_time", "end": "end_time"}
_SURELY_DECIMAL = r"^-?(?:0|\d{{4,}}){0}\d+$|{0}(?:\d\d?|\d{{4,}})$|\d{1}\d{{3}}{0}|{1}\d{{3}}{1}"
_EITHER_WAY = r"^[1-9]\d{0,2}[.,]\d{3}$"
_EXCELS_DAY_ZERO = datetime(1899, 12, 31)


class CellReader:
    """Reads one table, and remembers what its first rows show of how it writes numbers."""

    def __init__(self, header: Header, opened: Log, options: ReadOptions) -> None:
        self._header, self._log, self._options = header, opened, options
        self._decimal_mark = options.decimal_mark
        self._told: set[str] = set()

    def to_jobs(self, checked: CheckedRows) -> pl.DataFrame:
        sources = self._header.sources
        typed = [name for name in sources if SCHEMA[name] != TEXT]
        parsed = {name: number(checked.rows[name], 2.0**62) for name in typed if SCHEMA[name].is_numeric()}
        # Most columns are plain numbers. Only the others need a closer look.
        odd = [
            name for name in typed if name not in parsed or parsed[name].null_count() > checked.rows[name].null_count()
        ]
        checked.rows = checked.rows.with_columns(
            pl.when(~col(name).str.to_lowercase().is_in(_NO_VALUES)).then(name) for name in odd
        )
        self._settle_decimal_mark(
            checked.rows, [name for name in parsed if name in odd or self._header.delimiter == ";"]
        )
        columns = [self._column(checked, name, source) for name, source in sources.items() if SCHEMA[name] != TIME]
        jobs = checked.rows.select("line").with_columns(columns)
        jobs = jobs.with_columns(
            pl.lit(None, SCHEMA[name]).alias(name)
            for name in SCHEMA
            if name not in jobs.columns and name != "detail" and name != "resized"
        )
        jobs = jobs.with_columns(*self._times(checked, jobs))
        return jobs if self._header.is_export else _fill_in(jobs)

    def _column(self, checked: CheckedRows, name: str, source: Source) -> pl.Series:
        texts = checked.rows[name]
        if name == "state":
            return self._states(texts, source)
        if SCHEMA[name] == TEXT and self._header.is_export:
            return texts.str.replace(r"^'('*(?:\s*[=+@-]|[\t\r]))", "${1}") if self._log.is_text else texts
        if SCHEMA[name] == TEXT:
            # A column of whole numbers that has been through floats.
            return texts.str.replace(r"^(\d+)[.,]0$", "${1}") if texts.str.contains(r"^\d+[.,]0$").all() else texts
        if SCHEMA[name] == FLAG:
            return checked.parse(
                name,
                lambda cells: cells.str.to_lowercase().replace_strict(_FLAGS, default=None),
                "yes or no",
                source.title,
            )
        if name.endswith("_seconds"):
            return checked.parse(name, partial(self._seconds, source=source), "a duration", source.title)
        if name.endswith("_bytes"):
            return self._bytes(checked, name, source)
        if name == "exit_code":
            checked.rows = checked.rows.with_columns(col(name).str.replace(r":\d+$", ""))
        amounts = checked.parse(name, partial(self._amounts, name=name), "a number", source.title) * (source.unit or 1)
        if name == "gpu_utilization":
            checked.refuse(
                amounts > 1, f"{source.title} is above 1. If it is in percent, give --map '{name}={source.title}:%'"
            )
        return amounts

    def _amounts(self, texts: pl.Series, name: str) -> pl.Series:
        if name == "gpu_utilization" and (marked := texts.str.ends_with("%")).any():
            return self._numbers(texts.str.strip_chars_end("% ")) / (1 + 99 * marked.cast(pl.Float64))
        numbers = self._numbers(texts, whole=SCHEMA[name].is_integer())
        if name in ("exit_code", "priority", "energy_joules"):
            return numbers
        return numbers.zip_with((numbers >= -1) & (numbers <= 2**32), numbers.clear(len(numbers)))

    def _numbers(self, texts: pl.Series, whole: bool = False) -> pl.Series:
        numbers = number(texts, 2.0**62)
        if (
            self._decimal_mark != ","
            and numbers.null_count() == texts.null_count()
            and not (whole and texts.str.contains(_EITHER_WAY).any())
        ):
            return numbers
        grouping = "." if self._decimal_mark == "," else ","
        # A count has no decimals, so 1.024 and 1,024 can only be one thing.
        marks = "[.,]" if whole and self._decimal_mark is None else f"[{grouping}]"
        grouped = texts.str.contains(
            rf"^-?[1-9]\d{{0,2}}(?:(?:{marks}|[ '\u2019\u00a0\u202f])\d{{3}})+(?:[.,]\d*)?$"
        ).fill_null(False)
        plain = texts.str.replace_all(rf"{marks}|[ '\u2019\u00a0\u202f]", "").zip_with(grouped, texts)
        return number(plain.str.replace(",", ".", literal=True) if grouping == "." else plain, 2.0**62)

    def _settle_decimal_mark(self, rows: pl.DataFrame, names: list[str]) -> None:
        if self._decimal_mark or not names:
            return
        texts = pl.concat(rows[name].alias("text") for name in names).str.extract(
            r"^(-?[\d.,' \u00a0\u202f]*\d) ?[A-Za-z%]*$"
        )
        for mark, other in ((",", r"\."), (r"\.", ",")):
            pattern = _SURELY_DECIMAL.format(mark, other)
            if texts.str.contains(pattern).any():
                self._decimal_mark = mark[-1]
                return
        measures = [
            rows[name].alias("text")
            for name in names
            if name.endswith(("_seconds", "_bytes")) or SCHEMA[name].is_float()
        ]
        unclear = [text for column in measures for text in column.filter(column.str.contains(_EITHER_WAY)).head(1)]
        if unclear and self._header.delimiter != ",":
            raise LogError(
                f"{self._log.name}: cannot tell whether {unclear[0]!r} has decimals or thousands. "
                "Give --decimal-mark . or --decimal-mark ,"
            )

    def _seconds(self, texts: pl.Series, source: Source) -> pl.Series:
        seconds = self._numbers(texts) * (source.unit or 1)
        if source.unit is None and seconds.count():
            self._tell(f"reading {source.title} as seconds. Give another unit with --map.")
        if seconds.null_count() > texts.null_count():
            # pandas writes "1 days 02:00:00", and a spreadsheet's time is a moment of its day 0.
            clock = values.duration(texts.str.replace(r" days?,? (\d):", "-0${1}:").str.replace(r" days?,? ", "-"))
            moment = texts.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
            since = (moment - _EXCELS_DAY_ZERO).dt.total_seconds(fractional=True)
            seconds = seconds.fill_null(clock).fill_null(since.zip_with(since < 10**8, since.clear(len(since))))
        return seconds.zip_with(seconds.is_between(-1, LARGEST_SECONDS), seconds.clear(len(seconds)))

    def _bytes(self, checked: CheckedRows, name: str, source: Source) -> pl.Series:
        texts = checked.rows[name]
        if source.unit is None and not texts.str.contains("[A-Za-z]$").any():
            if texts.count():
                self._tell(
                    f"left out {source.title}, which has no unit. Give it with --map '{name}={source.title}:MB'."
                )
            return texts.clear(len(texts)).cast(pl.Float64)

        def parse(cells: pl.Series) -> pl.Series:
            if not cells.str.contains("[A-Za-z]$").any():
                return self._numbers(cells) * (source.unit or 1)
            parts = cells.str.extract_groups(r"(?i)^(.*?) ?(?:([KMGTP])(?:i?B)?|(B))?$").struct.unnest()
            unit = values.size("1" + parts[:, 1]).fill_null(
                parts[:, 2].is_not_null().replace_strict({True: 1, False: source.unit}, return_dtype=pl.Float64)
            )
            amounts = self._numbers(parts[:, 0])
            return (amounts * unit).fill_null(amounts.zip_with(amounts == 0, amounts.clear(len(amounts))))

        return checked.parse(name, parse, "a size with a unit", source.title)

    def _states(self, texts: pl.Series, source: Source) -> pl.Series:
        def parse(words: pl.Series) -> pl.Series:
            plain = words.str.to_lowercase().str.replace(r" by .*|[+.]$", "").str.replace_all(r"[ -]", "_")
            states = plain.replace_strict(_STATES, default=None, return_dtype=pl.String)
            if len(strange := words.filter(states.is_null()).sort()):
                self._tell(f"read {', '.join(map(repr, strange.head(5)))} in {source.title} as the state unknown.")
            return states

        return values.per_distinct(texts, parse).fill_null("unknown").alias("state")

    def _times(self, checked: CheckedRows, jobs: pl.DataFrame) -> list[pl.Series]:
        sources, rows = self._header.sources, checked.rows
        counted = {
            short: seconds
            for short, name in _STAMPS.items()
            if name in sources and (seconds := self._epoch_seconds(rows[name], sources[name])) is not None
        }
        texts = rows.select(
            (
                col(name) if name in sources and short not in counted else pl.repeat(None, pl.len(), dtype=pl.String)
            ).alias(short)
            for short, name in _STAMPS.items()
        )
        stamps = parse_stamps(texts, list(_STAMPS), self._log)
        for short, seconds in counted.items():
            stamps = stamps.with_columns(
                (seconds.floor().cast(pl.Int64) * 10**6).cast(pl.Datetime("us")).alias(short),
                pl.lit(True).alias(f"{short}_is_utc"),
            )
        for short, name in _STAMPS.items():
            if name in sources:
                checked.parse(name, lambda _, short=short: stamps[short], "a time", sources[name].title)  # type: ignore[misc]
        times = settle_repeated_hour(
            in_utc(stamps, list(_STAMPS), jobs["cluster"], self._log, self._options), jobs["run_seconds"]
        )
        return [times[short].alias(name) for short, name in _STAMPS.items()]

    def _epoch_seconds(self, texts: pl.Series, source: Source) -> pl.Series | None:
        """The column as seconds since 1970, if it is of numbers that are no spreadsheet's days."""
        if self._header.is_export or texts.str.contains(":", literal=True).any():
            return None
        numbers = self._numbers(texts)
        if 2 * numbers.count() <= texts.count() or (source.unit is None and numbers.is_between(30_000, 70_000).all()):
            return None
        middle = float(numbers.median() or 0)  # type: ignore[arg-type]
        scale = source.unit or next((10.0**-power for power in (0, 3, 6, 9) if 1e8 <= middle / 10**power < 1e10), None)
        if scale is None:
            raise LogError(
                f"{self._log.name}: {source.title} holds numbers such as {middle:g}, which are no dates. "
                f"If they count seconds from the start of the log, give --map '{texts.name}={source.title}:s'."
            )
        seconds = numbers * scale
        return seconds.zip_with(
            seconds.is_between(0 if source.unit else 1e8, LARGEST_SECONDS), seconds.clear(len(seconds))
        )

    def _tell(self, notice: str) -> None:
        if notice not in self._told:
            self._told.add(notice)
            log.info("%s: %s", self._log.name, notice)


def _fill_in(jobs: pl.DataFrame) -> pl.DataFrame:
    """A table gives some of the times and durations, and the others follow."""

    def span(name: str) -> pl.Expr:
        return pl.duration(seconds=col(name).round().cast(pl.Int64))

    durations = ("wait_seconds", "run_seconds", "cpu_seconds", "user_cpu_seconds", "gpus", "gpu_utilization")
    jobs = jobs.with_columns(
        *(pl.when(col(name) >= 0).then(col(name).cast(pl.Float64)) for name in durations),
        *(positive(name) for name in ("limit_seconds", "nodes", "cpus_requested", "memory_bytes", "memory_used_bytes")),
        cpus=positive("cpus", "cpus_requested"),
        state=col("state").fill_null("unknown"),
    )
    start = pl.coalesce("start_time", col("submit_time") + span("wait_seconds"), col("end_time") - span("run_seconds"))
    unfinished = col("state").is_in(["pending", "running"])
    never_ran = (col("state") == "pending") | (
        (col("state") == "cancelled")
        & col("start_time").is_null()
        & col("wait_seconds").is_null()
        & (col("run_seconds").fill_null(0) == 0)
    )
    return jobs.with_columns(
        start_time=start,
        submit_time=pl.coalesce("submit_time", start - span("wait_seconds")),
        end_time=pl.when(~unfinished).then(pl.coalesce("end_time", start + span("run_seconds"))),
        started=pl.when(never_ran).then(False).when(start.is_not_null() | (col("run_seconds") > 0)).then(True),
        # Some logs call a job that the scheduler ended at its limit killed.
        state=pl.when((col("state") == "cancelled") & (col("run_seconds") >= col("limit_seconds")))
        .then(pl.lit("timeout"))
        .otherwise("state"),
    )
