"""Search a profile from where the last search for a job of that size ended. Long queues are mostly arrays."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, compiled_methods, integers
from queuewise.simulation.kernel.profile import Profile

_SIZES_KEPT = 13


@compiled_methods
class Searches(NamedTuple):
    """A job of `cpus[i]` and `seconds[i]` does not fit wholly before `floor[i]`."""

    cpus: Integers
    seconds: Integers
    floor: Integers

    def first_slot(self, profile: Profile, cpus: int, seconds: int, latest: int) -> int:
        """As `profile.earliest`."""
        kept, step = (cpus + 7 * seconds) % _SIZES_KEPT, 0
        if cpus >= self.cpus[kept] and seconds >= self.seconds[kept]:
            step = profile.step_at(min(self.floor[kept], latest - 1))
        slot = profile.earliest_from(step, cpus, seconds, latest)
        self.cpus[kept], self.seconds[kept], self.floor[kept] = cpus, seconds, slot
        return slot

    def fits_at_once(self, profile: Profile, cpus: int, seconds: int) -> bool:
        """As `profile.fits_now`."""
        if cpus > profile.free[0]:
            return False
        kept, end = (cpus + 7 * seconds) % _SIZES_KEPT, profile.times[0] + seconds
        if cpus == self.cpus[kept] and seconds == self.seconds[kept] and self.floor[kept] >= end:
            return False
        if profile.fits_now(cpus, seconds):
            return True
        self.cpus[kept], self.seconds[kept], self.floor[kept] = cpus, seconds, end
        return False

    def freed_from(self, time: int) -> None:
        for kept in range(_SIZES_KEPT):
            self.floor[kept] = min(self.floor[kept], time)


def no_searches() -> Searches:
    return Searches(integers(_SIZES_KEPT), integers(_SIZES_KEPT), integers(_SIZES_KEPT))
