"""The job table's columns. One row is one attempt of a job or array task; unknown is null; times are UTC."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl

TEXT = pl.String()
INTEGER = pl.Int64()
NUMBER = pl.Float64()
FLAG = pl.Boolean()
TIME = pl.Datetime("us", "UTC")

STATES = (
    "completed",
    "failed",
    "timeout",
    "out_of_memory",
    "cancelled",
    "node_failure",
    "preempted",
    "requeued",
    "running",
    "pending",
    "unknown",
)
# After these the scheduler may run the job again under the same id.
RETRIED_STATES = ("requeued", "preempted", "node_failure")

# Slurm records a kill for lack of memory as if by a signal of this number.
OUT_OF_MEMORY_SIGNAL = 125
# A `canceller` whose login is unknown is this and a number. No login has a space.
UID = "uid "
# The value of `cancelled_by` that follows from a `canceller` who is known by login.
CANCELLED_BY_LOGIN = (
    pl.when(pl.col("canceller") == pl.col("username"))
    .then(pl.lit("owner"))
    .when(pl.col("canceller") == "root")
    .then(pl.lit("administrator"))
    .when(pl.col("canceller") != pl.col("username"))
    .then(pl.lit("other"))
)

UNRATED, EFFICIENT, INEFFICIENT = -1, 1, 2


class Column(NamedTuple):
    dtype: pl.DataType
    description: str


COLUMNS = {
    "cluster": Column(TEXT, "The cluster that the job was submitted to"),
    "scheduler": Column(TEXT, "slurm, pbs, torque, lsf, gridengine, htcondor or swf; null if the log does not tell"),
    "scheduler_version": Column(TEXT, "The scheduler's release when the job ran, such as 23.11.4, where that is known"),
    "cluster_cpus": Column(INTEGER, "The CPUs of the whole machine, where the log states them (MaxProcs in SWF)"),
    "cluster_nodes": Column(INTEGER, "The nodes of the whole machine, where the log states them (MaxNodes in SWF)"),
    "cluster_timezone": Column(TEXT, "The cluster's zone, where the log states it (TimeZoneString in SWF)"),
    "job_id": Column(
        TEXT, "The id as the scheduler shows it: 114, or for a task or part 115_4, 115[4], 115.4 or 117+1"
    ),
    "attempt": Column(INTEGER, "1, and one more after each requeue"),
    "array_id": Column(TEXT, "The id of the array that the task belongs to"),
    "job_number": Column(INTEGER, "The number that job_id begins with"),
    "raw_id": Column(INTEGER, "The task's or part's own number (Slurm's JobIDRaw), as in slurm-123.out"),
    "sluid": Column(TEXT, "Slurm's unique id of the attempt, by which monitoring knows a job from Slurm 26.05"),
    "username": Column(TEXT, "The owner's login"),
    "group_name": Column(TEXT, "The owner's Unix group"),
    "account": Column(TEXT, "The account or project that is charged"),
    "science_field": Column(TEXT, "The field of science, where a table gives it"),
    "queue": Column(TEXT, "The queue; in Slurm, the partition"),
    "qos": Column(TEXT, "The quality of service"),
    "name": Column(TEXT, "The job's name"),
    "state": Column(TEXT, ", ".join(STATES)),
    "exit_code": Column(INTEGER, "The job script's exit status"),
    "exit_signal": Column(INTEGER, "The signal that ended the job script; 0 for none"),
    "hit_cpu_limit": Column(FLAG, "True for a timeout at a limit on CPU time, and not on run time"),
    "end_reason": Column(TEXT, "deadline, boot_failure or launch_failure, where the log is more exact than the state"),
    "cancelled_by": Column(TEXT, "owner, administrator, other (another user) or scheduler, where the log tells"),
    "canceller": Column(TEXT, "The login of who cancelled the job, or such as uid 1234 if the log has only that"),
    "failed_node": Column(TEXT, "The node whose failure ended the job, where the log names it"),
    "failed_steps": Column(INTEGER, "How many of the job's steps failed; null if the log shows none"),
    "failed_step": Column(TEXT, "The first step that ran out of memory, or else the first that failed: 0, 1 or batch"),
    "failed_step_name": Column(TEXT, "That step's name"),
    "step_exit_code": Column(INTEGER, "That step's exit status; in a log without steps, the highest of any step"),
    "step_exit_signal": Column(INTEGER, "The signal that ended that step; 0 for none, and 125 for lack of memory"),
    "started": Column(FLAG, "False for a job that is known never to have run"),
    "resized": Column(FLAG, "True for the part of a job before its size changed; the rest is another row"),
    "submit_time": Column(TIME, "When the job was submitted or requeued"),
    "eligible_time": Column(TIME, "When holds, dependencies and the begin time let it be scheduled"),
    "start_time": Column(TIME, "When it started; null if it never ran, or the log has no waits"),
    "end_time": Column(TIME, "When it ended or was cancelled"),
    "wait_seconds": Column(INTEGER, "Start minus submit"),
    "queued_seconds": Column(
        INTEGER,
        "Start minus eligible (or submit): the scheduler's share of the wait, and the wait of usage and predict",
    ),
    "run_seconds": Column(INTEGER, "Time spent running, without suspension; null if it never ran"),
    "limit_seconds": Column(INTEGER, "The time limit; null for none"),
    "lowered_limit_seconds": Column(INTEGER, "The limit that sbatch --predict-time=apply had the scheduler plan with"),
    "limit_restored": Column(FLAG, "Whether a lowered job got its own limit back; null if it got another"),
    "nodes": Column(INTEGER, "Nodes allocated (requested, if it never ran)"),
    "cpus": Column(INTEGER, "CPUs allocated to the whole job (requested, if it never ran)"),
    "gpus": Column(INTEGER, "GPUs allocated to the whole job (requested, if it never ran)"),
    "gpu_model": Column(TEXT, "The GPUs' type; several are joined by commas"),
    "gpu_shared": Column(FLAG, "True if the job held part of a GPU as shards or by MPS; gpus is then null"),
    "memory_bytes": Column(INTEGER, "Memory allocated to the whole job (requested, if it never ran)"),
    "memory_resource": Column(TEXT, "The name that memory was asked for by, outside Slurm: mem, vmem, h_vmem or such"),
    "billing": Column(NUMBER, "The scheduler's billing weight for the allocation"),
    "cpus_requested": Column(INTEGER, "CPUs asked for; whole cores or nodes can make the allocation larger"),
    "tasks": Column(INTEGER, "The most tasks in any one step"),
    "parallel_steps": Column(INTEGER, "The most steps from srun that ran at one time; null without step times"),
    "interactive": Column(FLAG, "True if the scheduler marks the job as an interactive session"),
    "node_list": Column(TEXT, "The nodes, in the scheduler's short form"),
    "notify": Column(FLAG, "The user asked for mail at the end; null unless the submit line tells"),
    "priority": Column(INTEGER, "The scheduler's priority"),
    "reservation": Column(TEXT, "The reservation that the job ran in"),
    "constraints": Column(TEXT, "The node features asked for"),
    "work_dir": Column(TEXT, "The working directory"),
    "submit_line": Column(TEXT, "The command that submitted the job"),
    "stdout_path": Column(TEXT, "The file for standard output, with patterns such as %j, where the log has it"),
    "stderr_path": Column(TEXT, "The same for standard error"),
    "steps_missing": Column(FLAG, "True if the log visibly lacks some of its steps, so that its usage is too low"),
    "memory_estimated": Column(FLAG, "True if memory_used_bytes is the largest task times the tasks"),
    "memory_is_lower_bound": Column(FLAG, "True if the job may have used more memory, as when steps have no times"),
    "cpu_seconds": Column(NUMBER, "CPU time used by the whole job, user and system"),
    "user_cpu_seconds": Column(NUMBER, "The part of cpu_seconds spent in user mode"),
    "memory_used_bytes": Column(INTEGER, "Peak memory used by the whole job"),
    "node_memory_used_bytes": Column(INTEGER, "An upper bound on the peak memory used on any one node"),
    "step_memory_per_cpu_bytes": Column(INTEGER, "The most memory that a step from srun used for each of its CPUs"),
    "gpu_utilization": Column(NUMBER, "Utilization of the job's GPUs, from 0 to 1: the mean, unless it is the peak"),
    "gpu_utilization_is_peak": Column(FLAG, "True for Slurm's gres/gpuutil, where the mean is at most that figure"),
    "gpu_memory_used_bytes": Column(INTEGER, "Peak GPU memory used, summed over the GPUs"),
    "gpus_in_use": Column(INTEGER, "The GPUs that did work or held memory, where the log tells them apart"),
    "gpus_never_busy": Column(INTEGER, "The GPUs whose series, without a gap, show no work at all"),
    "partly_seen_gpus": Column(INTEGER, "The GPUs that did work or held memory, in series that miss a part of the run"),
    "partly_seen_gpu_utilization": Column(NUMBER, "The mean utilization of the busiest GPU in those series"),
    "busiest_gpu_utilization": Column(NUMBER, "The mean utilization of the job's busiest GPU, from 0 to 1"),
    "one_gpu_memory_used_bytes": Column(INTEGER, "The most memory that was used on any one GPU or slice"),
    "one_gpu_memory_bytes": Column(INTEGER, "The memory of one of the job's GPUs or slices: the smallest"),
    "gpu_series_shared": Column(
        FLAG, "True if series show another job on one of its GPUs, whose figures are then of both"
    ),
    "gpu_starved_seconds": Column(INTEGER, "How long its GPUs were mostly idle while the cores beside them were full"),
    "measured_nodes": Column(INTEGER, "The nodes whose CPU use monitoring saw for nearly the whole run"),
    "idle_nodes": Column(INTEGER, "The nodes whose series, without a gap, show next to no work on CPUs or GPUs"),
    "idle_end_seconds": Column(INTEGER, "The idle time at its end; only the GPUs are known if idle_nodes is null"),
    "series_source": Column(TEXT, "Where `measure` found its series: jobstats, dcgm, ceems, file or a site's own name"),
    "read_bytes": Column(INTEGER, "Bytes read from file systems"),
    "write_bytes": Column(INTEGER, "Bytes written to file systems"),
    "energy_joules": Column(NUMBER, "Energy used"),
    "implausible": Column(TEXT, "Which of the logged figures were impossible, and are corrected or null"),
    "category": Column(INTEGER, "The site rule's rating: 1 efficient, 2 inefficient, -1 cannot tell"),
    "rule_id": Column(TEXT, "A fingerprint of the rule that gave the category"),
    "cluster_assumed": Column(FLAG, "True if the log named no cluster and the store's only one was taken"),
    "detail": Column(INTEGER, "How much the richest log said about the job; a poorer log never overwrites it"),
    "last_seen": Column(TIME, "For a pending or running job, the day of the newest event in the last log that had it"),
    "measured_at": Column(TIME, "When Prometheus was last asked for the job's series"),
    "overwritten": Column(TEXT, "The log's own figures, in JSON, where those of the job's series have replaced them"),
    "row_key": Column(TEXT, "Stands in for job_id in a plain table or a log without ids, so that it loads once"),
}
SCHEMA = pl.Schema({name: column.dtype for name, column in COLUMNS.items()})
BOOKKEEPING = ("rule_id", "cluster_assumed", "detail", "last_seen", "measured_at", "overwritten", "row_key")
"""The store's own columns, on which programs may not rely."""
AMOUNTS = frozenset(
    name
    for name, dtype in SCHEMA.items()
    if dtype.is_numeric()
    and name not in ("exit_code", "priority", "category", "wait_seconds", "queued_seconds", "detail")
)
"""The columns that are never below 0."""
# The rows of logs that could not be read.
REJECTED = pl.Schema({"file": TEXT, "line": INTEGER, "cause": TEXT, "text": TEXT})


def as_time(epoch_seconds: str) -> pl.Expr:
    return (pl.col(epoch_seconds) * 1_000_000).cast(TIME)


def conform(rows: pl.DataFrame) -> pl.DataFrame:
    """Give a frame exactly the job table's columns and types; those that it lacks are null."""
    present = set(rows.columns)
    missing = [pl.lit(None, dtype).alias(name) for name, dtype in SCHEMA.items() if name not in present]
    return rows.with_columns(missing).select(pl.col(name).cast(dtype) for name, dtype in SCHEMA.items())


def describe_columns() -> pl.DataFrame:
    """Each column of the job table, with its SQL type and its meaning."""
    types = {TEXT: "text", INTEGER: "integer", NUMBER: "number", FLAG: "boolean", TIME: "timestamp"}
    rows = [(name, types[column.dtype], column.description) for name, column in COLUMNS.items()]
    return pl.DataFrame(rows, schema=["column", "type", "description"], orient="row")
