"""EASY backfilling over a queue order that is written in Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from queuewise.compiling import Integers, Numbers, compiled_methods
from queuewise.errors import SimulationError
from queuewise.simulation.kernel.events import Cluster
from queuewise.simulation.kernel.orders import movable
from queuewise.simulation.kernel.stage import Stage
from queuewise.simulation.policies.easy import Easy
from queuewise.simulation.utility import values


class WaitingJobs:
    """What a queue order is given. Each attribute but the last two is a NumPy array with an entry for each job."""

    def __init__(self, stage: Stage, jobs: Integers, columns: dict[str, NDArray[Any]]) -> None:
        self._stage, self._cluster, self._jobs, self._columns = stage, stage.cluster, jobs, columns

    def __len__(self) -> int:
        return len(self._jobs)

    def _column(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            self._columns[name] = self._stage.workload.jobs[name].to_numpy()
        return self._columns[name][self._jobs]

    job_id = property(lambda self: self._column("job_id"))
    username = property(lambda self: self._column("username"))
    account = property(lambda self: self._column("account"))
    queue = property(lambda self: self._column("queue"))
    cpus = property(lambda self: self._column("cpus"))
    limit_seconds = property(lambda self: self._column("limit_seconds"))

    @property
    def estimate_seconds(self) -> Integers:
        return self._cluster.estimate[self._jobs]

    @property
    def wait_seconds(self) -> Integers:
        return np.int64(self.now) - self._cluster.arrival[self._jobs]

    @property
    def value(self) -> Numbers:
        """What each is worth if it starts now, and runs for its estimate."""
        return values(self._stage.workload.utility, self._jobs, self.wait_seconds + self.estimate_seconds)

    @property
    def now(self) -> int:
        """In epoch seconds."""
        return int(self._cluster.state.now)

    @property
    def free_cpus(self) -> int:
        return int(self._cluster.machine.state.free)


QueueOrder = Callable[[WaitingJobs], ArrayLike]


@compiled_methods
class InPython(NamedTuple):
    sort: Any

    def arrange(self, cluster: Cluster) -> None:
        if len(movable(cluster)) > 1:
            self.sort()


def name_of(order: QueueOrder) -> str:
    return getattr(order, "__name__", type(order).__name__).strip("<>")


def easy_with(order: QueueOrder, stage: Stage) -> Easy:
    columns: dict[str, NDArray[Any]] = {}

    def sort() -> None:
        queue = movable(stage.cluster)
        jobs = np.sort(queue)
        keys = np.asarray(order(WaitingJobs(stage, jobs, columns)))
        if keys.shape != jobs.shape or keys.dtype.kind not in "biuf" or np.isnan(keys).any():
            raise SimulationError(
                f"The queue order {name_of(order)} must return a number for each of the {len(jobs)} waiting jobs, "
                f"and returned {keys!r:.200}."
            )
        queue[:] = jobs[np.argsort(keys, kind="stable")]

    return Easy(InPython(stage.callback(sort)))
