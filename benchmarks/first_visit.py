"""The first request for each page after an ingest, against one bare Polars group-by over the same jobs."""

import os
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import median

import polars as pl
from daemons import Daemon
from dashboard import budgets_for, fetch
from logs import add_io, later_logs, store_of
from measuring import BIN, command, judged, measure, row, target, timed

ROUNDS, ADDED_JOBS = 5, 1000
# The last commit that kept no summaries.
BASELINE = "eaf6566"
PAGES = (
    *("/", "/efficiency", "/efficiency?by=user", "/efficiency?by=job", "/findings"),
    *("/io", "/behavior", "/job?job_id=2500000", "/rule", "/whatif", "/metrics"),
)
KEYS = ("month", "day", "quarter", "year", "cluster", "account", "user", "group", "queue", "qos", "gpu_model")
ACCOUNTING_PAGES = (*(f"/usage?by={by}" for by in (*KEYS, "user,month", "account,day", "account&tree=true")), "/budget")
COMMANDS = ("efficiency", "usage", "findings")


def bare_group_by(store):
    files = [max(month.glob("*.parquet")) for month in store.glob("jobs/*=*")]
    hours = pl.col("run_seconds") * pl.col("cpus") / 3600
    pl.scan_parquet(files, hive_partitioning=False).group_by("account").agg(hours.sum(), pl.len()).collect()


def wait_until_idle(daemon):
    """The daemon loads its predictions' history anew after an ingest, and two cores cannot do that unnoticed."""

    def ticks():
        children = " ".join(path.read_text() for path in daemon_tasks.glob("*/children")).split()
        return {pid: (daemon_tasks.parents[1] / pid / "stat").read_text().split()[13:15] for pid in children}

    daemon_tasks, before = Path(f"/proc/{daemon.process.pid}/task"), None
    while (now := ticks()) != before:
        before = now
        time.sleep(2)


def baseline(folder):
    """Return a function that runs a command of that commit, and gives its seconds."""
    source = subprocess.run(["git", "archive", BASELINE, "src"], check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
    subprocess.run([BIN / "python", "-m", "compileall", "-q", folder / "src"], check=True)
    return lambda *arguments: measure(BIN / "queuewise", *arguments, "--quiet", PYTHONPATH=os.fspath(folder / "src"))[0]


def as_format_1(store, copy):
    """Return a copy that the baseline opens."""
    shutil.copytree(store, copy, ignore=shutil.ignore_patterns("summaries", "io", "*.caution"))
    (copy / "format.json").write_text('{"version":1}')
    return copy


def first_visit(daemon, store, page, settings=""):
    # This empties the caches, so that no page gains from the one before it.
    (store / "queuewise.toml").write_text(f"# {page} {time.time()}\n{settings}")
    seconds, status = fetch(daemon, page)
    assert status == 200, page
    return seconds


def against_the_group_by(pages, bare, most):
    row({"page": "the bare group-by", "seconds": f"{bare:.2f}", f"times that, at most {most}": 1})
    for page, seconds in pages.items():
        ratio = judged(seconds / bare, most=most, text=f"{seconds / bare:.1f}")
        row({"page": f"`{page}`", "seconds": f"{seconds:.2f}", f"times that, at most {most}": ratio})


def accounting(folder):
    """The pages on usage and budgets, at a site that has rates."""
    store = store_of(folder, 10_000_000, varied=True)
    settings = "rates = { core_hour = 0.02, core_watts = 5, gpu_watts = 300 }\n" + budgets_for(store)
    with Daemon(folder, "--store", store, "--poll-seconds=3600", PATH="/nowhere") as daemon:
        fetch(daemon, "/whatif")
        wait_until_idle(daemon)
        pages = {
            page: median(first_visit(daemon, store, page, settings) for _ in range(ROUNDS)) for page in ACCOUNTING_PAGES
        }
        against_the_group_by(pages, timed(bare_group_by, store, runs=ROUNDS)[0], 3)


def first_visits(jobs, most, folder):
    add_io(folder, store := store_of(folder, jobs, varied=True))
    logs, seconds = later_logs(folder, jobs, ROUNDS, ADDED_JOBS), {name: [] for name in ("ingest", "bare", *PAGES)}
    before, old_store = baseline(folder), as_format_1(store, folder / "old")
    old_ingest = median(before("ingest", log, "--store", old_store) for log in logs)
    with Daemon(folder, "--store", store, "--poll-seconds=3600", PATH="/nowhere") as daemon:
        fetch(daemon, "/whatif")
        for log in logs:
            seconds["ingest"].append(command("ingest", log, "--store", store)[0])
            wait_until_idle(daemon)
            seconds["bare"].append(timed(bare_group_by, store, runs=3)[0])
            for page in PAGES:
                seconds[page].append(first_visit(daemon, store, page))
    took = {name: median(times) for name, times in seconds.items()}
    against_the_group_by({page: took[page] for page in PAGES}, took["bare"], most)
    detail = f"{took['ingest']:.1f} s against {old_ingest:.1f} s; the longest took {max(seconds['ingest']):.1f} s"
    target(
        f"adding {ADDED_JOBS:,} jobs, times as long as without summaries", took["ingest"] / old_ingest, "<=", 2, detail
    )
    for name in COMMANDS:
        ours, theirs = median(command(name, "--store", store)[0] for _ in range(3)), before(name, "--store", old_store)
        target(
            f"`{name}`, times as fast as without summaries",
            theirs / ours,
            detail=f"{ours:.1f} s against {theirs:.1f} s",
        )


BENCHMARKS = {
    "ten": partial(first_visits, 10_000_000, 3),
    "three": partial(first_visits, 3_000_000, 8),
    "accounting": accounting,
}
