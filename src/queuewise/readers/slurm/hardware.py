"""Ask a live Slurm for its nodes, partitions and reservations."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from queuewise.jobs.hardware import PLENTY, Closure, Hardware, Partition
from queuewise.jobs.nodes import nodes_in
from queuewise.readers.slurm.commands import Slurm
from queuewise.readers.slurm.configuration import Configuration, Record
from queuewise.readers.slurm.machine import counts_memory, gpus_in, takes_whole_nodes
from queuewise.readers.slurm.sbatch import limit_seconds

# sinfo puts equal nodes on one line, where scontrol would print a page for each.
_SINFO = ["sinfo", "--all", "--local", "--exact", "--noheader", "--format=%R|%N|%c|%m|%G|%T"]
_NODES = re.compile(r"^([^|\n]+)\|([^|\n]+)\|(\d+)\|(\d+)\|([^|\n]*)\|(\S+)$", re.MULTILINE)
# A star marks a node that does not answer.
_OUT_OF_SERVICE = re.compile(r"down|drain|fail|future|inval|unknown|\*")


def hardware_of(slurm: Slurm) -> Hardware:
    given = Configuration()
    for what in ("config", "partitions", "reservations"):
        given.add_text(slurm.answer(["scontrol", "--all", "--local", "show", what]), "scontrol")
    numbers, members = dict[str, int](), defaultdict[str, list[int]](list)
    sizes, is_up = [], []
    for partition, names, cpus, mib, gres, state in _NODES.findall(slurm.answer(_SINFO)):
        memory = int(mib) * 2**20 if counts_memory(given.settings) and int(mib) > 1 else PLENTY
        size, works = (int(cpus), gpus_in(gres), memory), not _OUT_OF_SERVICE.search(state)
        for name in nodes_in(names):
            if name not in numbers:
                numbers[name] = len(numbers)
                sizes.append(size)
                is_up.append(works)
            members[partition].append(numbers[name])
    return Hardware(
        np.array(sizes, np.float64).reshape(-1, 3),
        np.array(is_up, bool),
        {one["name"]: _partition(one, given.settings, members[one["name"]]) for one in given.records["partition"]},
        list(_closures(given.records["reservation"], numbers)),
        numbers,
        may_reroute=given.settings.get("jobsubmitplugins", "") not in ("", "(null)"),
    )


def _partition(record: Record, settings: Record, nodes: list[int]) -> Partition:
    def seconds(key: str) -> int | None:
        return limit_seconds(record[key]) if record.get(key, "")[:1].isdigit() else None

    most_nodes = record.get("maxnodes", "")
    return Partition(
        np.array(nodes, np.int64),
        is_default=record.get("default") == "YES",
        state=record.get("state", "up").lower(),
        most_seconds=seconds("maxtime"),
        default_seconds=seconds("defaulttime"),
        most_nodes=int(most_nodes) if most_nodes.isdecimal() else None,
        whole_nodes=takes_whole_nodes(record, settings),
        yields=record.get("preemptmode", "OFF") != "OFF" or record.get("oversubscribe", "").startswith("FORCE"),
    )


def _closures(reservations: list[Record], numbers: Mapping[str, int]) -> Iterator[Closure]:
    for record in reservations:
        # One of some cores leaves the rest of its nodes open, and a magnetic one takes in jobs that do not name it.
        if "MAGNETIC" in record.get("flags", "") or "coreids" in record:
            continue
        nodes = [numbers[name] for name in nodes_in(record.get("nodes", "")) if name in numbers]
        start, end = record.get("starttime", ""), record.get("endtime", "")
        if nodes and start.isdecimal() and end.isdecimal():
            yield Closure(record["name"], int(start), int(end), np.array(nodes))
