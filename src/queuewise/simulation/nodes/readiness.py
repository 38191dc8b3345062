"""When each node has room for a shape, by the estimates of the jobs on it. Few nodes change between two rounds."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, compiled, compiled_methods, integers
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.nodes.layout import Layout
from queuewise.simulation.nodes.occupancy import Occupancy

_MOST_CACHED_TIMES, _MOST_SLOTS = 2**21, 256
_REMEMBERED_RANKS = 128


class Ready(NamedTuple):
    """What is known of one shape. A floor is a rank that no node of a chunk can beat, or NEVER if none will do."""

    times: Integers
    """For each node of the shape's lane; 0 where there is room now."""
    lasting_floors: Integers
    """These leave out the reservations, and so are kept from round to round."""
    floors: Integers
    """These hold in the present plan, which only ever takes nodes."""


@compiled_methods
class Readiness(NamedTuple):
    """A cache of the latest shapes, each in a slot."""

    shape_in: Integers
    seen: Integers
    """For each slot, how many of the nodes' changes it has taken in."""
    plan_in: Integers
    seconds_in: Integers
    """For each slot, in which plan its floors hold, and for jobs of at least what length."""
    times: Integers
    lasting_floors: Integers
    floors: Integers
    ranks: Integers
    """For each slot, the rank of the last node of each of its reservations, in this plan or else an earlier one."""
    booked: Integers
    """For each slot, how many of those are of this plan."""

    def expected_rank(self, slot: int) -> int:
        """The next reservation is mostly as it was, or as the one after it was."""
        return int(max(self.ranks[slot, self.booked[slot]], self.ranks[slot, self.booked[slot] + 1]))

    def remember_rank(self, slot: int, rank: int) -> None:
        self.ranks[slot, self.booked[slot]] = rank
        self.booked[slot] = min(self.booked[slot] + 1, _REMEMBERED_RANKS - 2)

    def catch_up_with(self, nodes: Occupancy, shape: int, plan: int, seconds: int) -> int:
        """Return the shape's slot, which is now right for a job of this length."""
        slot, changes = shape if shape < len(self.seen) else shape % len(self.seen), nodes.changes
        ready = Ready(self.times[slot], self.lasting_floors[slot], self.floors[slot])
        if self.shape_in[slot] != shape or changes.state.number - self.seen[slot] > len(changes.nodes):
            _find_anew(ready, nodes, shape)
            self.plan_in[slot] = -1
        else:
            _take_in_changes(ready, nodes, shape, self.seen[slot])
        if self.plan_in[slot] != plan:
            self.booked[slot] = 0
        if self.plan_in[slot] != plan or seconds < self.seconds_in[slot]:
            for chunk in range(len(ready.floors)):
                ready.floors[chunk] = ready.lasting_floors[chunk]
        self.shape_in[slot], self.seen[slot] = shape, changes.state.number
        self.plan_in[slot], self.seconds_in[slot] = plan, seconds
        return slot


@compiled
def rank_of(start: int, is_ready: bool) -> int:
    """By start. Of equals, nodes that are busy go first, so that those with room stay free for backfilling."""
    return 2 * min(start, NEVER // 2) + is_ready


@compiled
def _find_anew(ready: Ready, nodes: Occupancy, shape: int) -> None:
    chunks = nodes.layout.chunks
    ready.lasting_floors[:] = NEVER
    for chunk in chunks.of_lane.row(nodes.layout.shapes.lane[shape]):
        for node in range(chunks.first[chunk], chunks.first[chunk + 1]):
            ready.times[node] = _when_freed(nodes, shape, node)
            ready.lasting_floors[chunk] = min(ready.lasting_floors[chunk], rank_of(ready.times[node], False))


@compiled
def _take_in_changes(ready: Ready, nodes: Occupancy, shape: int, first: int) -> None:
    changes = nodes.changes
    for change in range(first, changes.state.number):
        node = changes.nodes[change & (len(changes.nodes) - 1)]
        chunk = nodes.layout.chunks.of_node[node]
        if ready.lasting_floors[chunk] != NEVER and changes.latest[node] == change:
            ready.times[node] = _when_freed(nodes, shape, node)
            rank = rank_of(ready.times[node], False)
            ready.lasting_floors[chunk] = min(ready.lasting_floors[chunk], rank)
            ready.floors[chunk] = min(ready.floors[chunk], rank)


@compiled
def _when_freed(nodes: Occupancy, shape: int, node: int) -> int:
    shapes, block, time = nodes.layout.shapes, nodes.block_of[node], 0
    tenants, blocks = nodes.tenants.on_node(node), nodes.layout.blocks
    need = nodes.cpus_taken(shape, block), shapes.gpus[shape], shapes.mib[shape]
    if need[0] > blocks.cpus[block] or need[1] > blocks.gpus[block] or need[2] > blocks.mib[block]:
        return NEVER
    if need[0] == blocks.cpus[block] and len(tenants):
        return int(nodes.tenants.due[tenants[-1]])
    cpus, gpus, mib = need[0] - nodes.free.cpus[node], need[1] - nodes.free.gpus[node], need[2] - nodes.free.mib[node]
    for job in tenants:
        if max(cpus, gpus, mib) <= 0:
            break
        other, time = shapes.of_job[job], nodes.tenants.due[job]
        cpus, gpus, mib = cpus - nodes.cpus_taken(other, block), gpus - shapes.gpus[other], mib - shapes.mib[other]
    return time


def nothing_cached(layout: Layout) -> Readiness:
    nodes, chunks = len(layout.chunks.of_node), len(layout.chunks.block)
    slots = min(_MOST_SLOTS, _MOST_CACHED_TIMES // nodes)
    return Readiness(
        shape_in=integers(slots, -1),
        seen=integers(slots),
        plan_in=integers(slots),
        seconds_in=integers(slots),
        times=integers(slots * nodes).reshape(slots, nodes),
        lasting_floors=integers(slots * chunks).reshape(slots, chunks),
        floors=integers(slots * chunks).reshape(slots, chunks),
        ranks=integers(slots * _REMEMBERED_RANKS).reshape(slots, _REMEMBERED_RANKS),
        booked=integers(slots),
    )
