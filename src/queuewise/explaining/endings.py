"""Say why a job ended badly, from its own row of the job table."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.explaining.statuses import Meaning, meaning_of
from queuewise.jobs import units
from queuewise.jobs.schema import OUT_OF_MEMORY_SIGNAL, UID

ENDED_BADLY = (
    pl.when(col("state").is_in(["running", "pending"]) | col("resized"))
    .then(False)
    .when(col("state").is_in(["completed", "unknown"]))
    .then(pl.any_horizontal(col("failed_steps", "step_exit_code", "step_exit_signal", "exit_code", "exit_signal") > 0))
    .otherwise(True)
    .fill_null(False)
)
_LINE_BREAKS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# For these, the reader takes a job for cancelled because of the signal that ended it.
_CANCELLED_BY_SIGNAL = ("pbs", "torque", "gridengine")


class _Ending(NamedTuple):
    """The columns that the words depend on. The tasks of an array have few distinct rows of these."""

    state: str
    scheduler: str | None
    started: bool | None
    exit_code: int | None
    status_is_exact: bool
    exit_signal: int | None
    end_reason: str | None
    hit_cpu_limit: bool | None
    limit_seconds: int | None
    memory_bytes: int | None
    cancelled_by: str | None
    canceller: str | None
    failed_node: str | None
    failed_steps: int | None
    failed_step: str | None
    failed_step_name: str | None
    step_exit_code: int | None
    step_exit_signal: int | None


def causes(jobs: pl.DataFrame) -> pl.Series:
    """Return the lines on each of these jobs, which ENDED_BADLY. The first line is the cause in brief.

    Besides the job table's columns, they need `status_is_exact`.
    """
    only_node = pl.when(col("state") == "node_failure", col("nodes") == 1).then("node_list")
    facts = jobs.with_columns(failed_node=pl.coalesce("failed_node", only_node)).select(_Ending._fields)
    distinct = facts.unique()
    texts = ["\n".join(map(on_one_line, filter(None, _lines(_Ending(*row))))) for row in distinct.iter_rows()]
    worded = distinct.with_columns(cause=pl.Series(texts, dtype=pl.String))
    return facts.join(worded, on=facts.columns, how="left", nulls_equal=True, maintain_order="left")["cause"]


def on_one_line(text: str) -> str:
    """Keep a name that a user chose from adding lines of its own to an explanation."""
    return _LINE_BREAKS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _lines(job: _Ending) -> Iterator[str]:
    if job.state in ("failed", "completed", "unknown"):
        yield from _failure(job)
        return
    yield from _STOPS[job.state](job)
    # Other steps fail because their job is stopped.
    is_news = job.state != "out_of_memory" or job.failed_step not in (None, "batch", "extern")
    if job.step_exit_signal == OUT_OF_MEMORY_SIGNAL and is_news:
        yield _failed_step(job)


def _failure(job: _Ending) -> Iterator[str]:
    own, of_step = meaning_of(job.exit_code, job.exit_signal, job.scheduler, job.status_is_exact), _meaning_of_step(job)
    step = _failed_step(job)
    if job.end_reason == "launch_failure":
        yield "The job could not be launched on its nodes."
        yield "If that happens again, tell the cluster's staff."
    elif job.started is False and job.scheduler == "slurm":
        yield "The job failed before it started."
        yield "Slurm records that when it refuses a request, or cannot give a job what it asked for."
    elif job.state == "completed" and step:
        yield f"The job counts as completed, but {step[0].lower()}{step[1:]}"
        yield "Slurm goes by the script's last command. With set -e, a script stops at the first command that fails."
        yield of_step.advice if of_step else ""
    elif own and of_step and _step_is_cause(job):
        yield from (step, of_step.advice)
        yield f"The job then ended with exit status {job.exit_code}." if job.exit_code else ""
    elif own:
        yield from (f"The job {own.words}.", own.advice, step)
        yield of_step.advice if of_step and of_step.advice != own.advice else ""
    elif step:
        yield from (step, of_step.advice if of_step else "")
    else:
        yield "The job failed, and its record does not tell why."
    if job.cancelled_by:
        yield f"It had been cancelled by {_canceller(job)}."


def _step_is_cause(job: _Ending) -> bool:
    """Tell whether the job's status is the step's. A step's signal also settles what a status such as 11 stands for."""
    of_step = job.step_exit_signal or job.step_exit_code
    return of_step in (job.exit_signal, job.exit_code, (job.exit_code or 0) - 128, OUT_OF_MEMORY_SIGNAL)


def _meaning_of_step(job: _Ending) -> Meaning | None:
    is_exact = job.status_is_exact and job.step_exit_code == job.exit_code
    return meaning_of(job.step_exit_code, job.step_exit_signal, job.scheduler, is_exact)


def _failed_step(job: _Ending) -> str:
    meaning = _meaning_of_step(job)
    if not (meaning or job.failed_steps):
        return ""
    name = f" ({job.failed_step_name})" if job.failed_step_name not in (None, job.failed_step) else ""
    named = {"batch": "The batch script", "extern": "A process of the job", None: "A step"}
    subject = named.get(job.failed_step, f"Step {job.failed_step}")
    others = f" In all, {job.failed_steps:,} steps failed." if (job.failed_steps or 0) > 1 else ""
    return f"{subject}{name} {meaning.words if meaning else 'failed'}.{others}"


def _timeout(job: _Ending) -> Iterator[str]:
    if job.end_reason == "deadline" and job.started is False:
        yield "The job was removed before it started, because it could no longer finish by its deadline."
        yield "Give it a later deadline, or a shorter time limit."
    elif job.end_reason == "deadline":
        yield "The job was stopped at its deadline."
    elif job.started is False:
        yield "The job ran out of time before it started."
    elif job.hit_cpu_limit:
        yield "The job was stopped at its limit on CPU time."
        yield "Ask for more CPU time, or split the work."
    else:
        limit = f" of {units.duration(job.limit_seconds)}" if job.limit_seconds else ""
        yield f"The job was stopped at its time limit{limit}."
        yield "If it was still making progress, ask for more time, or have it save its state and go on in another job."


def _out_of_memory(job: _Ending) -> Iterator[str]:
    yield "The job ran out of memory."
    held = f"It had {units.size(job.memory_bytes)} in all. " if job.memory_bytes else ""
    yield f"{held}Ask for more, or have the program use less. The recorded use can miss the last peak."


def _cancelled(job: _Ending) -> Iterator[str]:
    when = " before it started" if job.started is False else ""
    if job.cancelled_by == "scheduler" and job.scheduler == "slurm":
        yield f"The job was cancelled{when}, probably by Slurm itself, since its record names nobody."
        if when:
            yield "Slurm does that, for example, when a job's dependency can no longer be met."
    elif job.cancelled_by or job.canceller:
        yield f"The job was cancelled by {_canceller(job)}{when}."
        if not job.cancelled_by and (job.canceller or "").startswith(UID):
            yield f"That may be its owner. On the cluster, `id {str(job.canceller).removeprefix(UID)}` tells who it is."
    elif job.scheduler in _CANCELLED_BY_SIGNAL and (meaning := meaning_of(job.exit_code, None, job.scheduler)):
        yield f"The job {meaning.words}."
        if job.scheduler == "gridengine":
            yield "It may have been cancelled with qdel, or killed at a hard limit such as h_vmem or h_rt."
            yield "Grid Engine can leave the same record for both."
        else:
            yield "That usually means that it was cancelled with qdel. Its record does not tell by whom."
    else:
        yield f"The job was cancelled{when}."
        yield "Its record does not tell by whom."


def _canceller(job: _Ending) -> str:
    roles = {"owner": "its owner", "administrator": "an administrator", "other": "another user"}
    if job.cancelled_by == "scheduler":
        return "the scheduler"
    if job.cancelled_by not in roles:
        return f"the user with {job.canceller}" if (job.canceller or "").startswith(UID) else job.canceller or "someone"
    is_named = job.canceller and job.cancelled_by != "owner"
    return roles[job.cancelled_by] + (f" ({job.canceller})" if is_named else "")


def _node_failure(job: _Ending) -> Iterator[str]:
    node = f"its node {job.failed_node}" if job.failed_node else "one of its nodes"
    if job.end_reason == "boot_failure":
        yield f"The job could not start, because {node} failed to boot."
    else:
        yield f"The job ended because {node} failed or stopped answering."
    yield "That is seldom the job's fault. Submit it again, unless the scheduler has already done so."


def _preempted(job: _Ending) -> Iterator[str]:
    yield "The job was preempted: the scheduler took its resources back."
    yield "A job that may be preempted should save its state as it goes."


def _requeued(job: _Ending) -> Iterator[str]:
    yield "This attempt was stopped, and the job was put back in the queue."
    if job.failed_node:
        yield f"Its node {job.failed_node} had failed."
    else:
        yield "That happens on request, after a node's failure, or when a job is preempted."


_STOPS = {
    "timeout": _timeout,
    "out_of_memory": _out_of_memory,
    "cancelled": _cancelled,
    "node_failure": _node_failure,
    "preempted": _preempted,
    "requeued": _requeued,
}
