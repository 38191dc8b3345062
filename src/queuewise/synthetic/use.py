"""Made-up monitoring of CPUs, memory and GPUs, as a long table, and the jobs on the GPU nodes that came with it."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from queuewise.jobs.units import GIB, MIB
from queuewise.synthetic.queueing import nodes_of
from queuewise.synthetic.workload import DAY, FIRST_DAY, HABITS, HOUR, Habit, SyntheticJob

FIRST_GPU_JOB = 900_000
"""With any seed, this is a run of the first script below, which uses one GPU of four."""
_DAYS, _STEP_SECONDS = 16, 300
# The runs that meet an outage of the exporters, and which part of them it takes.
_GAP_IN_EVERY, _GAP = 8, (0.4, 0.6)


class _Card(NamedTuple):
    name: str
    gib: int
    watts: int


class _Course(NamedTuple):
    """How the runs of one script go. Their totals and peaks are those of the log."""

    gpus: tuple[str, ...] = ()
    busy_gpus: int | None = None
    busy_nodes: int | None = None
    """With these two, only the first so many do any work."""
    swing: float = 0.15
    """The use of a GPU varies by this share of its peak."""
    works_for: float = 1
    """The share of the run after which it hangs."""
    has_gaps: bool = False


_CARDS = {
    "h100": _Card("NVIDIA H100 80GB HBM3", 80, 700),
    "l40s": _Card("NVIDIA L40S", 48, 350),
    # A slice has no power of its own.
    "h100_1g.10gb": _Card("NVIDIA H100 80GB HBM3 1g.10gb", 10, 0),
    "h100_3g.40gb": _Card("NVIDIA H100 80GB HBM3 3g.40gb", 40, 0),
}
_FOUR = ("0", "1", "2", "3")
# Each script runs once a day on GPUs of its own, so that these jobs never wait, and no two meet on a GPU.
_GPU_COURSES = {
    # It uses one GPU of four.
    Habit("vision", "segment", 1, "h100", (16,), 4, 4, 8, 1, 0.4, 0.5, 4, 0.94 / 4, 52_000, "h100", 2):
        _Course(_FOUR, busy_gpus=1),
    Habit("vision", "pretrain", 1, "h100", (32,), 8, 5, 8, 1, 0.6, 0.6, 4, 0.98, 250_000, "h100", 1):
        _Course(_FOUR, has_gaps=True),
    # Its two cores cannot feed the GPU.
    Habit("vision", "classify", 1, "h100", (2,), 16, 5, 8, 1, 0.98, 0.6, 1, 0.28, 46_000, "h100", 3):
        _Course(("0",), swing=0.8),
    # A slice would do.
    Habit("genomics", "embed", 1, "h100", (4,), 4, 4, 8, 1, 0.4, 0.5, 1, 0.14, 4_200, "h100", 3):
        _Course(("1",), swing=0.3),
    # It takes all the cores of a node with four GPUs.
    Habit("chemistry", "docking", 1, "l40s", (64,), 2, 5, 8, 1, 0.08, 0.4, 1, 0.92, 30_000, "l40s", 1):
        _Course(("0",)),
    # It stops working, and does not end.
    Habit("engineering", "surrogate", 1, "l40s", (16,), 4, 6, 8, 1, 0.2, 0.5, 2, 0.9, 64_000, "l40s", 2):
        _Course(("0", "1"), works_for=0.25),
    Habit("economics", "sentiment", 1, "h100", (4,), 4, 3, 6, 1, 0.6, 0.5, 1, 0.85, 7_400, "h100_1g.10gb", 4):
        _Course(("0.7",)),
    Habit("genomics", "basecall", 1, "h100", (4,), 4, 2, 4, 1, 0.7, 0.6, 1, 0.9, 6_100, "h100_1g.10gb", 4):
        _Course(("0.8",)),
    Habit("climate", "downscale", 1, "h100", (8,), 4, 3, 6, 1, 0.7, 0.6, 1, 0.9, 31_000, "h100_3g.40gb", 5):
        _Course(("0.2",)),
}  # fmt: skip
_COURSES = {habit.name: course for habit, course in _GPU_COURSES.items()} | {
    "lattice": _Course(),
    "fit_spectra": _Course(busy_nodes=1),
}


def gpu_jobs(days: int, chance: random.Random) -> list[SyntheticJob]:
    """Return the jobs of the newer GPU nodes, in order of submission."""
    jobs = []
    first_user = sum(habit.users for habit in HABITS) + 1
    for place, habit in enumerate(_GPU_COURSES):
        for run, day in enumerate(range(max(days - _DAYS, 0), days), 1):
            submit = FIRST_DAY + day * DAY + (8 + place) * HOUR + chance.randrange(HOUR)
            run_seconds = int(habit.run_hours * HOUR * chance.uniform(0.8, 1.2))
            usual = habit.cpu_use, habit.memory_use, habit.gpu_use
            cpu, memory, gpu = (use * chance.uniform(0.94, 1) for use in usual)
            request = (habit, f"user{first_user + place:02}", f"{habit.name}_{run}", None, habit.cpus[0])
            jobs.append(SyntheticJob(*request, submit, run_seconds, "COMPLETED", cpu, memory, gpu, start=submit + 1))
    jobs.sort(key=lambda job: job.submit)
    for number, job in enumerate(jobs, FIRST_GPU_JOB):
        job.number = number
    return jobs


def use_lines(jobs: list[SyntheticJob], days: int, chance: random.Random) -> Iterator[str]:
    """Yield the samples of the last days' jobs that have a course. A Prometheus keeps about so many days."""
    yield "time,job_id,node,gpu,metric,value,model\n"
    since = FIRST_DAY + (days - _DAYS) * DAY
    for job in jobs:
        if job.habit.name in _COURSES and job.start is not None and job.start >= since:
            yield from _samples(job, job.start, _COURSES[job.habit.name], chance)


def _samples(job: SyntheticJob, start: int, course: _Course, chance: random.Random) -> Iterator[str]:
    count = math.ceil(job.run_seconds / _STEP_SECONDS)
    has_gap = course.has_gaps and int(job.name.rpartition("_")[2]) % _GAP_IN_EVERY == 0
    steps = [step for step in range(count) if not (has_gap and _GAP[0] <= step / count < _GAP[1])]
    works = [step < course.works_for * count for step in steps]
    # The memory fills during the first tenth of the run.
    filled = [min(1, 10 * (step + 1) / count) for step in steps]
    for node, gpu, model, series in (*_of_nodes(job, works, filled, chance), *_of_gpus(job, works, filled, chance)):
        for metric, values in series.items():
            for step, value in zip(steps, values, strict=False):
                yield f"{start + step * _STEP_SECONDS},{job.number},{node},{gpu},{metric},{round(value, 3)},{model}\n"
                # The model is needed only once.
                model = ""


_Series = tuple[str, str, str, dict[str, list[float]]]


def _of_nodes(job: SyntheticJob, works: list[bool], filled: list[float], chance: random.Random) -> Iterator[_Series]:
    nodes, memory_bytes = nodes_of(job), job.cpus * job.habit.gib_per_cpu * GIB
    busy_nodes, cpus = nodes[: _COURSES[job.habit.name].busy_nodes], job.cpus / len(nodes)
    for node in nodes:
        share = 1 / len(busy_nodes) if node in busy_nodes else 0
        room = min(0.2, 1 - job.cpu_use)
        shape = [1 - room * chance.random() if is_at_work else 0 for is_at_work in works]
        cores, peak = share * job.cpu_use * job.cpus / fmean(shape), share * job.memory_use * memory_bytes
        series = {
            "cpu_cores": [min(cores * level, cpus) for level in shape],
            "memory_used_bytes": [float(int(peak * level) or 4 * MIB) for level in filled],
            "cpus": [cpus],
            "memory_bytes": [memory_bytes / len(nodes)],
        }
        yield node, "", "", series


def _of_gpus(job: SyntheticJob, works: list[bool], filled: list[float], chance: random.Random) -> Iterator[_Series]:
    course = _COURSES[job.habit.name]
    busy_gpus = course.gpus[: course.busy_gpus]
    for gpu in course.gpus:
        card, share = _CARDS[job.habit.gpu_model], 1 / len(busy_gpus) if gpu in busy_gpus else 0
        shape = [1 - course.swing * chance.random() if is_at_work else 0 for is_at_work in works]
        peak = share * job.gpu_use * job.habit.gpus
        busy = [peak * level / max(shape) for level in shape]
        series = {
            "gpu_utilization": busy,
            "gpu_memory_used_bytes": [float(int(share * job.habit.gpu_mib * MIB * level)) for level in filled],
            "gpu_memory_bytes": [float(card.gib * GIB)],
            "gpu_power_watts": [card.watts * (0.1 + 0.85 * level) for level in busy if card.watts],
        }
        yield nodes_of(job)[0], gpu, card.name, series
