"""What a job should ask for, and how a job script says that."""

from __future__ import annotations

import math
from typing import NamedTuple

from queuewise.jobs import units
from queuewise.jobs.measures import GIB


class Request(NamedTuple):
    """The part of a request that should change. The rest is None."""

    nodes: int | None = None
    tasks: int | None = None
    cores_per_task: int | None = None
    node_gib: int | None = None
    node_gpus: int | None = None
    limit_seconds: int | None = None


def whole_gib(amount_bytes: float) -> int:
    """At least 1: sampling can miss a short peak, and there is little to win below that."""
    return max(1, math.ceil(amount_bytes / GIB))


def round_limit(seconds: float) -> int:
    """Up to the next 5 minutes, quarter of an hour or hour."""
    step = 300 if seconds <= 3600 else 900 if seconds <= 6 * 3600 else 3600
    return max(1, math.ceil(seconds / step)) * step


def sbatch_line(request: Request) -> str:
    gpus = request.node_gpus
    options = {
        "nodes": request.nodes,
        "ntasks": request.tasks,
        "cpus-per-task": request.cores_per_task,
        "mem": request.node_gib and f"{request.node_gib}G",
        "gres": None if gpus is None else f"gpu:{gpus}" if gpus else "none",
        "time": request.limit_seconds and units.duration(request.limit_seconds),
    }
    return "#SBATCH " + " ".join(f"--{name}={value}" for name, value in options.items() if value)


def slurm_caveat(request: Request) -> str:
    """sbatch refuses --mem beside --mem-per-cpu, and --gres does not undo --gpus."""
    replaced = ["--mem-per-cpu"] * bool(request.node_gib) + ["--gpus"] * (request.node_gpus is not None)
    return f" Remove any {' or '.join(replaced)}." if replaced else ""
