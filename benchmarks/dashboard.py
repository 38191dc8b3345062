"""The dashboard under load, on three million synthetic jobs."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from daemons import STAFF, Daemon
from logs import store_of
from measuring import target, watch_memory
from serve import questions, timed_call

import queuewise

JOBS, BROWSERS, SECONDS, DEADLINE_MS = 3_000_000, 20, 60, 500


def fetch(daemon, path, headers=STAFF):
    began = time.perf_counter()
    status = daemon.call(path, headers=headers, seconds=600).status
    return time.perf_counter() - began, status


def budgets_for(store):
    """Return settings that give each account twice the hours that it has used."""
    rows = queuewise.summarize_usage(queuewise.Source(store=store), "account").drop_nulls("account")
    return "".join(
        f'[budgets."{account}"]\ncore_hours = {2 * hours}\nstart = 2020-01-01\n'
        for account, hours in rows.select("account", "core_hours").rows()
    )


def crowd(daemon, users, question):
    """Half are staff, and half are users who come for the first time. Each reads a page for a second."""
    end = time.monotonic() + SECONDS

    def browse(number):
        chance, visits = random.Random(number), []
        headers = STAFF if number % 2 else {"X-Remote-User": users[number], "X-Queuewise-Proxy-Secret": "test-secret"}
        paths = ["/", "/efficiency", "/findings", "/usage", "/behavior", "/findings?page=2", "/usage?by=queue"]
        paths.append("/budget")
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


def under_load(folder):
    store = store_of(folder, JOBS, trained=True, varied=True)
    question, peak, done = questions(store), [0, 0], threading.Event()
    users = sorted({json.loads(question())["username"] for _ in range(200)})
    (settings := folder / "budgets.toml").write_text(budgets_for(store))
    daemon = Daemon(folder, "--store", store, "--config", settings, PATH="/nowhere")
    threading.Thread(target=watch_memory, args=(daemon.process.pid, peak, done), daemon=True).start()
    with daemon:
        target("peak GB while the predictions' history loads", peak[1] / 1000, "<=", 2, "with the loader")
        peak[:] = 0, 0
        crowd(daemon, users, question)
        target("peak GB of the daemon and its workers", peak[1] / 1000, "<=", 2, "shared pages counted once")
    done.set()


BENCHMARKS = {"crowd": under_load}
