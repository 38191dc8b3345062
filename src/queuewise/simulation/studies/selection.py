"""Which jobs of a history can be replayed, and on how large a machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers
from queuewise.config.machine import Machine
from queuewise.errors import SimulationError
from queuewise.jobs import units
from queuewise.simulation.kernel.arrivals import ThinkTimes
from queuewise.simulation.kernel.quotas import beyond_caps
from queuewise.simulation.nodes.features import suited_groups
from queuewise.simulation.nodes.fitting import fit
from queuewise.simulation.studies.size import CPU, GPU, NODE, UNITS, size_from_use

COLUMNS = (
    *("cluster", "scheduler", "cluster_cpus", "job_id", "array_id", "username", "account", "queue", "state"),
    *("submit_time", "eligible_time", "start_time", "queued_seconds", "run_seconds", "limit_seconds"),
    *("cpus", "cpus_requested"),
)
# What nodes, multifactor and feedback need besides.
DETAILS = ("nodes", "gpus", "memory_bytes", "qos", "billing", "reservation", "constraints", "gpu_model")
_JITTER_SECONDS = 60
_NEARLY_ALL = 0.9
_TOO_LARGE = "larger than the machine"
# Over 300 years. Sums of longer times could overflow.
_LONGEST_SECONDS = 10**10
_ARRIVAL = pl.max_horizontal("eligible_time", "submit_time")
# An exclusive job asks for 1 CPU and holds 64. The research logs in SWF are replayed by their requests.
_SIZE = pl.when(col("scheduler") == "swf").then(pl.coalesce("cpus_requested", "cpus")).otherwise("cpus")


@dataclass(frozen=True)
class Selection:
    jobs: pl.DataFrame
    """In the order of their `arrival`, in epoch seconds, with the `cpus`, run and limit that the replay takes, and
    the `level` of their queue's priority."""
    cpus: int
    left_out: Mapping[str, int]
    """How many jobs cannot be replayed, by reason."""
    notes: list[str]
    """What was assumed."""
    machine: Machine = field(default_factory=Machine)
    think: ThinkTimes | None = None
    """Where users react. The jobs then have their sessions."""

    @property
    def unit(self) -> str:
        """Return what `cpus` counts, here and in the jobs: CPU, or in a log without CPU counts, node or GPU."""
        return str(self.jobs["unit"][0])

    @property
    def has_waited(self) -> bool:
        return "waited_seconds" in self.jobs.columns

    @property
    def waited_seconds(self) -> Integers | int:
        """The part of each job's wait that lies before its `arrival`, as a hold does."""
        return self.jobs["waited_seconds"].to_numpy() if self.has_waited else 0

    def with_column(self, **values: pl.Expr | Integers) -> Selection:
        return replace(self, jobs=self.jobs.with_columns(**values))

    def delayed(self, seconds: pl.Expr) -> Selection:
        """Let the jobs arrive so much later, and count that as waiting."""
        before = col("waited_seconds") if self.has_waited else 0
        jobs = self.jobs.with_columns(arrival=col("arrival") + seconds, waited_seconds=before + seconds)
        return replace(self, jobs=jobs.sort("arrival", maintain_order=True))

    def moved_to(self, machine: Machine, cpus: int | None) -> Selection:
        """With the jobs that fit this machine, or if it has no nodes, a pool of this size."""
        jobs, notes, cpus = self.jobs, self.notes, cpus or self.cpus
        if machine.nodes:
            machine = _counted_in(machine, self.unit)
            cpus = machine.gpu_count if self.unit == GPU else machine.cpu_count
            jobs, too_large = fit(jobs, machine)
            served = {queue for group in machine.nodes.values() for queue in group.queues}
            strangers = sorted(set(jobs["queue"].unique().fill_null("(none)")) - served)
            if strangers and all(group.queues for group in machine.nodes.values()):
                notes = [*notes, f"No nodes serve the queue {', '.join(strangers[:10])}, so its jobs may use all."]
        else:
            jobs = jobs.filter(col("cpus") <= cpus)
            too_large = {_TOO_LARGE: self.jobs.height - jobs.height}
        beyond = beyond_caps(machine, jobs, self.unit)
        if any(marks.any() for marks in beyond.values()):
            too_large |= {f"with more {name} than a limit allows": int(marks.sum()) for name, marks in beyond.items()}
            jobs = jobs.filter(~np.any(list(beyond.values()), axis=0))
        too_large = {reason: count for reason, count in too_large.items() if count}
        if not jobs["reported"].any():
            raise SimulationError(f"The machine fits none of the jobs: {describe(too_large)}.")
        jobs = _with_longest_time(jobs, machine)
        notes = [*notes, *_notes_on_time(jobs, machine), *_notes_on_unused_groups(jobs, machine)]
        left_out = dict(Counter(self.left_out) + Counter(too_large))
        return replace(self, jobs=jobs, cpus=cpus, left_out=left_out, notes=list(dict.fromkeys(notes)), machine=machine)

    def jittered(self, seed: int) -> Selection:
        """With each arrival up to a minute later."""
        delays = np.random.default_rng(seed).integers(0, _JITTER_SECONDS + 1, self.jobs.height)
        return replace(self, jobs=self.jobs.with_columns(col("arrival") + delays).sort("arrival", maintain_order=True))


def select(history: pl.DataFrame, cpus: int | None, priorities: Mapping[str, int]) -> Selection:
    """Of one cluster's history. Jobs that arrive in one second keep their order. Columns beyond COLUMNS are kept."""
    notes, unit = [], _unit_of(history)
    if unit != CPU:
        sizes = col("nodes" if unit == NODE else "gpus")
        history = history.with_columns(cpus=sizes, cpus_requested=sizes, cluster_cpus=None)
        notes.append(f"The log has no CPU counts, so sizes are in {unit}s, also in --cpus and a pool's cpus.")
    if cpus is None:
        cpus, origin = _size_of_machine(history, unit)
        notes.append(f"The machine's size is {origin}. Change it with --cpus.")
    if not (history["limit_seconds"] > 0).any() and (longest := history.select(col("run_seconds").max()).item()):
        history = history.with_columns(limit_seconds=pl.lit(longest, pl.Int64))
        notes.append(f"The log has no time limits, so each job's is the longest run, {units.duration(longest)}.")
    obstacles = _obstacles(cpus, unit)
    first = pl.coalesce(pl.when(holds).then(pl.lit(index, pl.Int8)) for index, holds in enumerate(obstacles.values()))
    obstacle = history.select(first).to_series()
    left_out = {reason: count for index, reason in enumerate(obstacles) if (count := int((obstacle == index).sum()))}
    if not obstacle.has_nulls():
        raise SimulationError(f"No job can be simulated: {describe(left_out) or 'there are none'}.")
    if cut := history.select(((col("run_seconds") > col("limit_seconds")) & obstacle.is_null()).sum()).item():
        notes.append(f"{units.counted(cut, 'job')} ran past the time limit in the log, and here end at it.")
    if strangers := sorted(priorities.keys() - set(history["queue"].unique())):
        notes.append(f"queue_priorities names {', '.join(strangers)}, but no job is in such a queue.")
    limit = col("limit_seconds").clip(upper_bound=_LONGEST_SECONDS)
    jobs = history.with_columns(
        arrival=_ARRIVAL.dt.epoch("s"),
        cpus=_SIZE,
        unit=pl.lit(unit, UNITS),
        level=_priority_level(priorities),
        limit_seconds=limit,
        run_seconds=pl.min_horizontal("run_seconds", limit),
    ).drop("cluster", "scheduler", "cluster_cpus", "state", "submit_time", "eligible_time", "start_time")
    jobs = jobs.drop("cpus_requested").filter(obstacle.is_null())
    return Selection(
        jobs if jobs["arrival"].is_sorted() else jobs.sort("arrival", maintain_order=True), cpus, left_out, notes
    )


def has_cpu_counts(history: pl.DataFrame) -> bool:
    return bool(history.select((_SIZE > 0).any()).item())


def _unit_of(history: pl.DataFrame) -> str:
    """Without CPU counts, jobs are sized by their GPUs if nearly all have some and those tell more than the nodes."""
    if has_cpu_counts(history) or "nodes" not in history.columns:
        return CPU
    nodes, gpus = (history[name].fill_null(0) for name in ("nodes", "gpus"))
    if (gpus > nodes).any() and (gpus > 0).sum() >= _NEARLY_ALL * int((nodes > 0).sum()):
        return GPU
    return NODE if (nodes > 0).any() else CPU


def _counted_in(machine: Machine, unit: str) -> Machine:
    """Let each node have as many `cpus` as it has of this unit."""
    if unit == CPU:
        return machine
    groups = {
        name: msgspec.structs.replace(group, cpus=max(1, group.gpus) if unit == GPU else 1)
        for name, group in machine.nodes.items()
    }
    return msgspec.structs.replace(machine, nodes=groups)


def _with_longest_time(jobs: pl.DataFrame, machine: Machine) -> pl.DataFrame:
    """Add `longest_seconds`, if any job asks for more than its queue allows."""
    jobs = jobs.drop("longest_seconds", strict=False)
    if not machine.has_time_limits:
        return jobs
    of_queue = {name: rules.max_time_hours for name, rules in machine.queues.items() if rules.max_time_hours}
    own = col("queue").replace_strict(of_queue, default=None, return_dtype=pl.Float64)
    hours = pl.min_horizontal(own, pl.lit(machine.max_time_hours, pl.Float64))
    limited = jobs.with_columns(longest_seconds=(hours * 3600).round().cast(pl.Int64))
    return limited if (limited["limit_seconds"] > limited["longest_seconds"]).any() else jobs


def _notes_on_time(jobs: pl.DataFrame, machine: Machine) -> Iterator[str]:
    if "longest_seconds" in jobs.columns:
        asked, ran = ((jobs[name] > jobs["longest_seconds"]).sum() for name in ("limit_seconds", "run_seconds"))
        pieces = (
            f" Of these, {ran:,} really ran longer. They run in pieces that each wait their turn, and are taken to "
            "resume from a checkpoint without losing work."
        )
        lowered = f"max_time_hours lowers the time limit of {units.counted(int(asked), 'job')}."
        yield lowered + pieces if ran else lowered


def _notes_on_unused_groups(jobs: pl.DataFrame, machine: Machine) -> Iterator[str]:
    """A log has the type of GPU that a job got, so new nodes of another type would get no GPU job unnoticed."""
    if not machine.names_hardware:
        return
    wishes = jobs.filter(col("gpus") > 0).select("queue", "unsuited").unique().rows()
    reached = {name for wish in wishes for name in suited_groups(machine, *wish)}
    served = {name for queue, _ in wishes for name in machine.groups_of(queue) if machine.nodes[name].gpus}
    if unused := sorted(served - reached):
        yield (
            f"No GPU job may use the nodes {', '.join(unused[:10])}, which lack the jobs' features or type of GPU. "
            "Add to their features or gpu_models what they can stand in for."
        )


def describe(left_out: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())


def _obstacles(cpus: int, unit: str) -> dict[str, pl.Expr]:
    """A job counts under the first that holds."""
    return {
        "still pending or running": col("state").is_in(["pending", "running"]),
        "without a run time": col("run_seconds").is_null(),
        "with a run time of 0": col("run_seconds") <= 0,
        "without a submit time": _ARRIVAL.is_null(),
        "without a time limit": col("limit_seconds").fill_null(0) <= 0,
        f"without a {unit} count": _SIZE.fill_null(0) <= 0,
        _TOO_LARGE: pl.max_horizontal("cpus", "cpus_requested") > cpus,
    }


def _priority_level(priorities: Mapping[str, int]) -> pl.Expr:
    """0 for the lowest of the priorities, 1 for the next, and so on. A queue that has none has priority 0."""
    levels = sorted({0, *priorities.values()})
    by_queue = {queue: levels.index(priority) for queue, priority in priorities.items()}
    return col("queue").replace_strict(by_queue, default=levels.index(0), return_dtype=pl.Int32)


def _size_of_machine(history: pl.DataFrame, unit: str) -> tuple[int, str]:
    if stated := history.select(col("cluster_cpus").max()).item():
        return stated, "what the log states"
    if found := size_from_use(history, unit):
        return found
    if history.select((_ARRIVAL.is_not_null() & (col("run_seconds") > 0) & (_SIZE > 0)).any()).item():
        raise SimulationError("The log has no start times to tell the machine's size from. Give it with --cpus.")
    raise SimulationError(
        "No job can be simulated: none has a submit time, a run time and a count of CPUs, nodes or GPUs."
    )
