"""Bring a prediction state up to date with the queue of this machine's Slurm."""

from __future__ import annotations

import time

from queuewise.errors import SchedulerError
from queuewise.prediction.history import COLUMNS, as_history
from queuewise.readers.slurm.commands import CONTROLLER_TIMEOUT_SECONDS, Slurm, local_slurm
from queuewise.readers.slurm.hardware import hardware_of
from queuewise.store import Store
from queuewise.store.lowered import as_entries, with_asked_limits
from queuewise.workflows.prediction.state import PredictionState


def slurm_of(cluster: str | None, timeout_seconds: float = CONTROLLER_TIMEOUT_SECONDS) -> Slurm:
    slurm, local = local_slurm(timeout_seconds)
    if cluster not in (None, local):
        raise SchedulerError(f"The store's jobs are of {cluster}, and this machine's Slurm is {local}.")
    if slurm.hides_other_users():
        raise SchedulerError("Slurm hides others' jobs from this user (PrivateData=jobs). Make it an Operator.")
    return slurm


def polled(state: PredictionState, slurm: Slurm, store: Store) -> PredictionState:
    seen_at = int(time.time())
    jobs = with_asked_limits(slurm.queue().jobs, as_entries(store.lowered.open_records()[0]))
    history = as_history(jobs.select(*COLUMNS, "node_list", "qos"), is_live=True)
    return state.with_queue(history, hardware_of(slurm), seen_at)
