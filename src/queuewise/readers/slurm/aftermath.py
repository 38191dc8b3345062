"""Ask a live Slurm what the record of a job lacks: its whole status, its files, and what else ended on its nodes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime

import polars as pl
from polars import col

from queuewise.errors import SchedulerError
from queuewise.readers.slurm.commands import Slurm

_STATES = {"COMPLETED": "completed", "FAILED": "failed", "NODE_FAIL": "node_failure"}
_REMEMBERED = {
    "username": r"^ +UserId=([^\s(]+)\(",
    "submitted": r"^ +SubmitTime=([0-9]{1,12}) ",
    "status": r"^ +Requeue=.* ExitCode=([0-9]{1,3}):0$",
    "shown_output": r"^ +StdOut=(.+)$",
    "shown_error": r"^ +StdErr=(.+)$",
}


def remembered_jobs(slurm: Slurm, job_id: str) -> pl.DataFrame:
    """Return a row for the job, or for each of its tasks or parts, that the controller still knows."""
    shown = slurm.answer(["scontrol", *slurm.cluster_option, "show", "job", job_id])
    records = pl.DataFrame({"text": re.split(r"\n\n+(?=JobId=)", shown)})
    text = col("text").str
    ids = text.extract_groups(r"^JobId=\d+ (?:ArrayJobId=(\d+) ArrayTaskId=(\d+)|HetJobId=(\d+) HetJobOffset=(\d+)) ")
    return records.select(
        *(text.extract(f"(?m){pattern}").alias(name) for name, pattern in _REMEMBERED.items()),
        job_id=pl.coalesce(
            ids.struct[0] + "_" + ids.struct[1], ids.struct[2] + "+" + ids.struct[3], text.extract(r"^JobId=(\d+) ")
        ),
    ).with_columns(col("submitted", "status").cast(pl.Int64))


def endings_on(slurm: Slurm, node_lists: Iterable[str], since: datetime, until: datetime) -> pl.DataFrame:
    """Return the jobs of all users that completed, failed or lost a node on these nodes in this time."""
    if slurm.hides_other_users():
        raise SchedulerError("sacct shows you only your own jobs.")
    start, end = (f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%S}" for time in (since, until))
    command = ["sacct", *slurm.cluster_option, "--allusers", "--duplicates", "--allocations", "-n", "-P"]
    selection = [f"--nodelist={','.join(node_lists)}", f"--state={','.join(_STATES)}", f"-S{start}", f"-E{end}"]
    listed = slurm.answer([*command, *selection, "--format=JobID,User,State,NodeList,End"])
    rows = re.findall(rf"^([^|\n]+)\|([^|\n]+)\|({'|'.join(_STATES)})\|([^|\n]+)\|([0-9]{{1,12}})$", listed, re.M)
    names = ("job_id", "username", "state", "node_list", "end_time")
    return pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row").with_columns(
        col("state").replace(_STATES), pl.from_epoch(col("end_time").cast(pl.Int64)).dt.replace_time_zone("UTC")
    )
