"""The machine: one pool of CPUs, and the jobs that hold them."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, Variables, compiled_methods, integers, shift, variables
from queuewise.simulation.kernel.heap import NEVER


@compiled_methods
class CpuPool(NamedTuple):
    cpus: Integers
    """What each job needs."""
    start: Integers
    """When each job started; -1 until then."""
    due: Integers
    """When each job that started should end, by its estimate."""
    running: Integers
    """The jobs that hold CPUs, the one that is due soonest last."""
    started: Integers
    """Every job that started, in that order."""
    state: Variables

    def fits(self, job: int) -> bool:
        return bool(self.cpus[job] <= self.state.free)

    def launch(self, job: int, now: int, estimate: int) -> None:
        self.start[job] = now
        self.started[self.state.started] = job
        self.state.started += 1
        self.hold(job, now + estimate)

    def hold(self, job: int, until: int) -> None:
        place = self.place_of(job, until)
        shift(self.running, place, self.state.running, 1)
        self.running[place], self.due[job] = job, until
        self.state.running += 1
        self.state.free -= self.cpus[job]

    def release(self, job: int) -> None:
        shift(self.running, self.place_of(job, self.due[job]) + 1, self.state.running, -1)
        self.state.running -= 1
        self.state.free += self.cpus[job]

    def place_of(self, job: int, until: int) -> int:
        low, high = 0, self.state.running
        while low < high:
            middle = (low + high) // 2
            other = self.running[middle]
            if self.due[other] > until or (self.due[other] == until and other > job):
                low = middle + 1
            else:
                high = middle
        return low

    def next_due(self) -> int:
        return self.due[self.running[self.state.running - 1]] if self.state.running else NEVER

    def shadow(self, job: int, now: int) -> tuple[int, int]:
        """When the job first fits, by the estimates, and the CPUs that are free then beyond its need."""
        time, extra = now, self.state.free - self.cpus[job]
        for place in range(self.state.running - 1, -1, -1):
            other = self.running[place]
            if extra >= 0 and self.due[other] > time:
                break
            time, extra = self.due[other], extra + self.cpus[other]
        return time, extra


def idle_machine(size: int, cpus: Integers) -> CpuPool:
    count = len(cpus)
    state = variables(free=size, running=0, started=0)
    return CpuPool(cpus, integers(count, -1), integers(count), integers(count), integers(count), state)
