"""Limits on how many jobs run at once, and on the CPUs and GPUs that they hold."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

from queuewise.compiling import Flags, Integers, Ragged, compiled_methods, ragged
from queuewise.config.machine import Limit, Machine
from queuewise.simulation.kernel.heap import NEVER

_OWNER = ("username", "account", "queue", "qos")
_NEEDS = {"jobs": pl.col("cpus").clip(1, 1), "cpus": pl.col("cpus"), "gpus": pl.col("gpus").fill_null(0)}


@compiled_methods
class Quotas(NamedTuple):
    owner: Integers
    """Jobs of one owner fall under the same quotas."""
    of_owner: Ragged
    room: Integers
    """How much more each quota allows."""
    resource: Integers
    """Of each quota: what it counts, as a row of `needs`."""
    needs: Integers
    """With a column for each job."""

    def allows(self, job: int) -> bool:
        if len(self.room):
            for quota in self.of_owner.row(self.owner[job]):
                if self.room[quota] < self.needs[self.resource[quota], job]:
                    return False
        return True

    def add_room(self, job: int, sign: int) -> None:
        if len(self.room):
            for quota in self.of_owner.row(self.owner[job]):
                self.room[quota] += sign * self.needs[self.resource[quota], job]


def beyond_caps(machine: Machine, jobs: pl.DataFrame, unit: str) -> dict[str, Flags]:
    """Mark the jobs that alone need more than a limit allows, by the name of what they need."""
    if not any(limit.cpus or limit.gpus for limit in machine.limits.values()):
        return {}
    found = quotas(machine, jobs)
    owners = len(found.of_owner.first) - 1
    most, quota = np.full((len(_NEEDS), owners), NEVER), found.of_owner.items
    owner = np.arange(owners).repeat(np.diff(found.of_owner.first))
    np.minimum.at(most, (found.resource[quota], owner), found.room[quota])
    _, cpus, gpus = found.needs > most[:, found.owner]
    return {"GPUs": cpus | gpus} if unit == "GPU" else {f"{unit}s": cpus, "GPUs": gpus & ~cpus}


def quotas(machine: Machine, jobs: pl.DataFrame) -> Quotas:
    # An import has a limit for each of thousands of associations, so they are looked up and not tried in turn.
    limits: defaultdict[tuple[str | None, str | None], list[tuple[str, Limit]]] = defaultdict(list)
    for name, limit in machine.limits.items():
        limits[limit.user, limit.account].append((name, limit))
    keys = jobs.select(_OWNER) if limits else jobs.select(_OWNER).clear()
    owners = keys.unique(maintain_order=True)
    numbers: dict[tuple[str, str, str], int] = {}
    rows: list[list[int]] = []
    for user, account, queue, qos in owners.iter_rows():
        rows.append([])
        for key in itertools.product({user, None}, [*(machine.lineage(account) if account else ()), None]):
            for name, limit in limits.get(key, ()):
                whose = {"user": user, "account": account, "all": "all"}[limit.per]
                if whose is not None and limit.queue in (None, queue) and limit.qos in (None, qos):
                    rows[-1] += (numbers.setdefault((name, kind, whose), len(numbers)) for kind in limit.amounts)
    owner = keys.join(owners.with_row_index("owner"), on=_OWNER, nulls_equal=True, maintain_order="left")["owner"]
    room = np.array([machine.limits[name].amounts[kind] for name, kind, _ in numbers], np.int64)
    resource = np.array([list(_NEEDS).index(kind) for _, kind, _ in numbers], np.int64)
    needs = np.array(jobs.head(keys.height).select(**_NEEDS).cast(pl.Int64).to_numpy().T, np.int64, order="C")
    return Quotas(owner.cast(pl.Int64).to_numpy(writable=True), ragged(rows), room, resource, needs)
