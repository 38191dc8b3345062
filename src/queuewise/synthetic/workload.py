"""Made-up users with habits, good and bad, and the jobs that they submit."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

HOUR, DAY = 3600, 86400
# A Monday.
FIRST_DAY = int(datetime(2025, 1, 6, tzinfo=UTC).timestamp())


class Habit(NamedTuple):
    """One job script, as its owners run it."""

    account: str
    name: str
    users: int
    queue: str
    cpus: tuple[int, ...]
    gib_per_cpu: int
    run_hours: float
    limit_hours: float
    submissions_a_day: float
    cpu_use: float
    """The share of the CPUs that it keeps busy; 0 for a serial program."""
    memory_use: float
    gpus: int = 0
    gpu_use: float = 0
    gpu_mib: int = 9000
    """The memory that it uses on all of its GPUs."""
    gpu_model: str = "a100"
    node: int | None = None
    """The one that it always runs on."""
    mpi: bool = False
    array_tasks: int = 1
    spread: float = 0.35


HABITS = (
    Habit("climate", "ocean_model", 4, "compute", (128, 256), 2, 9, 24, 0.6, 0.93, 0.55, mpi=True),
    Habit("climate", "regrid", 3, "compute", (16, 32), 4, 1.5, 4, 1.5, 0, 0.15),
    Habit("chemistry", "dft_relax", 6, "compute", (32, 64), 2, 6, 24, 1.2, 0.88, 0.45, mpi=True, spread=0.6),
    Habit("chemistry", "md_prod", 3, "gpu", (8,), 2, 14, 24, 0.8, 0.8, 0.3, gpus=1, gpu_use=0.85, spread=0.2),
    Habit("chemistry", "ts_search", 1, "compute", (64,), 2, 22, 24, 0.5, 0.85, 0.5, mpi=True),
    Habit("physics", "lattice", 3, "compute", (256, 512), 2, 7, 12, 0.35, 0.96, 0.4, mpi=True, spread=0.15),
    Habit("physics", "mc_sweep", 3, "compute", (1,), 2, 1.6, 4, 0.4, 0.98, 0.5, array_tasks=40),
    Habit("physics", "fit_spectra", 1, "compute", (128,), 2, 8, 48, 0.9, 0.04, 0.05),
    Habit("genomics", "align", 5, "compute", (16,), 4, 2, 8, 0.4, 0.72, 0.6, array_tasks=8),
    Habit("genomics", "assemble", 2, "bigmem", (32,), 16, 12, 72, 0.5, 0.45, 0.8),
    Habit("genomics", "call_variants", 2, "bigmem", (8,), 32, 3, 48, 2, 0.6, 0.04, spread=0.15),
    Habit("genomics", "count_reads", 1, "compute", (1,), 2, 0.006, 1, 0.03, 0.7, 0.1, array_tasks=1400, spread=0.2),
    Habit("vision", "train", 5, "gpu", (16,), 4, 8, 24, 0.6, 0.55, 0.55, gpus=2, gpu_use=0.78, spread=0.5),
    Habit("vision", "finetune", 1, "gpu", (16,), 8, 9, 24, 0.7, 0.12, 0.3, gpus=4, gpu_use=0.06),
    Habit("vision", "notebook", 3, "gpu", (4,), 8, 4, 8, 0.6, 0.03, 0.12, gpus=1, gpu_use=0.002, spread=0.25),
    Habit("engineering", "cfd_wing", 4, "compute", (64, 128), 2, 8, 24, 0.7, 0.82, 0.5, mpi=True, spread=0.5),
    Habit("engineering", "fem_solve", 2, "compute", (32, 64), 2, 5, 12, 1.3, 0.17, 0.3),
    Habit("economics", "bootstrap", 3, "compute", (8, 16), 2, 5, 48, 1.5, 0, 0.1),
    Habit("economics", "panel", 2, "compute", (4,), 4, 1, 3, 2, 0.65, 0.5),
)
_HOUR_WEIGHTS = (2, 1, 1, 1, 1, 1, 2, 4, 8, 12, 13, 12, 9, 11, 13, 13, 12, 9, 6, 5, 4, 4, 3, 2)


@dataclass(slots=True)
class SyntheticJob:
    habit: Habit
    user: str
    name: str
    task: int | None
    cpus: int
    submit: int
    run_seconds: int
    state: str
    cpu_use: float
    memory_use: float
    gpu_use: float
    start: int | None = None
    number: int = 0
    first_node: int = 1
    """These two are given when the log is written, unless the job has them already."""

    @property
    def limit_seconds(self) -> int:
        return int(self.habit.limit_hours * HOUR)


def submissions(days: int, chance: random.Random) -> list[SyntheticJob]:
    """Every job of every user, in order of submission."""
    owners = [habit for habit in HABITS for _ in range(habit.users)]
    chance.shuffle(owners)
    jobs = [job for index, habit in enumerate(owners, 1) for job in _jobs_of(f"user{index:02}", habit, days, chance)]
    return sorted(jobs, key=lambda job: job.submit)


def _jobs_of(user: str, habit: Habit, days: int, chance: random.Random) -> list[SyntheticJob]:
    cpus, skill, zeal = chance.choice(habit.cpus), chance.uniform(0.85, 1.05), chance.uniform(0.7, 1.4)
    jobs: list[SyntheticJob] = []
    campaign = 1.0
    for day in range(days):
        if day % 7 == 0:
            campaign = chance.choice((0.3, 1, 1, 1.7))
        rate = habit.submissions_a_day * zeal * campaign * (0.4 if day % 7 > 4 else 1.2)
        for _ in range(int(rate) + (chance.random() < rate % 1)):
            submit = FIRST_DAY + day * DAY + chance.choices(range(24), _HOUR_WEIGHTS)[0] * HOUR + chance.randrange(HOUR)
            name = habit.name if habit.array_tasks > 1 else f"{habit.name}_{len(jobs) + 1}"
            for task in range(habit.array_tasks) if habit.array_tasks > 1 else [None]:
                cpu_use = (habit.cpu_use * skill or 0.96 / cpus) * chance.uniform(0.93, 1.04)
                memory_use = habit.memory_use * chance.lognormvariate(0, 0.2)
                gpu_use = habit.gpu_use * skill * chance.uniform(0.8, 1.1)
                run_seconds, state = _outcome(habit, memory_use, chance)
                uses = min(cpu_use, 0.995), min(memory_use, 0.995), min(gpu_use, 0.995)
                jobs.append(SyntheticJob(habit, user, name, task, cpus, submit, run_seconds, state, *uses))
    return jobs


def _outcome(habit: Habit, memory_use: float, chance: random.Random) -> tuple[int, str]:
    needed = math.ceil(habit.run_hours * HOUR * chance.lognormvariate(0, habit.spread))
    limit = int(habit.limit_hours * HOUR)
    partway = math.ceil(min(needed, limit) * chance.random())
    luck = chance.random()
    if luck < 0.05:
        return min(partway, chance.randrange(3, 240)), "FAILED"
    if luck < 0.065:
        return partway, "FAILED"
    if luck < 0.09:
        return partway, "CANCELLED"
    if memory_use >= 1:
        return partway, "OUT_OF_MEMORY"
    return (limit + chance.randrange(30), "TIMEOUT") if needed > limit else (needed, "COMPLETED")
