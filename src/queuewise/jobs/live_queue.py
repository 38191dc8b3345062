"""One cluster's queue at one moment, with the facts that decide when its jobs start."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from queuewise.jobs.schema import FLAG, INTEGER, SCHEMA, TEXT, TIME

if TYPE_CHECKING:
    # It imports NumPy, which `job` does without for a job that has ended.
    from queuewise.jobs.hardware import Hardware

JOB_COLUMNS = (
    *("cluster", "scheduler", "job_id", "array_id", "job_number", "raw_id", "username", "account", "queue", "qos"),
    *("name", "state", "started", "submit_time", "eligible_time", "start_time", "end_time", "wait_seconds"),
    *("queued_seconds", "run_seconds", "limit_seconds", "lowered_limit_seconds", "limit_restored", "nodes", "cpus"),
    *("cpus_requested", "gpus", "gpu_model", "memory_bytes", "node_list", "priority", "reservation", "constraints"),
    *("exit_code", "exit_signal"),
)
"""Those of the job table that Slurm's controller knows."""
PRIORITY_PARTS = ("age", "fair_share", "size", "partition", "qos", "association", "resources", "site", "nice")
QUEUE = pl.Schema(
    {name: SCHEMA[name] for name in JOB_COLUMNS}
    | dict.fromkeys(("slurm_state", "reason", "dependency", "licenses", "resources", "required_nodes"), TEXT)
    | {"uid": INTEGER, "waiting_tasks": INTEGER, "is_exclusive": FLAG, "start_time_slurm": TIME}
    | {f"priority_{part}": INTEGER for part in PRIORITY_PARTS}
)
"""The tasks of an array that wait as one are one row, such as 14_[3-20%2]. `resources` is like cpu=4,mem=8G."""
TOLD = pl.Schema(
    {"reason": TEXT, "explanation": TEXT, "place": INTEGER}
    | dict.fromkeys(("start_time_predicted", "start_time_upper", "start_time_slurm", "end_time_predicted"), TIME)
    | {"prediction_basis": TEXT, "queue_source": TEXT, "queue_age_seconds": INTEGER}
)
"""What is said of a job that waits or runs."""


def amounts_held(resources: str) -> dict[str, float]:
    """Read a list such as cpu=4,mem=8G in the units of Slurm's limits."""
    found = re.findall(r"([\w/:@.-]+)=([\d.]+)([MGTP]?)", resources)
    return {name: float(number) * 1024 ** "MGTP".index(unit or "M") for name, number, unit in found}


class Limit(NamedTuple):
    """One limit that is set. Slurm counts memory in MiB, and time in minutes."""

    resource: str
    """Such as cpu or gres/gpu. It is empty for a limit on jobs or on time."""
    value: int
    used: float | None
    """None for a limit on each single job."""


Limits = Mapping[str, list[Limit]]
"""By the controller's name for them, such as GrpTRES or MaxJobsPU."""


class Association(NamedTuple):
    limits: Limits
    parent: str | None
    """The account above, if this is an account's own association."""
    fair_share: float
    share: float
    """Of the level or the machine, depending on the site's algorithm. `usage` is of the same."""
    usage: float


class Qos(NamedTuple):
    limits: Limits
    of_users: Mapping[int, Limits]
    of_accounts: Mapping[str, Limits]


@dataclass(frozen=True)
class Accounting:
    associations: Mapping[tuple[str, str, str], Association] = field(default_factory=dict)
    """By account, user and partition. The last two may be empty."""
    qos: Mapping[str, Qos] = field(default_factory=dict)

    def own(self, account: str | None, username: str, partition: str) -> Association | None:
        found = (self.associations.get((account or "", username, name)) for name in (partition, ""))
        return next(filter(None, found), None)

    def accounts_from(self, account: str | None) -> Iterator[tuple[str, Association]]:
        """Give this account and those above it."""
        seen = set()
        while account and account not in seen and (found := self.associations.get((account, "", ""))):
            yield account, found
            seen.add(account)
            account = found.parent


@dataclass(frozen=True)
class LiveQueue:
    cluster: str | None
    seen_at: int
    jobs: pl.DataFrame
    """In the columns of QUEUE. Those that have ended in the last minutes are there too."""
    is_whole: bool = True
    """False if Slurm has hidden other users' jobs."""
    hardware: Hardware | None = None
    accounting: Accounting = field(default_factory=Accounting)
    settings: Mapping[str, str] = field(default_factory=dict)
    """The controller's, with their names in lower case."""
    partitions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Likewise for each partition."""
