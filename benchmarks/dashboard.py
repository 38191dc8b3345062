"""The dashboard against its targets in docs/performance.md, on five million synthetic jobs."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
from daemons import STAFF, Daemon
from logs import add_io, store_of
from measuring import command, target, watch_memory
from serve import questions, timed_call

from queuewise.synthetic import synthetic_log

JOBS, BROWSERS, SECONDS, DEADLINE_MS = 5_000_000, 20, 60, 500
PAGES = {
    **{"/": "account", "/efficiency": "account", "/efficiency?by=user": "username", "/efficiency?by=job": "job_id"},
    **{
        "/findings": "name",
        "/usage": "account",
        "/behavior": "username",
        "/rule?rule=IF(cpu_user<0.2,2,1)": "category",
    },
    **{"/job?job_id=2500000": "job_id", "/metrics": "account", "/io": "job_id", "/whatif": "account"},
    **{"/predict?time=60&user=user01_1": "username"},
}


def bare_seconds(store, key):
    began = time.perf_counter()
    hours = pl.col("run_seconds") * pl.col("cpus") / 3600
    pl.scan_parquet(list(store.glob("jobs/*=*/*.parquet"))).group_by(key).agg(hours.sum(), pl.len()).collect()
    return time.perf_counter() - began


def fetch(daemon, path, headers=STAFF):
    began = time.perf_counter()
    status = daemon.call(path, headers=headers, seconds=600).status
    return time.perf_counter() - began, status


def crowd(daemon, users, question):
    """Half are staff, and half are users who come for the first time. Each reads a page for a second."""
    end = time.monotonic() + SECONDS

    def browse(number):
        chance, visits = random.Random(number), []
        headers = STAFF if number % 2 else {"X-Remote-User": users[number], "X-Queuewise-Proxy-Secret": "test-secret"}
        paths = ["/", "/efficiency", "/findings", "/usage", "/behavior", "/findings?page=2", "/usage?by=queue"]
        while time.monotonic() < end:
            visits.append(fetch(daemon, chance.choice(paths), headers))
            time.sleep(1)
        return visits

    with ThreadPoolExecutor(BROWSERS) as pool:
        browsing, connection, predictions = pool.map(browse, range(BROWSERS)), daemon.connect(over_socket=True), []
        while time.monotonic() < end:
            predictions.append(timed_call(connection, "/api/v1/predict", question()))
            time.sleep(0.02)
        visits = [visit for some in browsing for visit in some]
    median, longest = np.quantile([seconds for seconds, _ in visits], [0.5, 1])
    errors = sum(answer[1] != 200 for answer in (*visits, *predictions))
    target(
        f"errors, {BROWSERS} browsers",
        errors,
        "<=",
        0,
        f"{len(visits)} pages, median {median:.3f} s, longest {longest:.0f} s",
    )
    p99, longest = 1000 * np.quantile([answer[0] for answer in predictions], [0.99, 1])
    target(
        "the longest prediction meanwhile, ms", longest, "<=", DEADLINE_MS, f"p99 {p99:.0f} ms of {len(predictions)}"
    )


def pages(folder):
    add_io(folder, store := store_of(folder, JOBS, trained=True))
    (log := folder / "log").write_text("".join(synthetic_log()))
    (scenario := folder / "scenario.toml").write_text("scenarios.larger.cpus = 2000")
    command("whatif", log, "--scenario", scenario, "--save=larger", "--store", store)
    question, peak, done = questions(store), [0, 0], threading.Event()
    users = sorted({json.loads(question())["username"] for _ in range(200)})
    daemon = Daemon(folder, "--store", store, PATH="/nowhere")
    threading.Thread(target=watch_memory, args=(daemon.process.pid, peak, done), daemon=True).start()
    with daemon:
        target("peak GB while the predictions' history loads", peak[1] / 1000, "<=", 2, "with the loader")
        peak[:] = 0, 0
        for path, key in PAGES.items():
            (first, status), (again, _), bare = fetch(daemon, path), fetch(daemon, path), bare_seconds(store, key)
            assert status == 200, path
            detail = f"{1000 * again:.0f} ms; at first {first:.1f} s, {first / bare:.0f} times"
            target(f"`{path}`, again, times the bare group-by", again / bare, "<=", 3, detail)
        crowd(daemon, users, question)
        target("peak GB of the daemon and its workers", peak[1] / 1000, "<=", 2, "shared pages counted once")
    done.set()


BENCHMARKS = {"pages": pages}
