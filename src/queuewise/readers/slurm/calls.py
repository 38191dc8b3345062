"""Run one of Slurm's commands. Nothing here imports Polars, so a command can be at work while that loads."""

from __future__ import annotations

import os
import re
import secrets
import subprocess
import tempfile
import time
from contextlib import ExitStack
from typing import IO, Self

from queuewise.errors import SchedulerError, SlowSchedulerError

# A user's own defaults, such as SQUEUE_USERS, would filter the answer.
# SLURM_CLUSTERS sends scontrol and squeue to another cluster, while sacct stays with this one.
_DEFAULTS = ("SACCT_", "SQUEUE_", "SINFO_", "SCONTROL_", "SPRIO_", "SCANCEL_", "SLURM_CLUSTERS")
_EPOCH_TIMES = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC"}

QUEUE_FIELDS = {
    "job_id": "JobArrayID",
    "raw_id": "JobID",
    "uid": "UserID",
    "username": "UserName",
    "account": "Account",
    "queue": "Partition",
    "qos": "QOS",
    "name": "Name",
    "slurm_state": "State",
    "reason": "Reason",
    "dependency": "Dependency",
    "submit": "SubmitTime",
    "eligible": "EligibleTime",
    "start": "StartTime",
    "end": "EndTime",
    "used": "TimeUsed",
    "limit": "TimeLimit",
    # For a pending job this is the request.
    "resources": "tres-alloc",
    "priority": "PriorityLong",
    "node_list": "NodeList",
    "reservation": "Reservation",
    "constraints": "Feature",
    "licenses": "Licenses",
    "sharing": "OverSubscribe",
    "required_nodes": "ReqNodes",
    "exit": "exit_code",
}


class Call:
    """The command starts at once, and is ended when the `with` block is left."""

    def __init__(self, command: list[str], header: str = "", **variables: str) -> None:
        self._name, self._began, self._cleanup = command[0], time.monotonic(), ExitStack()
        self._output, self._complaints = (self._cleanup.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        self._output.write(header.encode())
        self._output.flush()
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_DEFAULTS)}
        self._process: subprocess.Popen[bytes] | OSError
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._complaints,
                env=environment | _EPOCH_TIMES | variables,
            )
        except OSError as error:
            self._process = error
        else:
            self._cleanup.callback(self._process.wait)
            self._cleanup.callback(self._process.kill)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def output(self, timeout_seconds: float) -> IO[bytes]:
        """Wait until so long after the command's start, and return a file of what it has printed."""
        name, process = self._name, self._process
        if isinstance(process, OSError):
            raise SchedulerError(
                f"Cannot run {name}: {process.strerror}. Run this on the cluster, with Slurm's commands on the PATH."
            ) from process
        try:
            status = process.wait(self._began + timeout_seconds - time.monotonic())
        except subprocess.TimeoutExpired as error:
            raise SlowSchedulerError(f"{name} did not answer in {timeout_seconds:g} s.") from error
        self._complaints.seek(0)
        complaint = self._complaints.read().decode(errors="replace").strip()
        # When slurmdbd refuses a query, sacct may print an error and a header, and still exit with 0.
        if status or (name == "sacct" and re.search("error:.*(slurmdbd|query|database)", complaint, re.I)):
            raise SchedulerError(f"{name} failed: {' '.join(complaint.splitlines()[-2:]) or f'exit status {status}'}")
        self._output.seek(0)
        return self._output


class QueueCall(Call):
    """squeue, for the jobs that wait or run and those that ended within MinJobAge."""

    def __init__(self, cluster: str | None, *selection: str) -> None:
        # A name may hold anything. It cannot pose as another job if its user cannot know the delimiter.
        self.delimiter = f"|{secrets.token_hex(4)}"
        layout = f":{self.delimiter},".join(QUEUE_FIELDS.values()) + f":{self.delimiter}."
        # Sorting by the default keys would add a quarter to squeue's time.
        command = ["squeue", "--all", "--noheader", "--states=all", "--sort=i", cluster_option(cluster), *selection]
        super().__init__(command, SQUEUE_FORMAT2=layout, SQUEUE_ARRAY_UNIQUE="1")


def cluster_option(cluster: str | None) -> str:
    """Without --local, a member of a federation may answer for all the members."""
    return f"--clusters={cluster}" if cluster else "--local"
