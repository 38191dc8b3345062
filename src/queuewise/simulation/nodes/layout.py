"""The machine as arrays: blocks of like nodes, when they are closed, and the lanes by which jobs reach them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers, Numbers, Ragged, compiled_methods, integers, ragged
from queuewise.config.machine import Downtime, Machine, QueueRules
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.nodes.features import suited_groups
from queuewise.simulation.nodes.fitting import PER_NODE, capacity_of

_DOWNTIME = -2
CHUNK_NODES = 32


class NodeBlocks(NamedTuple):
    """Runs of adjacent nodes with the same hardware and the same closures."""

    first: Integers
    """Each block's first node, and then the number of nodes."""
    cpus: Integers
    gpus: Integers
    mib: Integers
    speed: Numbers


class Lanes(NamedTuple):
    """A lane is a queue, with the reservation that its jobs may use and the groups that suit them."""

    blocks: Ragged
    whole_nodes: Integers
    reservation: Integers
    """Its number, or -1."""
    region: Integers
    """Lanes that share no nodes, not even by way of others, are in different regions."""


class Shapes(NamedTuple):
    """Jobs of one shape need the same of each of as many nodes, in one lane."""

    of_job: Integers
    lane: Integers
    nodes: Integers
    cpus: Integers
    gpus: Integers
    mib: Integers


@compiled_methods
class Closures(NamedTuple):
    """The reservations, in the machine's order, and then the downtimes."""

    known: Integers
    """From when the scheduler knows of each."""
    start: Integers
    end: Integers
    reservation: Integers
    of_block: Ragged
    """By start."""
    past: Integers
    """How many of each block's are over."""
    changes: Integers
    """Every announcement, start and end, ascending, and then NEVER."""

    def open_from(self, block: int, reservation: int, now: int, start: int, seconds: int) -> int:
        """Return the first start from this one on that no known closure is in the way of."""
        if not len(self.start):
            return start
        closures = self.of_block.row(block)
        while self.past[block] < len(closures) and self.end[closures[self.past[block]]] <= now:
            self.past[block] += 1
        if reservation >= 0:
            start = max(start, self.start[reservation])
        for closure in closures[self.past[block] :]:
            if self.start[closure] >= start + seconds:
                break
            if self.known[closure] <= now and self.reservation[closure] != reservation:
                start = max(start, self.end[closure])
        return start


class Chunks(NamedTuple):
    """Short runs of a block's nodes. Most have none that is free soon enough, so a search can pass them over."""

    first: Integers
    """Each chunk's first node, and then the number of nodes."""
    block: Integers
    of_node: Integers
    of_block: Integers
    """Each block's first chunk, and then the number of chunks."""
    of_lane: Ragged
    """In the order of the lane's blocks."""


class Layout(NamedTuple):
    blocks: NodeBlocks
    chunks: Chunks
    lanes: Lanes
    shapes: Shapes
    closures: Closures


class _Block(NamedTuple):
    group: str
    nodes: int
    closures: list[int]


def lay_out(machine: Machine, jobs: pl.DataFrame) -> Layout:
    """For jobs that are fitted to this machine."""
    closures = [*machine.reservations.values(), *machine.downtime.values()]
    blocks = [block for group in machine.nodes for block in _blocks_of(machine, group, closures)]
    sizes = [capacity_of(machine.nodes[block.group]) for block in blocks]
    lane_keys = jobs.select(col("queue").fill_null(""), "booked", "confined", "unsuited")
    lanes = lane_keys.unique().sort(lane_keys.columns).with_row_index("lane")
    needs = lane_keys.join(lanes, on=lane_keys.columns, maintain_order="left").select("lane")
    needs = needs.hstack(jobs.select(nodes="spread", **PER_NODE))
    shapes = needs.unique(maintain_order=True).with_row_index("shape")
    of_job = needs.join(shapes, on=needs.columns, maintain_order="left")["shape"]
    first = np.cumsum([0, *(block.nodes for block in blocks)])
    laid_lanes = _lanes(machine, blocks, lanes.drop("lane").rows())
    return Layout(
        NodeBlocks(
            first,
            **{name: np.array([size[name] for size in sizes]) for name in PER_NODE},
            speed=np.array([machine.nodes[block.group].speed for block in blocks], np.float64),
        ),
        _chunks(first, laid_lanes),
        laid_lanes,
        Shapes(*(values.cast(pl.Int64).to_numpy(writable=True) for values in (of_job, *shapes.drop("shape")))),
        _closures(closures, len(machine.reservations), blocks),
    )


def _blocks_of(machine: Machine, group: str, closures: Sequence[Downtime]) -> Iterator[_Block]:
    """Closures take a group's last nodes. Those at one time take different ones, as far as there are enough."""
    count = machine.nodes[group].count
    taken: dict[int, range] = {}
    lasting: list[int] = []
    for number, closure in sorted(enumerate(closures), key=lambda entry: entry[1].start):
        size = machine.nodes_closed_by(closure).get(group, 0)
        lasting = [other for other in lasting if closures[other].end > closure.start]
        # A share that begins in an outage keeps to the nodes of the shares before and after it.
        others = [taken[other] for other in lasting if closure.share == 1 or len(taken[other]) < count]
        stop = count
        for nodes in sorted(others, key=lambda nodes: -nodes.stop):
            stop = min(stop, nodes.start) if nodes.stop > stop - size else stop
        if size:
            taken[number] = range(max(0, stop - size), max(size, stop))
            lasting.append(number)
    borders = sorted({0, count, *(border for nodes in taken.values() for border in (nodes.start, nodes.stop))})
    for first, stop in itertools.pairwise(borders):
        yield _Block(group, stop - first, [number for number, nodes in taken.items() if first in nodes])


def _lanes(machine: Machine, blocks: Sequence[_Block], lanes: Sequence[tuple[str, int, bool, str]]) -> Lanes:
    reached = []
    for queue, booked, is_confined, unsuited in lanes:
        groups = suited_groups(machine, queue, unsuited)
        serves = [booked in block.closures if is_confined else block.group in groups for block in blocks]
        reached.append(sorted(np.flatnonzero(serves).tolist(), key=lambda block: booked not in blocks[block].closures))
    region = np.arange(len(lanes))
    for one, other in itertools.combinations(range(len(lanes)), 2):
        if not set(reached[one]).isdisjoint(reached[other]):
            region[region == region[other]] = region[one]
    whole = [machine.queues.get(queue, QueueRules()).whole_nodes for queue, *_ in lanes]
    return Lanes(ragged(reached), np.array(whole, np.int64), np.array([booked for _, booked, *_ in lanes]), region)


def _chunks(first_of_block: Integers, lanes: Lanes) -> Chunks:
    firsts = [node for first, stop in itertools.pairwise(first_of_block) for node in range(first, stop, CHUNK_NODES)]
    first = np.array([*firsts, first_of_block[-1]], np.int64)
    borders = np.searchsorted(first, first_of_block)
    of_lane = [
        [chunk for block in lanes.blocks.row(lane) for chunk in range(borders[block], borders[block + 1])]
        for lane in range(len(lanes.region))
    ]
    block = np.arange(len(borders) - 1).repeat(np.diff(borders))
    return Chunks(first, block, np.arange(len(firsts)).repeat(np.diff(first)), borders, ragged(of_lane))


def _closures(closures: Sequence[Downtime], reservations: int, blocks: Sequence[_Block]) -> Closures:
    start = np.array([closure.start.timestamp() for closure in closures], np.int64)
    end = np.array([closure.end.timestamp() for closure in closures], np.int64)
    numbers = np.arange(len(closures))
    known = np.where(numbers < reservations, -NEVER, start)
    for number, closure in enumerate(closures):
        if closure.announced:
            known[number] = closure.announced.timestamp()
    return Closures(
        known,
        start,
        end,
        reservation=np.where(numbers < reservations, numbers, _DOWNTIME),
        of_block=ragged([block.closures for block in blocks]),
        past=integers(len(blocks)),
        changes=np.unique([*known[known > -NEVER], *start, *end, NEVER]),
    )
