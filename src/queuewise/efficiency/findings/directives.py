"""A request in each scheduler's own words, as a line for the job script, and a caveat that goes with it."""

from __future__ import annotations

import math
from collections.abc import Callable

from queuewise.efficiency.findings.groups import Group
from queuewise.efficiency.findings.requests import Request
from queuewise.jobs import units


def _joined(separator: str, pattern: str, options: dict[str, object]) -> str:
    return separator.join(pattern.format(name, value) for name, value in options.items() if value is not None)


def _clock(seconds: int | None) -> str | None:
    return None if seconds is None else f"{seconds // 3600:02}:{seconds // 60 % 60:02}:00"


def _size(request: Request, group: Group) -> tuple[int, int]:
    """The nodes and cores that the job will have."""
    cores = request.tasks and request.cores_per_task and request.tasks * request.cores_per_task
    return request.nodes or group["nodes"] or 1, cores or group["cpus"] or 1


def _slurm(request: Request, group: Group) -> tuple[str, str]:
    gpus = request.node_gpus
    options: dict[str, object] = {
        "nodes": request.nodes,
        "ntasks": request.tasks,
        "cpus-per-task": request.cores_per_task,
        "mem": request.node_gib and f"{request.node_gib}G",
        "gres": None if gpus is None else f"gpu:{gpus}" if gpus else "none",
        "time": request.limit_seconds and units.duration(request.limit_seconds),
    }
    # sbatch refuses --mem beside --mem-per-cpu, and --gres does not undo --gpus.
    replaced = ["--mem-per-cpu"] * bool(request.node_gib) + ["--gpus"] * (gpus is not None)
    return f"#SBATCH {_joined(' ', '--{}={}', options)}", f" Remove any {' or '.join(replaced)}." if replaced else ""


def _pbs(request: Request, group: Group) -> tuple[str, str]:
    """A new select replaces the whole of the old one, so it repeats what does not change."""
    nodes, cores = _size(request, group)
    held_gib = group["memory_bytes"] and math.ceil(group["memory_bytes"] / (group["nodes"] or 1) / 2**30)
    gpus = math.ceil((group["gpus"] or 0) / nodes) if request.node_gpus is None else request.node_gpus
    gib = request.node_gib or held_gib
    chunk: dict[str, object] = {
        "ncpus": math.ceil(cores / nodes),
        "mem": gib and f"{gib}gb",
        "ngpus": gpus or None,
    }
    resized = request._replace(limit_seconds=None) != Request()
    options: dict[str, object] = {
        "select": f"{nodes}:{_joined(':', '{}={}', chunk)}" if resized else None,
        "walltime": _clock(request.limit_seconds),
    }
    caveat = " Keep the rest of your select, such as mpiprocs, which cannot be above ncpus."
    return f"#PBS {_joined(' ', '-l {}={}', options)}", caveat if resized else ""


def _torque(request: Request, group: Group) -> tuple[str, str]:
    nodes, cores = _size(request, group)
    gpus = math.ceil((group["gpus"] or 0) / nodes) if request.node_gpus is None else request.node_gpus
    spec = f"{nodes}:ppn={math.ceil(cores / nodes)}" + f":gpus={gpus}" * bool(gpus)
    options: dict[str, object] = {
        "nodes": spec if request.tasks or request.node_gpus is not None else None,
        "mem": request.node_gib and f"{request.node_gib * nodes}gb",
        "walltime": _clock(request.limit_seconds),
    }
    return f"#PBS -l {_joined(',', '{}={}', options)}", ""


def _lsf(request: Request, group: Group) -> tuple[str, str]:
    nodes, cores = _size(request, group)
    clock = _clock(request.limit_seconds)
    options: dict[str, object] = {
        "n": request.tasks and cores,
        "R": request.node_gib and f'"rusage[mem={request.node_gib * nodes}GB/job]"',
        "gpu": f'"num={request.node_gpus}"' if request.node_gpus else None,
        "W": clock and clock.removesuffix(":00"),
    }
    return (f"#BSUB {line}" if (line := _joined(" ", "-{} {}", options)) else "# Remove #BSUB -gpu"), ""


def _grid_engine(request: Request, group: Group) -> tuple[str, str]:
    nodes, cores = _size(request, group)
    resources: dict[str, object] = {
        "mem_free": request.node_gib and f"{math.ceil(request.node_gib * nodes * 1024 / cores)}M",
        "gpu": request.node_gpus,
        "h_rt": _clock(request.limit_seconds),
    }
    options: dict[str, object] = {"pe smp": request.tasks and cores, "l": _joined(",", "{}={}", resources) or None}
    names = ["smp"] * bool(request.tasks) + ["mem_free (such as h_vmem), which is per slot"] * bool(request.node_gib)
    caveat = f" Use your script's own name for {', and for '.join(names)}." if names else ""
    return f"#$ {_joined(' ', '-{} {}', options)}", caveat


def _htcondor(request: Request, group: Group) -> tuple[str, str]:
    options: dict[str, object] = {
        "request_cpus": request.tasks and _size(request, group)[1],
        "request_memory": request.node_gib and f"{request.node_gib}GB",
        "request_gpus": request.node_gpus,
        "allowed_execute_duration": request.limit_seconds,
    }
    return _joined("\n", "{} = {}", options), ""


_DIRECTIVES: dict[str | None, Callable[[Request, Group], tuple[str, str]]] = {
    "pbs": _pbs,
    "torque": _torque,
    "lsf": _lsf,
    "gridengine": _grid_engine,
    "htcondor": _htcondor,
}


def directive_for(request: Request, group: Group) -> tuple[str, str]:
    """The line and its caveat. A log that does not tell its scheduler gets Slurm's."""
    return _DIRECTIVES.get(group["scheduler"], _slurm)(request, group)
