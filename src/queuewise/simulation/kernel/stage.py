"""What a policy is made from, and how one that is written in Python takes part in a replay."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from queuewise.compiling import Integers
from queuewise.simulation.kernel.events import Cluster
from queuewise.simulation.kernel.workload import Workload


@dataclass
class Stage:
    workload: Workload
    cluster: Cluster
    rehearsals: Sequence[Integers] = ()
    """Each job's start under other policies, if all ran for their estimates."""
    failure: BaseException | None = None
    gap: float | None = None
    """For a solver to set: the share by which the best possible utility may lie above its plan's."""

    def callback(self, function: Callable[[], None]) -> Any:
        """A function that compiled code can call."""
        return ctypes.CFUNCTYPE(None)(lambda: self.attempt(function))

    def attempt(self, function: Callable[[], None]) -> None:
        """An exception cannot cross compiled code or a thread, so it stops the replay and is kept."""
        try:
            if not self.cluster.state.stopped:
                function()
        except BaseException as failure:
            self.failure, self.cluster.state.stopped = failure, True
