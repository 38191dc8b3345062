"""The text log of Slurm's jobcomp/filetxt plugin: one line of Key=value pairs as each job ends. It has no usage."""

from __future__ import annotations

import re
from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.readers.lines import CUT_OFF, MOST_LINE_BYTES, TOO_LONG, Block, blocks, rejected_rows
from queuewise.readers.reading import Batch, Log, ReadOptions, as_faults
from queuewise.readers.slurm.layout import is_filler
from queuewise.readers.slurm.records import RecordReader

_START = r"JobId=\d+ UserId="
# Nothing is quoted, so the name and the folder reach up to the key that the plugin writes next.
_RECORD = (
    r"(?s)^JobId=(?<jobidraw>\d+) UserId=(?<user>[^ (]*)\(\d+\)(?: GroupId=(?<group>[^(]*)\(\d+\))?"
    r" Name=(?<jobname>.*) JobState=(?<state>\S+) Partition=(?<partition>\S*) TimeLimit=(?<timelimitraw>\S+)"
    r" StartTime=(?<start>\S+) EndTime=(?<end>\S+) NodeList=(?<nodelist>\S*) NodeCnt=(?<nnodes>\d+)"
    r" ProcCnt=(?<ncpus>\d+)(?<rest>.*)$"
)
_KEYS = {
    "reservation": "ReservationName",
    "alloctres": "Tres",
    "account": "Account",
    "qos": "QOS",
    "cluster": "Cluster",
    "submit": "SubmitTime",
    "eligible": "EligibleTime",
    "exitcode": "ExitCode",
}


def recognizes(head: str, options: ReadOptions) -> bool:
    return re.search(f"^{_START}", head, re.MULTILINE) is not None and " JobState=" in head


def read(log: Log, options: ReadOptions) -> Iterator[Batch]:
    records = RecordReader(log, options)
    for block in blocks(log, lambda line: re.match(_START, line) is not None):
        jobs, faults, accepted = records.to_jobs(*_split(block, log))
        yield Batch(jobs, rejected_rows(log.name, block, faults, accepted))


def _split(block: Block, log: Log) -> tuple[pl.DataFrame, pl.DataFrame]:
    text = col("text")
    begins = text.str.starts_with("JobId=")
    # A line goes on with the record above only while that one stands open in its name or its folder.
    closed = text.str.contains(r" ExitCode=\S+ *$") | (text.str.contains(" ProcCnt=") & ~text.str.contains(" Tres="))
    closed &= ~text.str.contains(" WorkDir=") | text.str.contains(" ExitCode=") | pl.lit(b" Tres=" not in block.data)
    entries = (
        block.lines()
        .group_by(record=(begins | closed.shift(fill_value=True)).cum_sum(), maintain_order=True)
        .agg(col("line").first(), text.str.join("\n"), last=col("line").last())
        .with_columns(text.str.extract_groups(_RECORD).alias("fields"))
        .unnest("fields")
    )
    if block.first_line == 1:
        entries = entries.filter(begins.cum_sum() > 0)
    is_cut = col("rest").is_null() | (text.str.contains(" ReservationName=") & ~text.str.contains(r" ExitCode=\d+:\d"))
    at_cut = (col("last") == block.last_line) & pl.lit(block.unterminated)
    cause = (
        pl.when(text.str.len_bytes() > MOST_LINE_BYTES)
        .then(pl.lit(TOO_LONG))
        .when(at_cut & (is_cut | pl.lit(log.cut_short) | ~text.str.contains(r"(?: |ExitCode=\S+)$")))
        .then(pl.lit(CUT_OFF))
        .when(is_cut)
        .then(pl.lit("not a whole record of the completion log"))
    )
    entries = entries.with_columns(cause=cause)
    bad = entries.filter(col("cause").is_not_null())
    bad = bad.filter(pl.Series([not is_filler(line) for line in bad["text"]], dtype=pl.Boolean))
    return _as_sacct_fields(entries.filter(col("cause").is_null())), as_faults(bad, col("cause"))


def _as_sacct_fields(entries: pl.DataFrame) -> pl.DataFrame:
    def value(key: str) -> pl.Expr:
        return col("tail").str.extract(rf" {key}=(\S*)")

    parts = col("rest").str.extract_groups(r"(?s)^(?: WorkDir=(.*?))?( (?:ReservationName|Gres|Tres|Account)=.*)? *$")
    rows = entries.with_columns(workdir=parts.struct[0], tail=parts.struct[1]).with_columns(
        **{field: value(key) for field, key in _KEYS.items()},
        jobid=pl.coalesce(
            value("ArrayJobId") + "_" + value("ArrayTaskId"),
            value("(?:Het|Pack)JobId") + "+" + value("(?:Het|Pack)JobOffset"),
            "jobidraw",
        ),
        # The plugin writes a requeued attempt after Slurm has set the job back to pending.
        state=col("state").replace("PENDING", "REQUEUED"),
    )
    fields = rows.drop("record", "text", "last", "rest", "tail", "cause")
    return fields.with_columns(pl.when(col(pl.String) != "").then(col(pl.String)).name.keep())
