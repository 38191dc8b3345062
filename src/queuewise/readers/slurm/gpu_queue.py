"""What a survey of the queue leaves out about GPUs and comments, and the cancelling of one job."""

from __future__ import annotations

import re
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from queuewise.errors import SchedulerError
from queuewise.jobs.nodes import nodes_in
from queuewise.readers.slurm.commands import Slurm
from queuewise.readers.slurm.survey import glance

_REQUESTS = ("tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task")
_DETAILS = pl.Schema(
    {
        "raw_id": pl.Int64(),
        "comment": pl.String(),
        "is_heterogeneous": pl.Boolean(),
        "gpu_types": pl.List(pl.String),
        "gpu_shared": pl.Boolean(),
        "excluded_nodes": pl.String(),
    }
)
# Any other state, and any mark after one, means that the node may not take the next job.
_IN_SERVICE = re.compile(r"(?:allocated|mixed|idle|completing|planned)[+-]?")


class GpuNode(NamedTuple):
    partitions: frozenset[str]
    features: frozenset[str]
    gpus: Counter[str]
    """By type, which is empty for GPUs that have none."""
    free: Counter[str]
    is_in_service: bool


def job_details(slurm: Slurm) -> pl.DataFrame:
    """Give each job's comment, the types of GPU that it asks for, and the nodes that it shuns."""
    squeue = ["squeue", "--all", "--noheader", *slurm.cluster_option]
    # Only the older kind of format has this field.
    shunned = slurm.answer([*squeue, "--states=PENDING", "--format=%A %x"])
    excluded = dict(re.findall(r"^(\d+) (\S+)$", shunned, re.MULTILINE))
    rows = []
    for raw_id, comment, leader, *requests in _rows(slurm, squeue, ("JobID", "Comment", "HetJobID", *_REQUESTS)):
        # Release 22.05 writes gres:gpu:a100:2, and later ones gres/gpu:a100:2 or gres/gpu:a100=2.
        asked = [re.split("[:=]", re.sub("^gres[:/]", "", one)) for one in ",".join(requests).lower().split(",")]
        types = {parts[1] for parts in asked if parts[0] == "gpu" and parts[1:] and not parts[1].isdecimal()}
        is_shared = any(parts[0] in ("shard", "mps") for parts in asked)
        rows.append((int(raw_id), comment, leader not in ("N/A", "0"), sorted(types), is_shared, excluded.get(raw_id)))
    return pl.DataFrame(rows, _DETAILS, orient="row").unique("raw_id")


def gpu_nodes(slurm: Slurm) -> dict[str, GpuNode]:
    sinfo = ["sinfo", "--all", "--noheader", "--Node", *slurm.cluster_option]
    fields = ("NodeList", "PartitionName", "features_act", "Gres", "GresUsed", "StateLong")
    nodes: dict[str, GpuNode] = {}
    for names, partition, features, gres, used, state in _rows(slurm, sinfo, fields):
        gpus, is_in_service = _by_type(gres), bool(_IN_SERVICE.fullmatch(state))
        for name in nodes_in(names) if gpus else ():
            partitions = frozenset({partition, *(nodes[name].partitions if name in nodes else ())})
            nodes[name] = GpuNode(
                partitions, frozenset(features.split(",")), gpus, gpus - _by_type(used), is_in_service
            )
    return nodes


def cancel(slurm: Slurm, job_id: str, raw_id: int, uid: int) -> None:
    """Cancel one running job or task. A task's raw id will not do, since it may be that of its whole array."""
    cluster = [f"--clusters={slurm.cluster}"] if slurm.cluster else []
    slurm.answer(["scancel", *cluster, "--state=RUNNING", f"--user={uid}", job_id])
    # scancel says nothing if the job is not in that state.
    states = glance(slurm, raw_id).jobs.filter(raw_id=raw_id)["slurm_state"]
    if not states.is_in(["CANCELLED", "COMPLETING", "STAGE_OUT"]).all():
        raise SchedulerError(f"scancel has left the job {states[0]}.")


def _rows(slurm: Slurm, command: list[str], fields: Sequence[str]) -> Iterator[list[str]]:
    # A comment may hold anything. It cannot pose as another job if its user cannot know the delimiter.
    delimiter = f"|{secrets.token_hex(8)}|"
    text = slurm.answer([*command, "--Format=" + ",".join(f"{field}:{delimiter}" for field in fields)])
    *cells, rest = re.sub(r"\ACLUSTER: .*\n", "", text).split(delimiter)
    if rest.strip() or len(cells) % len(fields):
        raise SchedulerError(f"{command[0]}'s answer cannot be understood. It ends in {text[-80:]!r}.")
    for first in range(0, len(cells), len(fields)):
        yield [cell.strip() for cell in cells[first : first + len(fields)]]


def _by_type(gres: str) -> Counter[str]:
    """Count the GPUs in a list such as gpu:a100:4(S:0-1),gpu:(null):2(IDX:0,3),nvme:1."""
    counts = Counter[str]()
    for entry in re.sub(r"\([^()]*\)", "", gres).lower().split(","):
        if found := re.fullmatch(r"gpu(?::([^:]*))??(?::(\d+))?", entry):
            counts[found[1] or ""] += int(found[2] or 1)
    return counts
