"""What backfilling has refused. A region keeps its refusals from round to round until something changes there."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, Variables, compiled_methods, integers, variables
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.nodes.layout import Layout


@compiled_methods
class Refusals(NamedTuple):
    """A plan only ever takes nodes, so its refusal of a job holds for longer jobs of that shape too."""

    seconds: Integers
    """For each shape, the shortest estimate that was refused; or NEVER."""
    shapes: Integers
    """Those that have one."""
    region: Integers
    """Of each shape."""
    is_changed: Integers
    """For each region."""
    state: Variables
    """The `count` of the shapes."""

    def refuse(self, shape: int, seconds: int) -> None:
        if self.seconds[shape] == NEVER:
            self.shapes[self.state.count] = shape
            self.state.count += 1
        self.seconds[shape] = seconds

    def note_change_for(self, shape: int) -> None:
        self.is_changed[self.region[shape]] = 1

    def note_change_everywhere(self) -> None:
        self.is_changed[:] = 1

    def drop_outdated(self) -> None:
        refused, self.state.count = self.shapes[: self.state.count], 0
        for shape in refused:
            if self.is_changed[self.region[shape]]:
                self.seconds[shape] = NEVER
            else:
                self.shapes[self.state.count] = shape
                self.state.count += 1
        self.is_changed[:] = 0


def no_refusals(layout: Layout) -> Refusals:
    region, lanes = layout.lanes.region[layout.shapes.lane], len(layout.lanes.region)
    return Refusals(integers(len(region), NEVER), integers(len(region)), region, integers(lanes), variables(count=0))
