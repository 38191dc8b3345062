"""Backfilling's plan. As in Slurm, a waiting job reserves whole nodes, however little of them it needs."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, Variables, compiled, compiled_methods, integers, variables
from queuewise.simulation.kernel.heap import NEVER, Heap, empty_heap
from queuewise.simulation.nodes.layout import CHUNK_NODES, Layout
from queuewise.simulation.nodes.occupancy import Occupancy
from queuewise.simulation.nodes.readiness import Readiness, Ready, nothing_cached, rank_of


class Search(NamedTuple):
    """For nodes that can take a job of this shape and length, from `start` on."""

    shape: int
    now: int
    start: int
    seconds: int
    bound: int
    """The rank that a node must beat."""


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
    """How many nodes are `taken`, and the `number` of this plan."""

    def forget(self, nodes: Occupancy) -> None:
        for node in self.reserved[: self.state.taken]:
            nodes.free.until[node], self.reserved_until[node] = NEVER, 0
        self.state.taken = 0
        self.state.number += 1

    def book_nodes(self, nodes: Occupancy, shape: int, now: int, seconds: int) -> int:
        """Reserve the earliest nodes, and say from when. NEVER if that lies beyond the window."""
        cache = self.readiness
        slot = cache.catch_up_with(nodes, shape, self.state.number, seconds)
        ready, start = Ready(cache.times[slot], cache.lasting_floors[slot], cache.floors[slot]), now
        beyond = rank_of(now + self.window_seconds + 1, False)
        is_single = nodes.layout.shapes.nodes[shape] == 1
        # The last plan tells about how good the nodes will be. A search that this misleads is repeated without it.
        bound = beyond if is_single else min(beyond, cache.expected_rank(slot) + 1)
        while True:
            search = Search(shape, now, start, seconds, bound)
            if is_single and start == now:
                rank = self.choose_one(nodes, ready, search)
            else:
                rank = self.choose_nodes(nodes, ready, search)
            if rank != NEVER:
                later = rank // 2
                if later == start or self.is_final(nodes, ready.times, shape, now, later, seconds):
                    cache.remember_rank(slot, rank)
                    return self.mark(nodes, later, seconds)
                start = later
            elif bound < beyond:
                bound = beyond
            else:
                return NEVER

    def chosen_nodes(self) -> Integers:
        return self.chosen.items[: self.chosen.state.length]

    def choose_nodes(self, nodes: Occupancy, ready: Ready, search: Search) -> int:
        """Return the rank of the last of them, or NEVER if too few beat the bound."""
        chunks, chosen, shapes = nodes.layout.chunks, self.chosen, nodes.layout.shapes
        wanted, bound, chosen.state.length = shapes.nodes[search.shape], search.bound, 0
        for chunk in chunks.of_lane.row(shapes.lane[search.shape]):
            if ready.floors[chunk] < bound and self.rank_chunk(nodes, ready, search, chunk) < bound:
                bound = self.keep_best(chunks.first[chunk], chunks.first[chunk + 1], wanted, bound)
        return bound if chosen.state.length == wanted else NEVER

    def choose_one(self, nodes: Occupancy, ready: Ready, search: Search) -> int:
        """Do the same for one node from now on, by trying the chunk with the lowest floor until that floor is true."""
        chunks, self.chosen.state.length = nodes.layout.chunks, 0
        of_lane = chunks.of_lane.row(nodes.layout.shapes.lane[search.shape])
        while True:
            least, place = search.bound, 0
            for chunk in range(len(ready.floors)):
                least = min(least, ready.floors[chunk])
            if least == search.bound:
                return NEVER
            while ready.floors[of_lane[place]] != least:
                place += 1
            if self.rank_chunk(nodes, ready, search, of_lane[place]) == least:
                self.chosen.push(-least, chunks.first[of_lane[place]] + place_in(self.ranks, least))
                return least

    def rank_chunk(self, nodes: Occupancy, ready: Ready, search: Search, chunk: int) -> int:
        """Return the least of the ranks, and raise the chunk's floors to what was found."""
        layout, (shape, now, start, seconds, _) = nodes.layout, search
        reservation = layout.lanes.reservation[layout.shapes.lane[shape]]
        opens = layout.closures.open_from(layout.chunks.block[chunk], reservation, now, start, seconds)
        first, least, first_ready = layout.chunks.first[chunk], NEVER, NEVER
        times = ready.times[first : layout.chunks.first[chunk + 1]]
        free_until, reserved_until = nodes.free.until[first:], self.reserved_until[first:]
        for node in range(len(times)):
            soonest = max(times[node], opens)
            soonest = max(soonest, reserved_until[node] if soonest > free_until[node] - seconds else 0)
            self.ranks[node] = rank = rank_of(soonest, times[node] <= now)
            least, first_ready = min(least, rank), min(first_ready, times[node])
        ready.lasting_floors[chunk] = rank_of(first_ready, False)
        if start == now:
            ready.floors[chunk] = least
        return least

    def keep_best(self, first: int, stop: int, wanted: int, bound: int) -> int:
        """Of a chunk that was just ranked. Returns the rank that a further node would have to beat."""
        for node in range(stop - first):
            if self.ranks[node] < bound:
                if self.chosen.state.length == wanted:
                    self.chosen.pop()
                self.chosen.push(-self.ranks[node], first + node)
                bound = -self.chosen.least_key() if self.chosen.state.length == wanted else bound
        return bound

    def is_final(self, nodes: Occupancy, ready: Integers, shape: int, now: int, start: int, seconds: int) -> bool:
        """A node that could start sooner may be better left free, or not be free for long enough from then on."""
        reservation = nodes.layout.lanes.reservation[nodes.layout.shapes.lane[shape]]
        for node in self.chosen_nodes():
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
        for node in self.chosen_nodes():
            if nodes.free.until[node] == NEVER:
                self.reserved[self.state.taken] = node
                self.state.taken += 1
            nodes.free.until[node] = min(nodes.free.until[node], begin)
            self.reserved_until[node] = max(self.reserved_until[node], end)
        return begin


@compiled
def place_in(values: Integers, wanted: int) -> int:
    place = 0
    while values[place] != wanted:
        place += 1
    return place


def empty_plan(layout: Layout, window_seconds: int, resolution_seconds: int) -> NodePlan:
    nodes = len(layout.chunks.of_node)
    arrays = integers(nodes), integers(nodes), integers(CHUNK_NODES), empty_heap(nodes)
    return NodePlan(window_seconds, resolution_seconds, nothing_cached(layout), *arrays, variables(taken=0, number=0))
