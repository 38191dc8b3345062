"""Bring a prediction state up to date with the queue of this machine's Slurm."""

from __future__ import annotations

from queuewise.errors import SchedulerError
from queuewise.prediction.history import COLUMNS, as_history
from queuewise.readers.slurm.commands import CONTROLLER_TIMEOUT_SECONDS, Slurm, local_slurm
from queuewise.readers.slurm.queue import as_job_table
from queuewise.readers.slurm.survey import Survey, as_live_queue
from queuewise.workflows.prediction.state import PredictionState


def slurm_of(cluster: str | None, timeout_seconds: float = CONTROLLER_TIMEOUT_SECONDS) -> Slurm:
    slurm, local = local_slurm(timeout_seconds)
    if cluster not in (None, local):
        raise SchedulerError(f"The store's jobs are of {cluster}, and this machine's Slurm is {local}.")
    if slurm.hides_other_users():
        raise SchedulerError("Slurm hides others' jobs from this user (PrivateData=jobs). Make it an Operator.")
    return slurm


def polled(state: PredictionState, seen: Survey) -> PredictionState:
    hardware = as_live_queue(seen).hardware
    assert hardware
    history = as_history(as_job_table(seen.jobs).select(*COLUMNS, "node_list", "qos"), is_live=True)
    return state.with_queue(history, hardware, seen.seen_at)
