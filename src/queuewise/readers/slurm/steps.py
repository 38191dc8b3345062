"""Fold the steps of each job into its usage. Slurm measures steps, not jobs."""

from __future__ import annotations

from functools import partial

import polars as pl
from polars import col

from queuewise.jobs.measures import total
from queuewise.readers import values
from queuewise.readers.slurm import notation

STEP_NUMBERS = ("totalcpu", "usercpu", "systemcpu", "maxrss", "ntasks", "avediskread", "avediskwrite")
STEP_SIZES = ("alloccpus", "ncpus", "nnodes", "allocnodes", "elapsed", "elapsedraw")


def fold_steps(steps: pl.DataFrame) -> pl.DataFrame:
    """One row for each `parent`, from steps whose STEP_NUMBERS and STEP_SIZES are parsed."""

    usage = partial(notation.tres, steps["tresusageintot"])
    tasks = col("ntasks").fill_null(1)
    own_cpu = pl.coalesce("totalcpu", col("usercpu") + col("systemcpu"))
    # Without NTasks, a step that srun started may have had a task on each CPU.
    most_tasks = pl.coalesce("ntasks", pl.when("by_srun").then(pl.coalesce("alloccpus", "ncpus", "job_cpus")), 1)
    tasks_per_node = (most_tasks / pl.coalesce("nnodes", "allocnodes", 1).clip(lower_bound=1)).ceil()
    measured = (
        steps.with_columns(
            sampled_cpu=values.duration(usage("cpu")),
            summed_memory=values.size(usage("mem")),
            gpu_percent=values.size(usage("gres/gpuutil")),
            gpu_memory=values.size(usage("gres/gpumem")),
            read=values.size(usage("fs/disk")),
            written=values.size(notation.tres(steps["tresusageouttot"], "fs/disk")),
        )
        .lazy()
        .with_columns(
            cpu=own_cpu,
            read=pl.coalesce("read", col("avediskread") * tasks),
            written=pl.coalesce("written", col("avediskwrite") * tasks),
            exact_size=col("rss").str.contains("^[0-9]{2,}$"),
        )
        .with_columns(
            # Slurm 25.05.0 to 25.05.6 lost the CPU time of steps, but still sampled it.
            lost_cpu=pl.when((col("sampled_cpu") >= 1) & (col("cpu").fill_null(0) < col("sampled_cpu") / 100)).then(
                col("sampled_cpu") - col("cpu").fill_null(0)
            ),
            memory=pl.coalesce("summed_memory", col("maxrss") * tasks),
            node_memory=pl.min_horizontal("summed_memory", col("maxrss") * tasks_per_node),
            gpu_percent_seconds=pl.when("by_srun").then(col("gpu_percent") * pl.coalesce("elapsedraw", "elapsed")),
        )
    )
    return (
        measured.group_by("parent")
        .agg(
            step_count=pl.len(),
            # As with --noconvert. Otherwise sacct rounds to two decimals of a unit.
            exact_sizes=col("exact_size").any(),
            first_step=col("step_number").min(),
            has_script=~col("by_srun").all(),
            step_cpu=total(col("cpu")),
            step_user_cpu=total(col("usercpu")),
            sampled_cpu=col("sampled_cpu").max(),
            lost_cpu=total(col("lost_cpu")),
            step_memory=col("memory").max(),
            step_node_memory=col("node_memory").max(),
            summed_memory=col("summed_memory").max(),
            step_tasks=pl.coalesce(pl.when("by_srun").then("ntasks").max(), col("ntasks").min()),
            gpu_percent=col("gpu_percent").max(),
            gpu_percent_seconds=col("gpu_percent_seconds").sum(),
            gpu_memory=col("gpu_memory").max(),
            read=total(col("read")),
            written=total(col("written")),
        )
        .collect(engine="in-memory")
    )
