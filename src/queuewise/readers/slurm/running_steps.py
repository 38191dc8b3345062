"""Ask the nodes, with sstat, what the running steps of some jobs have used so far."""

from __future__ import annotations

from collections.abc import Iterable

import polars as pl
from polars import col

from queuewise.jobs.measures import total
from queuewise.readers.parsing import values
from queuewise.readers.slurm.commands import Slurm
from queuewise.readers.slurm.notation import tres

_FIELDS = ("JobID", "NTasks", "MaxRSS", "TRESUsageInTot")


def use_so_far(slurm: Slurm, raw_ids: Iterable[int]) -> pl.DataFrame:
    """Return a row for each job that has running steps. Slurm answers only the job's owner, root and its own user."""
    command = ["sstat", "--allsteps", "--noconvert", "--noheader", "--parsable2", f"--format={','.join(_FIELDS)}"]
    return read_sstat(slurm.answer([*command, f"--jobs={','.join(map(str, raw_ids))}"]))


def read_sstat(text: str) -> pl.DataFrame:
    lines = pl.Series(text.splitlines(), dtype=pl.String)
    cells = lines.str.splitn("|", len(_FIELDS)).struct.rename_fields(_FIELDS).struct.unnest()
    summed = cells["TRESUsageInTot"]
    steps = cells.select(
        raw_id=col("JobID").str.extract(r"^(\d+)").cast(pl.Int64, strict=False),
        by_srun=col("JobID").str.contains(r"\.\d+$"),
        tasks=values.count(cells["NTasks"]),
        cpu=values.duration(tres(summed, "cpu")),
        memory=values.size(tres(summed, "mem")),
        task_peak=values.size(cells["MaxRSS"]),
        gpu_percent=values.size(tres(summed, "gres/gpuutil")),
        is_extern=col("JobID").str.ends_with(".extern"),
    )
    jobs = steps.drop_nulls("raw_id").group_by("raw_id")
    return jobs.agg(
        # A step without a figure would make the job look idle. The extern step often has none, and seldom any work.
        cpu_seconds=pl.when((col("cpu").is_not_null() | col("is_extern")).all()).then(total(col("cpu"))),
        memory_used_bytes=pl.max_horizontal(total(col("memory")), col("task_peak").max()).cast(pl.Int64),
        tasks=col("tasks").max(),
        parallel_steps=col("by_srun").sum().cast(pl.Int64),
        gpu_percent=total(col("gpu_percent")),
    )
