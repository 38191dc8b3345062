"""Bring an outlook up to date with the queue of this machine's Slurm."""

from __future__ import annotations

import shutil
import time

from queuewise.errors import SchedulerError
from queuewise.prediction.history import COLUMNS, as_history
from queuewise.readers.slurm.commands import Slurm
from queuewise.readers.slurm.hardware import hardware_of
from queuewise.workflows.prediction.outlook import Outlook


def slurm_of(cluster: str | None, timeout_seconds: float) -> Slurm:
    if not shutil.which("squeue"):
        raise SchedulerError("Slurm's squeue is not on the PATH.")
    slurm = Slurm(timeout_seconds=timeout_seconds)
    if (local := slurm.cluster_name()) is None:
        raise SchedulerError("Slurm's controller does not answer.")
    if cluster not in (None, local):
        raise SchedulerError(f"The store's jobs are of {cluster}, and this machine's Slurm is {local}.")
    if slurm.hides_other_users():
        raise SchedulerError("Slurm hides others' jobs from this user (PrivateData=jobs). Make it an Operator.")
    return slurm


def polled(outlook: Outlook, slurm: Slurm) -> Outlook:
    seen_at = int(time.time())
    jobs = slurm.queue().jobs.select(*COLUMNS, "node_list")
    return outlook.with_queue(as_history(jobs, is_live=True), hardware_of(slurm), seen_at)
