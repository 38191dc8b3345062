"""`queue` against squeue, on a real Slurm with 50,000 waiting jobs. It needs root, and what the tests' Slurm needs."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from measuring import BIN, measure, target
from support import private_slurm

JOBS, RUNS = 50_000, 9
# The scheduler rests, so that neither command waits for it.
CONFIGURATION = """
MaxJobCount=100000
SchedulerParameters=defer,bf_interval=600,sched_interval=600
PriorityType=priority/multifactor
PriorityWeightJobSize=1000
"""


def against_squeue(label, *arguments):
    commands = (
        ["squeue"],
        [sys.executable, "-c", "import polars, deltalake"],
        [BIN / "queuewise", "queue", *arguments],
    )
    runs = [[measure(*command)[0] for command in commands] for _ in range(RUNS)]
    squeue, start, ours = map(median, zip(*runs, strict=True))
    detail = f"{ours:.2f} s; squeue takes {squeue:.2f} s, and Python's start {start:.2f} s"
    target(f"{label}, less Python's start, times squeue", (ours - start) / squeue, "<=", 3, detail)


def listing(folder):
    program = folder / "submit_many"
    subprocess.run(["gcc", "-o", program, Path(__file__).with_name("submit_many.c"), "-lslurm"], check=True)
    with private_slurm(40, {"extra.conf": CONFIGURATION}) as slurm:
        os.environ |= {"SLURM_CONF": str(slurm / "etc/slurm.conf"), "QUEUEWISE_STORE": str(folder / "store")}
        subprocess.run([program, str(JOBS), "1", "2", "7", "8", "9", "10"], check=True)
        against_squeue("`queue`", "--quiet")
        against_squeue("`queue --format json`, which explains every job", "--quiet", "--format=json")
        measure(BIN / "queuewise", "collect", "--since=1d", "--quiet")
        against_squeue("`queue` with a store", "--quiet")
        # The sandbox gives up before it has cancelled so many, and the running ones would outlive it.
        subprocess.run(["scontrol", "update", "partition=batch", "state=down"], check=True)
        subprocess.run(["scancel", "--state=running"], check=True)


BENCHMARKS = {"listing": listing}
