"""Write the synthetic jobs, with their steps, as sacct prints them."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Iterator

from queuewise.jobs.units import duration
from queuewise.synthetic.queueing import PARTITIONS, nodes_of
from queuewise.synthetic.workload import SyntheticJob

FIELDS = (
    *("JobID", "JobIDRaw", "Cluster", "User", "Group", "Account", "Partition", "QOS", "JobName", "State", "ExitCode"),
    *("Submit", "Eligible", "Start", "End", "Elapsed", "Timelimit", "NNodes", "NCPUS", "NTasks", "ReqCPUS", "ReqMem"),
    *("ReqTRES", "AllocTRES", "NodeList", "TotalCPU", "UserCPU", "SystemCPU", "MaxRSS", "TRESUsageInTot"),
    *("TRESUsageOutTot", "WorkDir", "SubmitLine", "UID"),
)
_FIRST_ID = 100_000
# Scripts go wrong at once, and programs crash later. sacct shows the statuses 139 and 134 as 11 and 6.
_EARLY_FAILURES, _LATE_FAILURES = ("1:0", "127:0", "1:0", "2:0", "1:0"), ("1:0", "11:0", "6:0")
_EARLY_SECONDS = 240

_Row = dict[str, object]


def sacct_lines(jobs: list[SyntheticJob], chance: random.Random) -> Iterator[str]:
    yield "|".join(FIELDS) + "\n"
    for raw_id, job in enumerate(jobs, _FIRST_ID):
        for row in _rows(job, job.number or raw_id, chance):
            yield "|".join([str(row.get(field, "")) for field in FIELDS]) + "\n"


def _rows(job: SyntheticJob, raw_id: int, chance: random.Random) -> list[_Row]:
    habit, partition, start = job.habit, PARTITIONS[job.habit.queue], job.start or job.submit
    nodes = len(nodes_of(job))
    first = habit.node or chance.randint(1, partition.nodes - nodes + 1)
    job.number, job.first_node = raw_id, first
    gpus = f"gres/gpu:{habit.gpu_model}={habit.gpus},gres/gpu={habit.gpus}," if habit.gpus else ""
    resources = f"cpu={job.cpus},{gpus}mem={job.cpus * habit.gib_per_cpu}G,node={nodes}"
    job_id = str(raw_id) if job.task is None else f"{raw_id - job.task}_{job.task}"
    shared: _Row = {
        "Cluster": "synthetic",
        "Account": habit.account,
        "ExitCode": _exit_code(job),
        **dict.fromkeys(("Submit", "Eligible", "Start"), _stamp(start)),
        "End": _stamp(start + job.run_seconds),
        "Elapsed": duration(job.run_seconds),
        "NNodes": nodes,
        **dict.fromkeys(("NCPUS", "ReqCPUS"), job.cpus),
        "AllocTRES": resources,
        "NodeList": partition.prefix + (f"{first:02}" if nodes == 1 else f"[{first:02}-{first + nodes - 1:02}]"),
    }
    cpu_seconds = job.cpu_use * job.cpus * job.run_seconds
    uid = 1000 + int(job.user[4:])
    own = shared | _cpu_times(cpu_seconds) | {
        "JobID": job_id,
        "JobIDRaw": raw_id,
        "User": job.user,
        "Group": habit.account,
        "Partition": habit.queue,
        "QOS": "normal",
        "JobName": job.name,
        "State": f"CANCELLED by {uid if raw_id % 10 else 0}" if job.state == "CANCELLED" else job.state,
        "UID": uid,
        **dict.fromkeys(("Submit", "Eligible"), _stamp(job.submit)),
        "Timelimit": duration(job.limit_seconds),
        "ReqMem": f"{job.cpus * habit.gib_per_cpu}G",
        **dict.fromkeys(("ReqTRES", "AllocTRES"), f"billing={job.cpus},{resources}"),
        "WorkDir": f"/scratch/{job.user}/{habit.name}",
        "SubmitLine": f"sbatch {habit.name}.sh",
    }  # fmt: skip

    def step(suffix: str, name: str, tasks: int, works: bool) -> _Row:
        kib = int(job.memory_use * job.cpus * habit.gib_per_cpu * 2**20) if works else chance.randrange(900, 9000)
        cpu, moved = (cpu_seconds, int(cpu_seconds * chance.uniform(1e3, 1e5))) if works else (0, 0)
        gpu_mib, gpu_percent = (habit.gpu_mib, round(job.gpu_use * 100 * habit.gpus)) if works else (0, 0)
        gpu = f",gres/gpumem={gpu_mib}M,gres/gpuutil={gpu_percent}" if gpus else ""
        return shared | _cpu_times(cpu) | {
            "JobID": f"{job_id}.{suffix}",
            "JobIDRaw": f"{raw_id}.{suffix}",
            "JobName": name,
            "State": "COMPLETED" if suffix == "extern" else "CANCELLED" if job.state == "TIMEOUT" else job.state,
            "NTasks": tasks,
            "MaxRSS": f"{math.ceil(kib / tasks * (1.05 if tasks > 1 else 1))}K",
            "TRESUsageInTot": f"cpu={duration(int(cpu))},energy=0,fs/disk={moved}{gpu},mem={kib}K,pages=0,vmem={kib}K",
            "TRESUsageOutTot": f"energy=0,fs/disk={moved // 3}",
        }  # fmt: skip

    steps = [step("batch", "batch", 1, not habit.mpi), step("extern", "extern", nodes, False)]
    return [own, *steps, *([step("0", habit.name, job.cpus, True)] if habit.mpi else [])]


def _exit_code(job: SyntheticJob) -> str:
    if job.state == "FAILED":
        codes = _EARLY_FAILURES if job.run_seconds < _EARLY_SECONDS else _LATE_FAILURES
        return codes[job.number % len(codes)]
    return "0:125" if job.state == "OUT_OF_MEMORY" else "0:0"


def _cpu_times(seconds: float) -> _Row:
    def text(part: float) -> str:
        return (
            duration(int(part))
            if part >= 3600 or part == 0
            else f"{int(part) // 60:02}:{int(part % 60 * 1000) / 1000:06.3f}"
        )

    return {"TotalCPU": text(seconds), "UserCPU": text(seconds * 0.98), "SystemCPU": text(seconds * 0.02)}


def _stamp(epoch_seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch_seconds))
