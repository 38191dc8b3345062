"""When each node has room for a shape, by the estimates of the jobs on it. Few nodes change between two rounds."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, compiled, compiled_methods, integers
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.nodes.occupancy import Occupancy

_MOST_CACHED_TIMES, _MOST_SLOTS = 2**21, 256


@compiled_methods
class Readiness(NamedTuple):
    """A cache of the latest shapes' times."""

    shape_in: Integers
    seen: Integers
    """For each slot, how many of the nodes' changes it has taken in."""
    times: Integers

    def times_for(self, nodes: Occupancy, shape: int) -> Integers:
        """For each node of the shape's lane; 0 where there is room now."""
        slot, count, changes = shape % len(self.seen), len(nodes.free.cpus), nodes.changes
        times = self.times[slot * count : (slot + 1) * count]
        if self.shape_in[slot] == shape and changes.state.number - self.seen[slot] <= len(changes.nodes):
            for change in range(self.seen[slot], changes.state.number):
                node = changes.nodes[change % len(changes.nodes)]
                times[node] = _when_freed(nodes, shape, node)
        else:
            for block in nodes.layout.lanes.blocks.row(nodes.layout.shapes.lane[shape]):
                for node in range(nodes.layout.blocks.first[block], nodes.layout.blocks.first[block + 1]):
                    times[node] = _when_freed(nodes, shape, node)
        self.shape_in[slot], self.seen[slot] = shape, changes.state.number
        return times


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


def nothing_cached(nodes: int) -> Readiness:
    slots = min(_MOST_SLOTS, _MOST_CACHED_TIMES // nodes)
    return Readiness(integers(slots, -1), integers(slots), integers(slots * nodes))
