"""What a survey of the queue leaves out about GPUs and comments, and the cancelling of one job."""

from __future__ import annotations

import re
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.errors import SchedulerError, SlowSchedulerError
from queuewise.jobs.nodes import nodes_in
from queuewise.jobs.schema import FLAG, INTEGER, TEXT
from queuewise.jobs.units import MIB
from queuewise.readers.slurm.commands import Slurm
from queuewise.readers.slurm.survey import glance

_FIELDS = (
    *("JobID", "Comment", "HetJobID", "NumNodes", "NumTasks", "OverSubscribe", "SchedNodes"),
    *("cpus-per-tres", "mem-per-tres", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task"),
)
_DETAILS = pl.Schema(
    dict.fromkeys(("raw_id", "least_nodes", "gpus_asked", "gpus_per_node", "cpus_per_gpu", "mib_per_gpu"), INTEGER)
    | dict.fromkeys(("comment", "excluded_nodes", "planned_nodes"), TEXT)
    | dict.fromkeys(("is_heterogeneous", "gpu_shared", "shuns_others"), FLAG)
    | {"gpu_types": pl.List(TEXT)}
)
# Any other state, and any mark after one, means that the node may not take the next job.
_IN_SERVICE = re.compile(r"(?:allocated|mixed|idle|completing|planned)[+-]?")


class GpuNode(NamedTuple):
    partitions: frozenset[str]
    features: frozenset[str]
    gpus: Counter[str]
    """By type, which is empty for GPUs that have none."""
    free_gpus: Counter[str]
    cpus: int
    free_cpus: float
    free_memory_bytes: float
    is_in_service: bool


def with_details(slurm: Slurm, jobs: pl.DataFrame) -> pl.DataFrame:
    """Give a survey's jobs their comments, their requests for GPUs, and the nodes that they shun."""
    squeue = ["squeue", "--all", "--noheader", *slurm.cluster_option]
    # Only the older kind of format has this field.
    shunned = slurm.answer([*squeue, "--states=PENDING", "--format=%A %x"])
    excluded = dict(re.findall(r"^(\d+) (\S+)$", shunned, re.MULTILINE))
    rows = [_details(*cells, excluded=excluded.get(cells[0])) for cells in _rows(slurm, squeue, _FIELDS)]
    details = pl.DataFrame(rows, _DETAILS).unique("raw_id")
    # The survey has GPUs only where AccountingStorageTRES lists them, and one node for a job that named no number.
    gpus = pl.max_horizontal("gpus", "gpus_asked")
    return jobs.join(details, on="raw_id").with_columns(
        gpus=gpus,
        nodes=pl.max_horizontal("nodes", "least_nodes"),
        cpus=pl.max_horizontal("cpus", gpus * col("cpus_per_gpu")),
        memory_bytes=pl.max_horizontal("memory_bytes", gpus * col("mib_per_gpu") * MIB),
        is_exclusive=col("is_exclusive") | col("shuns_others"),
    )


def _details(*cells: str, excluded: str | None) -> dict[str, object]:
    raw_id, comment, leader, nodes, tasks, sharing, planned, cpus, memory, *requests = cells
    asked = per_job, per_node, _, per_task = [_by_type(request) for request in requests]
    return {
        "raw_id": int(raw_id),
        "comment": comment,
        "is_heterogeneous": leader not in ("N/A", "0"),
        "gpu_types": sorted({kind for counts in asked for kind in counts} - {""}),
        "gpu_shared": bool(re.search(r"\b(?:shard|mps)\b", ",".join(requests))),
        "excluded_nodes": excluded,
        "planned_nodes": None if planned in ("", "(null)") else planned,
        "least_nodes": _number(nodes),
        "gpus_asked": per_job.total() or per_node.total() * _number(nodes) or per_task.total() * _number(tasks) or None,
        "gpus_per_node": per_node.total() or None,
        "cpus_per_gpu": _by_type(cpus).total() or None,
        "mib_per_gpu": _by_type(memory).total() or None,
        "shuns_others": sharing in ("USER", "MCS"),
    }


def gpu_nodes(slurm: Slurm) -> dict[str, GpuNode]:
    sinfo = ["sinfo", "--all", "--noheader", "--Node", *slurm.cluster_option]
    fields = ("NodeList", "PartitionName", "features_act", "Gres", "GresUsed", "CPUsState", "Memory", "AllocMem")
    nodes: dict[str, GpuNode] = {}
    for row in _rows(slurm, sinfo, (*fields, "StateLong")):
        names, partition, features, gres, used, cpu_states, memory_mib, held_mib, state = row
        gpus = _by_type(gres)
        _, idle_cpus, _, cpus = cpu_states.split("/")
        for name in nodes_in(names) if gpus else ():
            nodes[name] = GpuNode(
                partitions=frozenset({partition, *(nodes[name].partitions if name in nodes else ())}),
                features=frozenset(features.split(",")),
                gpus=gpus,
                free_gpus=gpus - _by_type(used),
                cpus=_number(cpus),
                free_cpus=_number(idle_cpus),
                free_memory_bytes=(_number(memory_mib) - _number(held_mib)) * MIB,
                is_in_service=bool(_IN_SERVICE.fullmatch(state)),
            )
    return nodes


def cancel(slurm: Slurm, job_id: str, raw_id: int, uid: int) -> None:
    """Cancel one running job or task. A task's raw id will not do, since it may be that of its whole array.

    It raises SlowSchedulerError if the job may have been cancelled, and SchedulerError if it certainly was not.
    """
    cluster, refusal = [f"--clusters={slurm.cluster}"] if slurm.cluster else [], None
    try:
        slurm.answer(["scancel", *cluster, "--state=RUNNING", f"--user={uid}", job_id])
    except SchedulerError as error:
        refusal = error
    try:
        # scancel says nothing if the job is not in that state.
        states = glance(slurm, raw_id).jobs.filter(raw_id=raw_id)["slurm_state"]
    except SchedulerError as error:
        raise SlowSchedulerError(f"We cannot tell whether it was cancelled. {error}") from error
    if states.is_in(["CANCELLED", "COMPLETING", "STAGE_OUT"]).all():
        return
    if refusal and "timed out" in str(refusal):
        raise SlowSchedulerError(str(refusal))
    raise refusal or SchedulerError(f"scancel has left the job {states[0]}.")


def _rows(slurm: Slurm, command: list[str], fields: Sequence[str]) -> Iterator[list[str]]:
    # A comment may hold anything. It cannot pose as another job if its user cannot know the delimiter.
    delimiter = f"|{secrets.token_hex(8)}|"
    text = slurm.answer([*command, "--Format=" + ",".join(f"{field}:{delimiter}" for field in fields)])
    *cells, rest = re.sub(r"\ACLUSTER: .*\n", "", text).split(delimiter)
    if rest.strip() or len(cells) % len(fields):
        raise SchedulerError(f"{command[0]}'s answer cannot be understood. It ends in {text[-80:]!r}.")
    for first in range(0, len(cells), len(fields)):
        yield [cell.strip() for cell in cells[first : first + len(fields)]]


def _number(text: str) -> int:
    """Read the number that a text such as 2-4 begins with, or else 0."""
    return int(found[0]) if (found := re.match(r"\d+", text)) else 0


def _by_type(gres: str) -> Counter[str]:
    """Count the GPUs in a node's list, such as gpu:a100:4(S:0-1),gpu:(null):2(IDX:0,3),nvme:1, or in a request.

    Release 22.05 writes a request as gres:gpu:a100:2, and later ones as gres/gpu:a100:2 or gres/gpu:a100=2.
    """
    counts = Counter[str]()
    for entry in re.sub(r"\([^()]*\)", "", gres).lower().split(","):
        if found := re.fullmatch(r"(?:gres[:/])?gpu(?::([^:=]*))??(?:[:=](\d+))?", entry):
            counts[found[1] or ""] += int(found[2] or 1)
    return counts
