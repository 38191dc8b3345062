"""Backfilling's plan. As in Slurm, a waiting job reserves whole nodes, however little of them it needs."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, Variables, compiled, compiled_methods, integers, variables
from queuewise.simulation.kernel.heap import NEVER, Heap, empty_heap
from queuewise.simulation.nodes.occupancy import Occupancy
from queuewise.simulation.nodes.readiness import Readiness, nothing_cached

# Most chunks of so many nodes have none that is soon enough, which vector instructions tell quickly.
_CHUNK = 64


@compiled_methods
class NodePlan(NamedTuple):
    """A node is reserved from its `free.until` up to `reserved_until`. Gaps between its reservations go unused."""

    window_seconds: int
    resolution_seconds: int
    readiness: Readiness
    reserved_until: Integers
    reserved: Integers
    """The nodes that are."""
    ranks: Integers
    chosen: Heap
    """The nodes that could take the job at hand first: a heap with the last of them on top."""
    state: Variables
    """How many nodes are `taken`."""

    def forget(self, nodes: Occupancy) -> None:
        for node in self.reserved[: self.state.taken]:
            nodes.free.until[node], self.reserved_until[node] = NEVER, 0
        self.state.taken = 0

    def book_nodes(self, nodes: Occupancy, shape: int, now: int, seconds: int) -> int:
        """Reserve the earliest nodes, and say from when. NEVER if that lies beyond the window."""
        ready, start = self.readiness.times_for(nodes, shape), now
        while True:
            later = self.choose_nodes(nodes, ready, shape, now, start, seconds)
            if later == NEVER:
                return NEVER
            if later == start or self.is_final(nodes, ready, shape, now, later, seconds):
                return self.mark(nodes, later, seconds)
            start = later

    def choose_nodes(self, nodes: Occupancy, ready: Integers, shape: int, now: int, start: int, seconds: int) -> int:
        """Returns when the last of them could take the job, from `start` on."""
        layout, chosen, lane = nodes.layout, self.chosen, nodes.layout.shapes.lane[shape]
        wanted, chosen.state.length = layout.shapes.nodes[shape], 0
        bound = _rank(now + self.window_seconds + 1, NEVER, now)
        for block in layout.lanes.blocks.row(lane):
            opens = layout.closures.open_from(block, layout.lanes.reservation[lane], now, start, seconds)
            for first in range(layout.blocks.first[block], layout.blocks.first[block + 1], _CHUNK):
                times = ready[first : min(first + _CHUNK, layout.blocks.first[block + 1])]
                if self.rank_chunk(nodes, times, first, now, opens, seconds) < bound:
                    bound = self.keep_best(first, len(times), wanted, bound)
        return bound // 2 if chosen.state.length == wanted else NEVER

    def rank_chunk(self, nodes: Occupancy, ready: Integers, first: int, now: int, opens: int, seconds: int) -> int:
        """Returns the least of the ranks."""
        free_until, reserved_until, least = nodes.free.until[first:], self.reserved_until[first:], NEVER
        for node in range(len(ready)):
            soonest = max(ready[node], opens)
            soonest = max(soonest, reserved_until[node] if soonest > free_until[node] - seconds else 0)
            self.ranks[node] = rank = _rank(soonest, ready[node], now)
            least = min(least, rank)
        return least

    def keep_best(self, first: int, size: int, wanted: int, bound: int) -> int:
        """Of a chunk that was just ranked. Returns the rank that a further node would have to beat."""
        for node in range(size):
            if self.ranks[node] < bound:
                if self.chosen.state.length == wanted:
                    self.chosen.pop()
                self.chosen.push(-self.ranks[node], first + node)
                bound = -self.chosen.least_key() if self.chosen.state.length == wanted else bound
        return bound

    def is_final(self, nodes: Occupancy, ready: Integers, shape: int, now: int, start: int, seconds: int) -> bool:
        """A node that could start sooner may be better left free, or not be free for long enough from then on."""
        reservation = nodes.layout.lanes.reservation[nodes.layout.shapes.lane[shape]]
        for node in self.chosen.items[: self.chosen.state.length]:
            if ready[node] <= now and self.chosen.state.length > 1:
                return False
            if nodes.free.until[node] - seconds < start < self.reserved_until[node]:
                return False
            if nodes.layout.closures.open_from(nodes.block_of[node], reservation, now, start, seconds) > start:
                return False
        return True

    def mark(self, nodes: Occupancy, start: int, seconds: int) -> int:
        step = self.resolution_seconds
        # In Slurm's steps of time, a job that ends just as a reservation begins is in its way.
        begin, end = start // step * step - (step > 1), max(start + 1, (start + seconds) // step * step)
        for node in self.chosen.items[: self.chosen.state.length]:
            if nodes.free.until[node] == NEVER:
                self.reserved[self.state.taken] = node
                self.state.taken += 1
            nodes.free.until[node] = min(nodes.free.until[node], begin)
            self.reserved_until[node] = max(self.reserved_until[node], end)
        return begin


@compiled
def _rank(start: int, ready: int, now: int) -> int:
    """By start. Of equals, nodes that are busy go first, so that those with room stay free for backfilling."""
    return 2 * min(start, NEVER // 2) + (ready <= now)


def empty_plan(nodes: int, window_seconds: int, resolution_seconds: int) -> NodePlan:
    arrays = integers(nodes), integers(nodes), integers(_CHUNK), empty_heap(nodes)
    return NodePlan(window_seconds, resolution_seconds, nothing_cached(nodes), *arrays, variables(taken=0))
