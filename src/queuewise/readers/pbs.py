"""The accounting log of PBS Pro, OpenPBS and Torque: `time;type;id;key=value ...`, one event a line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

import polars as pl
from polars import col

from queuewise.readers import values
from queuewise.readers.checked import (
    as_job_table,
    epoch_time,
    first_case,
    number,
    positive,
    read_by_blocks,
    record_lines,
)
from queuewise.readers.lines import CUT_OFF, Block
from queuewise.readers.reading import Batch, Log, ReadOptions

_RECORD = r"^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;[A-Za-z];[^;]*(?:;|$)"
# Nothing is escaped: a value with a space is wrapped in ", or in ' if it holds a ". So a lone apostrophe is legal.
_QUOTED = re.compile(r"""(?<==)(?:"[^"]*"|'[^"]*".*?'|'[^'=]*')(?= |$)""")
_HIDDEN_SPACE = "\x1f"
_TEXTS = ("user", "group", "account", "project", "jobname", "queue", "resvname")
_REQUESTS = ("ncpus", "procs", "nodect", "nodes", "ngpus", "gpus", "gpu", "mem", "pmem", "walltime")
_KEYS = (
    *(*_TEXTS, "ctime", "etime", "start", "end", "exec_host", "Exit_status"),
    *(f"Resource_List.{name}" for name in _REQUESTS),
    *(f"resources_used.{name}" for name in ("cput", "mem", "walltime")),
)
_MOST_COUNT = 2**31


def recognizes(head: str, options: ReadOptions) -> bool:
    return re.search(_RECORD, head, re.MULTILINE) is not None


def read(log: Log, options: ReadOptions) -> Iterator[Batch]:
    for rows, rejected in read_by_blocks(log, partial(_parse, log=log)):
        yield Batch(as_job_table(rows, None), rejected)


def _parse(block: Block, log: Log) -> tuple[pl.DataFrame, pl.DataFrame]:
    checked = record_lines(block, col("text").str.contains(_RECORD), "PBS accounting record", log)
    events = checked.rows.select(
        "line", col("text").str.splitn(";", 4).struct.rename_fields(["at", "kind", "id", "pairs"])
    )
    ends = _attempt_ends(events.unnest("text"))
    pairs = _hide_quoted_spaces(" " + ends["pairs"].fill_null(""))
    checked.rows = ends.drop("pairs").with_columns(_value(pairs, key) for key in _KEYS)
    checked.refuse(~col("id").str.contains(r"^\d"), pl.format("'{}' is not a job id", col("id").str.head(60)))
    # These come after the requests, so a record without either was cut.
    is_cut = col("end").is_null() & col("Exit_status").is_null() & col("lasted").is_null()
    checked.refuse(is_cut, pl.lit(CUT_OFF if block.unterminated else "the record has neither end nor Exit_status"))
    fields = checked.rows.with_columns(
        *checked.numbers("ctime", "etime", "start", "end", "Exit_status"),
        *(checked.parse(f"{part}.walltime", _seconds, "a duration") for part in ("Resource_List", "resources_used")),
        checked.parse("resources_used.cput", _seconds, "a duration"),
        *(
            checked.parse(name, _bytes, "a size")
            for name in ("Resource_List.mem", "Resource_List.pmem", "resources_used.mem")
        ),
        *(
            number(checked.rows[f"Resource_List.{name}"], _MOST_COUNT)
            for name in ("ncpus", "procs", "ngpus", "gpus", "gpu")
        ),
        *_hosts(checked.rows["exec_host"]),
        asked=values.per_distinct(
            checked.rows["Resource_List.nodes"].fill_null(checked.rows["Resource_List.nodect"]), _node_requests
        ),
        is_torque=~pairs.str.contains_any([" Resource_List.select=", " run_count="]),
    )
    checked.refuse_backward(jobs := _job_columns(fields))
    return checked.sound(jobs)


def _attempt_ends(events: pl.DataFrame) -> pl.DataFrame:
    """E ends a job and R an attempt. An empty R takes the facts of the S before it. An array's parent is no job."""
    events = events.filter(~col("id").str.contains("[]", literal=True)).with_columns(col("kind").str.to_uppercase())
    is_bare = (col("kind") == "R") & ~col("pairs").fill_null("").str.contains("start=", literal=True)
    ends = events.filter(col("kind").is_in(["E", "R"]) & ~is_bare).with_columns(lasted=pl.lit(None, pl.Int64))
    if (bare := events.filter(is_bare)).is_empty():
        return ends
    starts = events.filter(col("kind") == "S").select("line", "id", "pairs", began="at")
    bare = bare.drop("pairs").join_asof(starts, on="line", by="id", check_sortedness=False)
    ended, began = (
        col(name).str.head(19).str.to_datetime("%m/%d/%Y %H:%M:%S", strict=False) for name in ("at", "began")
    )
    bare = bare.with_columns(lasted=(ended - began).dt.total_seconds()).filter(col("lasted") >= 0)
    return pl.concat([ends, bare.select(ends.columns)]).sort("line")


def _hide_quoted_spaces(pairs: pl.Series) -> pl.Series:
    """Afterwards every space sets two pairs apart."""
    places = pairs.str.contains(r"""="[^"]* |='""").arg_true()
    hidden = [_QUOTED.sub(lambda found: found[0].replace(" ", _HIDDEN_SPACE), text) for text in pairs.gather(places)]
    return pairs.scatter(places, hidden) if hidden else pairs


def _value(pairs: pl.Series, key: str) -> pl.Series:
    texts = values.word_after(pairs, f" {key}=").alias(key)
    if key in _TEXTS and texts.str.contains_any(['"', "'"]).any():
        texts = texts.str.replace(r"""^"(.*)"$|^'(.*)'$""", "${1}${2}").str.replace_all(_HIDDEN_SPACE, " ")
    return texts.replace("", None)


def _seconds(texts: pl.Series) -> pl.Series:
    """Each duration is seconds or HH:MM:SS, on its own."""
    seconds = values.duration(texts)
    return seconds if seconds.null_count() == texts.null_count() else seconds.fill_null(number(texts))


def _bytes(texts: pl.Series) -> pl.Series:
    """15240kb, 30b or 2gw, in which a word is 8 bytes."""
    amounts = values.size(texts.str.strip_chars_end("bBwW"))
    return amounts * (1 + 7 * texts.str.contains("[wW]$").cast(pl.Float64))


def _hosts(hosts: pl.Series) -> pl.DataFrame:
    """exec_host has three dialects: n1/0+n1/1, n1/0-2,7 and n1/0*16."""
    entries = hosts.to_frame("entry").with_row_index().select("index", col("entry").str.split("+")).explode("entry")
    parts = entries["entry"].str.splitn("/", 2).struct.unnest()
    counted = entries.select("index", host=parts[:, 0], cpus=values.per_distinct(parts[:, 1], _slot_counts))
    return (
        counted.group_by("index", maintain_order=True)
        .agg(host_cpus=col("cpus").sum(), hosts=col("host").drop_nulls().unique(maintain_order=True))
        .select(
            "host_cpus", host_count=col("hosts").list.len(), node_list=col("hosts").list.join(",").replace("", None)
        )
    )


def _slot_counts(slots: pl.Series) -> pl.Series:
    def count(text: str) -> int:
        if times := re.fullmatch(r"\d+\*(\d{1,9})", text):
            return int(times[1])
        return sum(int(last or first) - int(first) + 1 for first, last in re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", text))

    return pl.Series(list(map(count, slots)), dtype=pl.Int64)


def _node_requests(requests: pl.Series) -> pl.Series:
    """Torque's 3:ppn=4:gpus=2+bignode:ppn=8, in which ppn and gpus count for each node."""

    def totals(request: str) -> dict[str, int]:
        sums = {"nodes": 0, "cpus": 0, "gpus": 0}
        for part in request.split("+"):
            nodes = int(first[1]) if (first := re.match(r"(\d{1,6})(?::|$)", part)) else 1
            each = dict(re.findall(r":(ppn|gpu)s?=(\d{1,6})", part))
            sums["nodes"] += nodes
            sums["cpus"] += nodes * int(each.get("ppn", 1))
            sums["gpus"] += nodes * int(each.get("gpu", 0))
        return sums

    return pl.Series(list(map(totals, requests)), dtype=pl.Struct(dict.fromkeys(("nodes", "cpus", "gpus"), pl.Int64)))


def _job_columns(fields: pl.DataFrame) -> pl.DataFrame:
    def request(name: str) -> pl.Expr:
        return col(f"Resource_List.{name}")

    asked, status = col("asked").struct, col("Exit_status")
    started = col("start").fill_null(0) > 0
    end = pl.coalesce("end", col("start") + col("lasted"))
    run = pl.when(started).then(pl.coalesce("resources_used.walltime", (end - col("start")).clip(lower_bound=0)))
    asked_cpus = pl.max_horizontal(request("ncpus"), request("procs"), asked["cpus"])
    cpus = positive("host_cpus", asked_cpus)
    jobs = fields.lazy().select(
        *("line", "queue", "node_list"),
        scheduler=first_case((col("is_torque"), "torque"), otherwise="pbs"),
        job_id=col("id").str.splitn(".", 2).struct[0],
        array_id=col("id").str.extract(r"^(\d+)[\[-]\d"),
        username="user",
        group_name="group",
        account=pl.coalesce("account", col("project").replace("_pbs_project_default", None)),
        name="jobname",
        reservation="resvname",
        # Negative statuses are the server's own, and the two families number them differently. 256 + n is a signal.
        state=first_case(
            (col("kind") == "R", "requeued"),
            (status == 0, "completed"),
            ((status == -29) | ((status != 0) & (run >= positive(request("walltime")))), "timeout"),
            (status.is_in([-26.0, -27.0]) | (col("is_torque") & (status == -10)), "out_of_memory"),
            (status.is_in([256.0 + 9, 256.0 + 15]), "cancelled"),
            (status != 0, "failed"),
            otherwise="unknown",
        ),
        exit_code=status,
        started=started,
        submit_time=epoch_time(col("ctime")),
        eligible_time=epoch_time(col("etime")),
        start_time=epoch_time(col("start")),
        end_time=epoch_time(end),
        run_seconds=run,
        limit_seconds=positive(request("walltime")),
        nodes=positive("host_count", asked["nodes"]),
        cpus=cpus,
        cpus_requested=positive(asked_cpus),
        gpus=pl.coalesce(request("ngpus"), request("gpus"), request("gpu"), asked["gpus"], cpus * 0),
        memory_bytes=positive(request("mem"), request("pmem") * cpus),
        cpu_seconds="resources_used.cput",
        memory_used_bytes=positive("resources_used.mem"),
    )
    return jobs.collect()
