"""Which jobs hold which nodes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from queuewise.compiling import Integers, Variables, compiled_methods, integers, shift, variables
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.nodes.layout import Layout


class Need(NamedTuple):
    """What a job needs of one node, and until when."""

    cpus: int
    gpus: int
    mib: int
    until: int


@compiled_methods
class Free(NamedTuple):
    """On each node. A loop over unsigned numbers of nodes compiles to vector instructions."""

    cpus: Integers
    gpus: Integers
    mib: Integers
    until: Integers
    """When the first job that backfilling has planned on it starts; or NEVER."""

    def suits(self, node: int | np.uint64, need: Need) -> bool:
        has_room = (self.cpus[node] >= need.cpus) & (self.gpus[node] >= need.gpus) & (self.mib[node] >= need.mib)
        return bool(has_room & (self.until[node] >= need.until))


@compiled_methods
class Tenants(NamedTuple):
    """The jobs on each node, the one that is due soonest first."""

    first: Integers
    number: Integers
    jobs: Integers
    due: Integers
    """Of each job."""

    def on_node(self, node: int) -> Integers:
        return self.jobs[self.first[node] : self.first[node] + self.number[node]]

    def move_in(self, node: int, job: int) -> None:
        self.number[node] += 1
        jobs = self.on_node(node)
        place = len(jobs) - 1
        while place and self.due[jobs[place - 1]] > self.due[job]:
            jobs[place] = jobs[place - 1]
            place -= 1
        jobs[place] = job

    def move_out(self, node: int, job: int) -> None:
        jobs, place = self.on_node(node), 0
        while jobs[place] != job:
            place += 1
        shift(jobs, place + 1, len(jobs), -1)
        self.number[node] -= 1

    def sort_anew(self) -> None:
        for node in range(len(self.number)):
            jobs, self.number[node] = self.on_node(node), 0
            for job in jobs:
                self.move_in(node, job)


class Holdings(NamedTuple):
    """A chain of links for each job that runs, one for each of its nodes. -1 ends a chain."""

    first_link: Integers
    node: Integers
    next_link: Integers
    state: Variables
    """The first of the `spare` links."""


class ChangedNodes(NamedTuple):
    """A ring of the nodes whose tenants changed last. Its length is a power of two, which saves a division."""

    nodes: Integers
    latest: Integers
    """The number of each node's last change."""
    state: Variables
    """The `number` of changes so far."""


@compiled_methods
class Occupancy(NamedTuple):
    layout: Layout
    block_of: Integers
    free: Free
    block_cpus: Integers
    """Free in each block."""
    most_cpus: Integers
    """No node of a chunk has more free. A search that finds fewer lowers it."""
    tenants: Tenants
    holdings: Holdings
    changes: ChangedNodes
    barred: Integers
    """Blocks that a job ahead in the queue is waiting for."""

    def cpus_taken(self, shape: int, block: int) -> int:
        """Of each node. More than it has, if the shape is too large for it."""
        shapes = self.layout.shapes
        is_whole = self.layout.lanes.whole_nodes[shapes.lane[shape]]
        return int(max(shapes.cpus[shape], self.layout.blocks.cpus[block] if is_whole else 0))

    def is_usable(self, shape: int, block: int, now: int, seconds: int) -> bool:
        reservation = self.layout.lanes.reservation[self.layout.shapes.lane[shape]]
        if self.block_cpus[block] < self.cpus_taken(shape, block) or self.barred[block]:
            return False
        return self.layout.closures.open_from(block, reservation, now, now, seconds) == now

    def has_nodes(self, shape: int, now: int, seconds: int) -> bool:
        shapes, chunks, wanted = self.layout.shapes, self.layout.chunks, self.layout.shapes.nodes[shape]
        for block in self.layout.lanes.blocks.row(shapes.lane[shape]):
            if self.is_usable(shape, block, now, seconds):
                need = Need(self.cpus_taken(shape, block), shapes.gpus[shape], shapes.mib[shape], now + seconds)
                for chunk in range(chunks.of_block[block], chunks.of_block[block + 1]):
                    if self.most_cpus[chunk] >= need.cpus:
                        wanted -= self.count_suited(chunk, need)
                        if wanted <= 0:
                            return True
        return False

    def count_suited(self, chunk: int, need: Need) -> int:
        first, stop = self.layout.chunks.first[chunk], self.layout.chunks.first[chunk + 1]
        count, most = 0, 0
        for node in range(np.uint64(first), np.uint64(stop)):
            count += self.free.suits(node, need)
            most = max(most, self.free.cpus[node])
        self.most_cpus[chunk] = most
        return count

    def has_room_on(self, shape: int, nodes: Integers) -> bool:
        """Tell whether any of these nodes has as much free as the shape needs of one."""
        shapes, free = self.layout.shapes, self.free
        for node in nodes:
            has_cpus = free.cpus[node] >= shapes.cpus[shape]
            if has_cpus and free.gpus[node] >= shapes.gpus[shape] and free.mib[node] >= shapes.mib[shape]:
                return True
        return False

    def occupy(self, job: int, now: int, seconds: int) -> None:
        """Group by group, the nodes with the fewest free CPUs that will do."""
        shape = self.layout.shapes.of_job[job]
        wanted = self.layout.shapes.nodes[shape]
        for block in self.layout.lanes.blocks.row(self.layout.shapes.lane[shape]):
            if wanted and self.is_usable(shape, block, now, seconds):
                wanted = self.occupy_in(block, job, wanted, now + seconds)

    def occupy_in(self, block: int, job: int, wanted: int, end: int) -> int:
        """Returns how many nodes are still wanted."""
        shapes, shape, chunks = self.layout.shapes, self.layout.shapes.of_job[job], self.layout.chunks
        need = Need(self.cpus_taken(shape, block), shapes.gpus[shape], shapes.mib[shape], end)
        while wanted:
            best = self.tightest_fit(block, need)
            if best == NEVER:
                break
            cpus = best >> 32
            for node in range(best - (cpus << 32), chunks.first[chunks.of_block[block + 1]]):
                if self.free.cpus[node] == cpus and self.free.suits(np.uint64(node), need):
                    self.take_node(job, node)
                    wanted -= 1
                    if not wanted:
                        break
            need = Need(cpus + 1, need.gpus, need.mib, end)
        return wanted

    def tightest_fit(self, block: int, need: Need) -> int:
        """Return the fewest free CPUs that will do and the first node with so many, as one number; or NEVER."""
        chunks, best = self.layout.chunks, NEVER
        for chunk in range(chunks.of_block[block], chunks.of_block[block + 1]):
            if self.most_cpus[chunk] >= need.cpus:
                for node in range(np.uint64(chunks.first[chunk]), np.uint64(chunks.first[chunk + 1])):
                    fit = (self.free.cpus[node] << 32) + np.int64(node)
                    best = min(best, fit if self.free.suits(node, need) else NEVER)
                if best >> 32 == need.cpus:
                    break
        return best

    def overbook(self, job: int) -> None:
        """Give a job the nodes that it still lacks, although they have no room for it."""
        wanted, link = self.layout.shapes.nodes[self.layout.shapes.of_job[job]], self.holdings.first_link[job]
        while link >= 0:
            wanted, link = wanted - 1, self.holdings.next_link[link]
        for _ in range(wanted):
            node = self.emptiest_node(job)
            if node < 0:
                break
            self.take_node(job, node)

    def emptiest_node(self, job: int) -> int:
        """Return the node with the most free, of those that are large enough and that the job lacks; or -1."""
        shapes, shape, blocks = self.layout.shapes, self.layout.shapes.of_job[job], self.layout.blocks
        free, best = self.free.gpus if shapes.gpus[shape] else self.free.cpus, -1
        for block in self.layout.lanes.blocks.row(shapes.lane[shape]):
            if blocks.cpus[block] < shapes.cpus[shape] or blocks.gpus[block] < shapes.gpus[shape]:
                continue
            for node in range(blocks.first[block], blocks.first[block + 1]):
                # A node's list of tenants has a place for each of its CPUs.
                if (best < 0 or free[node] > free[best]) and self.tenants.number[node] < blocks.cpus[block]:
                    is_held = False
                    for tenant in self.tenants.on_node(node):
                        is_held |= tenant == job
                    best = best if is_held else node
        return best

    def take_node(self, job: int, node: int) -> None:
        held = self.holdings
        link = held.state.spare
        held.state.spare = held.next_link[link]
        held.node[link], held.next_link[link] = node, held.first_link[job]
        held.first_link[job] = link
        self.tenants.move_in(node, job)
        self.add_free(self.layout.shapes.of_job[job], node, -1)

    def slowest_speed(self, job: int) -> float:
        link, slowest = self.holdings.first_link[job], np.inf
        while link >= 0:
            slowest = min(slowest, self.layout.blocks.speed[self.block_of[self.holdings.node[link]]])
            link = self.holdings.next_link[link]
        return slowest

    def vacate(self, job: int) -> None:
        held = self.holdings
        while held.first_link[job] >= 0:
            link = held.first_link[job]
            held.first_link[job], held.next_link[link] = held.next_link[link], held.state.spare
            held.state.spare = link
            self.tenants.move_out(held.node[link], job)
            self.add_free(self.layout.shapes.of_job[job], held.node[link], 1)

    def take_in_new_dues(self) -> None:
        self.tenants.sort_anew()
        self.changes.state.number += len(self.changes.nodes) + 1

    def add_free(self, shape: int, node: int, sign: int) -> None:
        block, changes = self.block_of[node], self.changes
        changes.nodes[changes.state.number & (len(changes.nodes) - 1)] = node
        changes.latest[node] = changes.state.number
        changes.state.number += 1
        self.block_cpus[block] += sign * self.cpus_taken(shape, block)
        self.free.cpus[node] += sign * self.cpus_taken(shape, block)
        chunk = self.layout.chunks.of_node[node]
        self.most_cpus[chunk] = max(self.most_cpus[chunk], self.free.cpus[node])
        self.free.gpus[node] += sign * self.layout.shapes.gpus[shape]
        self.free.mib[node] += sign * self.layout.shapes.mib[shape]


def idle_nodes(layout: Layout, due: Integers) -> Occupancy:
    blocks, sizes = layout.blocks, np.diff(layout.blocks.first)
    cpus, gpus, mib = (amounts.repeat(sizes) for amounts in (blocks.cpus, blocks.gpus, blocks.mib))
    # A job takes at least one CPU of each of its nodes.
    room = np.minimum(cpus, len(due))
    links = int(min(room.sum(), layout.shapes.nodes[layout.shapes.of_job].sum()))
    return Occupancy(
        layout,
        np.arange(len(sizes)).repeat(sizes),
        Free(cpus, gpus, mib, integers(len(cpus), NEVER)),
        blocks.cpus * sizes,
        blocks.cpus[layout.chunks.block],
        Tenants(room.cumsum() - room, integers(len(cpus)), integers(int(room.sum())), due),
        Holdings(integers(len(due), -1), integers(links), np.arange(1, links + 1), variables(spare=0)),
        ChangedNodes(integers(1 << len(cpus).bit_length()), integers(len(cpus)), variables(number=0)),
        integers(len(sizes)),
    )
