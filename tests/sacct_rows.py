"""Rows of sacct for made-up jobs."""

import itertools
from datetime import datetime, timedelta

from queuewise.jobs.units import duration

HEADER = (
    "JobID|User|Account|Partition|JobName|State|Submit|Start|End|Elapsed|Timelimit|ReqCPUS|AllocTRES|NTasks|TotalCPU|"
    "TRESUsageInTot|SubmitLine\n"
)
IDS = itertools.count(1)


def job(
    *,
    name="run",
    user="user1",
    account="lab",
    queue="batch",
    state="COMPLETED",
    day=0,
    hours=2,
    limit=3,
    cpus=8,
    asked=None,
    busy=7.5,
    gib=8,
    used=6.0,
    gpus=0,
    model=None,
    gpu_use=None,
    gpu_gib=None,
    tasks=1,
    nodes=1,
    line="sbatch run.sh",
):
    """By default, a job that no finding objects to. It starts `day` days into 2025."""
    number, elapsed = next(IDS), duration(hours * 3600)
    start = datetime(2025, 1, 1) + timedelta(days=day)
    end = "Unknown" if state == "RUNNING" else f"{start + timedelta(seconds=round(hours * 3600)):%FT%T}"
    times = f"{start:%FT%T}|{start:%FT%T}|{end}|{elapsed}"
    cpu = "" if busy is None else duration(busy * hours * 3600)
    usage = [f"mem={used * 1024:.0f}M"] if used else []
    usage += [] if gpu_use is None else [f"gres/gpuutil={gpu_use * 100 * gpus:.0f}"]
    usage += [] if gpu_gib is None else [f"gres/gpumem={gpu_gib}G"]
    held = f"cpu={cpus},mem={gib}G,node={nodes},gres/gpu={gpus}" + (f",gres/gpu:{model}={gpus}" if model else "")
    return (
        f"{number}|{user}|{account}|{queue}|{name}|{state}|{times}|{duration(limit * 3600)}|{asked or cpus}|{held}||"
        f"{cpu}||{line}\n{number}.0||||x|{state}|{times}||||{tasks}|{cpu}|{','.join(usage)}|\n"
    )


def runs(count=12, first_day=0, **alike):
    """One a day."""
    return [job(day=first_day + day, **alike) for day in range(count)]


def id_of(rows):
    return rows.partition("|")[0]
