"""Grid Engine's accounting file: fields set apart by colons, or from Open Cluster Scheduler 9, a JSON object a line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

import msgspec
import polars as pl
from polars import col

from queuewise.jobs.schema import REJECTED
from queuewise.readers import values
from queuewise.readers.checked import (
    CheckedRows,
    as_job_table,
    epoch_time,
    first_case,
    number,
    positive,
    read_by_blocks,
    record_lines,
)
from queuewise.readers.lines import Block
from queuewise.readers.reading import Batch, Log, ReadOptions

_POSITIONS = {
    **{"qname": 0, "hostname": 1, "group": 2, "owner": 3, "job_name": 4, "job_number": 5, "account": 6},
    **{"submission_time": 8, "start_time": 9, "end_time": 10, "failed": 11, "exit_status": 12, "ru_wallclock": 13},
    **{"ru_utime": 14, "ru_maxrss": 16, "project": 31, "slots": 34, "task_number": 35, "cpu": 36, "category": 39},
    **{"pe_taskid": 41, "maxvmem": 42, "maxrss": 47},
}
_STAMPS = ("submission_time", "start_time", "end_time")
_NUMBERS = ("job_number", "task_number", "failed", "exit_status", "ru_wallclock", "ru_utime", "slots", "cpu")
_SIZES = ("ru_maxrss", "maxvmem")

_F, _N = "[^:]*", "-?[0-9][0-9.e+-]*"
# The job's name and its category may hold colons. The numbers around them show where they end.
_BEFORE_NAME = f"(?:{_F}:){{4}}"
_BEFORE_CATEGORY = f":[0-9]+:{_F}:(?:{_N}:){{24}}(?:{_F}:){{3}}(?:{_N}:){{5}}"
_AFTER_CATEGORY = f":{_N}:(?:NONE|[^: ,=]*[.a-z][^: ,=]*):{_N}(?::.*)? *"
_PLAIN = f"^{_BEFORE_NAME}{_F}{_BEFORE_CATEGORY}{_F}{_AFTER_CATEGORY}$"
_WITH_COLONS = f"^({_BEFORE_NAME})(.*?)({_BEFORE_CATEGORY})(.*?)({_AFTER_CATEGORY})$"
_HIDDEN_COLON = "\x1f"
_MEMORY_RESOURCES = ("h_rss", "m_mem_free", "mem_req", "mem_free", "h_vmem", "s_vmem", "virtual_free", "h_data", "mem")


class _Rusage(msgspec.Struct):
    ru_wallclock: float | None = None
    ru_utime: float | None = None
    ru_maxrss: float | None = None


class _Extended(msgspec.Struct):
    cpu: float | None = None
    maxvmem: float | None = None
    maxrss: float | None = None


class _Usage(msgspec.Struct):
    rusage: _Rusage = msgspec.field(default_factory=_Rusage)
    eusage: _Extended | None = None
    # Its name up to 9.0.5.
    usage: _Extended = msgspec.field(default_factory=_Extended)


class _Record(msgspec.Struct):
    job_number: int
    task_number: int = 0
    submission_time: int = 0
    start_time: int = 0
    end_time: int = 0
    failed: int = 0
    exit_status: int | None = None
    slots: int | None = None
    qname: str | None = None
    hostname: str | None = None
    group: str | None = None
    owner: str | None = None
    job_name: str | None = None
    account: str | None = None
    project: str | None = None
    category: str | None = None
    pe_taskid: str | None = None
    usage: _Usage = msgspec.field(default_factory=_Usage)


def recognizes(head: str, options: ReadOptions) -> bool:
    start = rf'^{_BEFORE_NAME}.{{0,1000}}?{_BEFORE_CATEGORY}|^\s*\{{.{{0,2000}}?"job_number" *:'
    return any(re.match(start, line) for line in head.split("\n", 50)[:50])


def read(log: Log, options: ReadOptions) -> Iterator[Batch]:
    """The rows of a parallel job's tasks may lie far from the job's own, so they are added at the end of the file."""
    batches = list(read_by_blocks(log, partial(_parse, log=log)))
    if batches:
        jobs, orphans = _add_tasks(pl.concat((batch.jobs for batch in batches), rechunk=False))
        lost = orphans.select(
            file=pl.lit(log.name), line="line", cause=pl.lit("a parallel task without its job's row"), text="task_text"
        )
        yield Batch(
            as_job_table(jobs, "gridengine"), pl.concat([*(batch.rejected for batch in batches), lost.cast(REJECTED)])
        )


def _parse(block: Block, log: Log) -> tuple[pl.DataFrame, pl.DataFrame]:
    text = col("text")
    is_json = text.str.contains(r"^\s*\{.*\}\s*$")
    checked = record_lines(
        block, text.str.starts_with("#") | is_json | text.str.contains(_WITH_COLONS), "accounting record", log
    )
    lines = checked.rows.filter(~text.str.starts_with("#")).with_columns(is_json=is_json)
    classic = _split_colons(lines.filter(~col("is_json")))
    checked.rows = classic
    classic = classic.with_columns(
        *checked.numbers(*_NUMBERS),
        *checked.numbers(*_STAMPS, *_SIZES, largest=10**16),
        number(classic["maxrss"], 10**16),
    )
    rows = pl.concat([classic, _split_json(lines.filter("is_json"), checked)], how="diagonal").sort("line")
    return checked.sound(_job_columns(rows.with_columns(asked=values.per_distinct(rows["category"], _requests))))


def _split_colons(lines: pl.DataFrame) -> pl.DataFrame:
    texts = lines["text"].str.strip_chars_end(" ")
    if len(odd := (~texts.str.contains(_PLAIN)).arg_true()):
        parts = texts.gather(odd).str.extract_groups(_WITH_COLONS).struct.unnest()
        hidden = parts.with_columns(pl.nth(1, 3).str.replace_all(":", _HIDDEN_COLON))
        texts = texts.scatter(odd, hidden.select(pl.concat_str(pl.all())).to_series())
    fields = texts.str.split_exact(":", max(_POSITIONS.values())).struct
    rows = lines.select("line", "text", *(fields[position].alias(name) for name, position in _POSITIONS.items()))
    return rows.with_columns(col("job_name", "category").str.replace_all(_HIDDEN_COLON, ":", literal=True))


def _split_json(lines: pl.DataFrame, checked: CheckedRows) -> pl.DataFrame:
    decoder, rows, causes = msgspec.json.Decoder(_Record, strict=False), [], {}
    for line, text in zip(lines["line"], lines["text"], strict=True):
        try:
            record = decoder.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            causes[line] = f"not a whole accounting record: {error}"
            continue
        *own, usage = msgspec.structs.astuple(record)
        rows.append((line, text, *own, *map(msgspec.structs.astuple, (usage.rusage, usage.eusage or usage.usage))))
    checked.rows = lines
    if causes:
        checked.refuse(col("line").is_in(list(causes)), col("line").replace_strict(causes, return_dtype=pl.String))
    names = ("line", "text", *_Record.__struct_fields__[:-1], *_Rusage.__struct_fields__, *_Extended.__struct_fields__)
    types = {name: pl.Float64 if name in (*_NUMBERS, *_STAMPS, *_SIZES, "maxrss") else pl.String for name in names}
    flat = [(*row[:-2], *row[-2], *row[-1]) for row in rows]
    frame = pl.DataFrame(flat, schema={**types, "line": pl.Int64}, orient="row")
    return frame.with_columns(pl.when(col(pl.Float64).abs() < 10**16).then(col(pl.Float64)))


def _requests(categories: pl.Series) -> pl.Series:
    def resource(name: str) -> pl.Series:
        return categories.str.extract(rf"[ ,]{name}=([^ ,]+)")

    def size(texts: pl.Series) -> pl.Series:
        # 2g is 2 x 10^9 bytes, and 2G is 2^31.
        return values.size(texts, base=1000).zip_with(
            texts.str.contains("[kmgt]$").fill_null(False), values.size(texts)
        )

    # Any part of H:M:S may be empty.
    clock = resource("h_rt").str.extract_groups(r"^([0-9]{0,7}):([0-9]{0,7}):([0-9]{0,7})$").struct.unnest()
    hours, minutes, seconds = (number(part.replace("", "0")) for part in clock)
    limit = (hours * 3600 + minutes * 60 + seconds).fill_null(number(resource("h_rt")))
    memory = pl.select(pl.coalesce(size(resource(name)) for name in _MEMORY_RESOURCES)).to_series()
    parts = {
        "limit": limit,
        "memory": memory,
        "gpus": values.count(resource("gpu")),
    }
    return pl.DataFrame(parts).to_struct()


def _job_columns(rows: pl.DataFrame) -> pl.DataFrame:
    def time(name: str) -> pl.Expr:
        # Univa writes milliseconds, and Open Cluster Scheduler microseconds.
        stamp = col(name)
        return epoch_time(pl.when(stamp > 1e13).then(stamp / 1e6).when(stamp > 1e10).then(stamp / 1e3).otherwise(stamp))

    def named(name: str, *nothing: str) -> pl.Expr:
        return pl.when(~col(name).is_in(["", "NONE", "UNKNOWN", *nothing])).then(name)

    asked, failed, status = col("asked").struct, col("failed"), col("exit_status")
    number_text, task_text = (col(name).cast(pl.Int64).cast(pl.String) for name in ("job_number", "task_number"))
    started, is_task = col("start_time") > 0, named("pe_taskid").is_not_null()
    memory = positive(asked["memory"] * col("slots"))
    was_killed = failed.is_in([37.0, 100.0]) | (status > 128)
    jobs = rows.lazy().select(
        "line",
        task_text=pl.when(is_task).then("text"),
        job_id=pl.when(col("task_number") > 0).then(number_text + "." + task_text).otherwise(number_text),
        array_id=pl.when(col("task_number") > 0).then(number_text),
        username=named("owner"),
        group_name=named("group"),
        account=pl.coalesce(named("project"), named("account", "sge")),
        queue=named("qname"),
        name="job_name",
        node_list=pl.when(started).then(named("hostname")),
        # `failed` is 24 or 25 for a job that is run again, 37 at a limit, and 100 after a signal.
        state=first_case(
            (failed.is_in([24.0, 25.0]), "requeued"),
            ((failed == 0) & (status == 0), "completed"),
            ((failed == 44) | (was_killed & (col("ru_wallclock") >= asked["limit"])), "timeout"),
            ((failed == 46) | ((failed == 37) & (col("maxvmem") >= memory)), "out_of_memory"),
            (failed == 37, "timeout"),
            ((failed == 100) & status.is_in([128.0 + 9, 128.0 + 15]), "cancelled"),
            otherwise="failed",
        ),
        exit_code=pl.when(started).then(status),
        started=started,
        submit_time=time("submission_time"),
        start_time=time("start_time"),
        end_time=time("end_time"),
        run_seconds=pl.when(started & (col("ru_wallclock") >= 0)).then("ru_wallclock"),
        limit_seconds=positive(asked["limit"]),
        cpus=positive("slots"),
        nodes=pl.when(col("slots") == 1).then(1),
        gpus=asked["gpus"].fill_null(0),
        memory_bytes=memory,
        cpu_seconds=pl.when(started).then("cpu"),
        memory_used_bytes=positive("maxrss", col("ru_maxrss") * 1024),
        # ru_maxrss is the largest single process, so only the virtual size bounds the whole job.
        node_memory_used_bytes=positive("maxrss", pl.max_horizontal("maxvmem", col("ru_maxrss") * 1024)),
    )
    return jobs.collect()


def _add_tasks(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add the usage of each parallel task to its job's row, which is the next with its id, or else the last."""
    is_task = col("task_text").is_not_null()
    if rows["task_text"].count() == 0:
        return rows, rows.clear()
    jobs, tasks = rows.filter(~is_task), rows.filter(is_task).unique("task_text", maintain_order=True)
    for side in ("forward", "backward"):
        owners = jobs.select("line", "job_id", col("line").alias(side))
        tasks = tasks.join_asof(owners, on="line", by="job_id", strategy=side, check_sortedness=False)
    tasks = tasks.with_columns(owner=pl.coalesce("forward", "backward"))
    summed = ("cpu_seconds", "memory_used_bytes", "node_memory_used_bytes")
    sums = tasks.group_by("owner").agg(col(summed).sum().name.suffix("_of_tasks"))
    jobs = jobs.join(sums, left_on="line", right_on="owner", how="left", maintain_order="left")
    jobs = jobs.with_columns(col(name) + col(f"{name}_of_tasks").fill_null(0) for name in summed)
    return jobs, tasks.filter(col("owner").is_null())
