"""How many CPUs are unreserved at each time to come."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, Variables, compiled_methods, integers, shift, variables
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.kernel.machine import CpuPool


@compiled_methods
class Profile(NamedTuple):
    """`free[step]` CPUs are unreserved from `times[step]` on. It begins now, and times[state.steps] is NEVER."""

    times: Integers
    free: Integers
    state: Variables

    def reset(self, machine: CpuPool, now: int, enough: int) -> None:
        """Reserve only what runs. Steps beyond `enough` CPUs make no difference to a plan, and are left out."""
        step = 0
        self.times[0], self.free[0] = now, machine.state.free
        for place in range(machine.state.running - 1, -1, -1):
            job = machine.running[place]
            if self.free[step] >= enough:
                break
            if machine.due[job] > self.times[step]:
                step += 1
                self.times[step], self.free[step] = machine.due[job], self.free[step - 1]
            self.free[step] += machine.cpus[job]
        self.state.steps = step + 1
        self.times[step + 1] = NEVER

    def copy_from(self, other: Profile) -> None:
        self.state.steps = other.state.steps
        for step in range(other.state.steps + 1):
            self.times[step], self.free[step] = other.times[step], other.free[step]

    def advance(self, now: int) -> None:
        past = self.step_at(now)
        if past:
            self.move_steps(past, -past)
        self.times[0] = now

    def earliest(self, cpus: int, seconds: int, latest: int) -> int:
        """The first start at which these CPUs are free for so long, or up to `latest`. At worst, `latest` itself."""
        return self.earliest_from(0, cpus, seconds, latest)

    def earliest_from(self, step: int, cpus: int, seconds: int, latest: int) -> int:
        """The same, where it is known that they do not fit wholly before this step."""
        while step and self.free[step] >= cpus and self.free[step - 1] >= cpus:
            step -= 1
        start: int = self.times[step]
        while start < latest:
            following = self.times[step + 1]
            if self.free[step] < cpus:
                start = following
            elif following >= start + seconds or following >= latest:
                return start
            step += 1
        return latest

    def fits_now(self, cpus: int, seconds: int) -> bool:
        step = 0
        while self.free[step] >= cpus:
            step += 1
            if self.times[step] >= self.times[0] + seconds:
                return True
        return False

    def reserve(self, cpus: int, seconds: int) -> int:
        """Take the earliest slot, and say when it begins."""
        start = self.earliest(cpus, seconds, NEVER)
        self.change(start, start + seconds, -cpus)
        return start

    def change(self, start: int, end: int, cpus: int) -> None:
        if start < end:
            first = last = self.split(self.step_at(start), start)
            while self.times[last + 1] < end:
                self.free[last] += cpus
                last += 1
            self.split(last + (self.times[last + 1] == end), end)
            self.free[last] += cpus
            self.fuse(last + 1)
            self.fuse(first)

    def step_at(self, time: int) -> int:
        low, high = 0, self.state.steps
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.times[middle] <= time else (low, middle)
        return low

    def split(self, step: int, time: int) -> int:
        """The step that begins at this time, which lies in the given step."""
        if self.times[step] == time:
            return step
        self.move_steps(step, 1)
        self.times[step + 1] = time
        return step + 1

    def fuse(self, step: int) -> None:
        if step and self.free[step] == self.free[step - 1]:
            self.move_steps(step + 1, -1)

    def move_steps(self, first: int, by: int) -> None:
        shift(self.times, first, self.state.steps + 1, by)
        shift(self.free, first, self.state.steps + 1, by)
        self.state.steps += by


def empty_profile(jobs: int, cpus: int) -> Profile:
    """With room for so many jobs' starts and ends."""
    profile = Profile(integers(2 * jobs + 8), integers(2 * jobs + 8), variables(steps=1))
    profile.times[1], profile.free[0] = NEVER, cpus
    return profile
