"""`measure` against asking a real Prometheus job by job, as Jobstats does. The day and its series are synthetic."""

import heapq
import itertools
import json
import math
import os
import random
from collections import defaultdict
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple
from urllib.parse import urlencode

import requests
from measuring import command, target, timed
from monitoring import GIB, MIB, Gpu, Use, cgroup_exporter, gpu_exporter, lines, load_file, selector, serving

import queuewise

JOBS, CLUSTER, SCRAPE_SECONDS = 20_000, "tiger", 30
MIDNIGHT, DAY = int(datetime(2025, 3, 4, tzinfo=UTC).timestamp()), 86400
NODE_CPUS, NODE_GPUS = 64, 4
# Prometheus joins its blocks of two hours into ones of 6, and then of 18.
BLOCK_HOURS = 18


class Job(NamedTuple):
    number: int
    start: int
    end: int
    cpus: int
    """On each node."""
    nodes: dict[str, list[int]]
    """The GPUs that it has on each."""


def day_of_jobs():
    """Jobs that end within one day, each on the first nodes that have room for it."""
    chance, wanted = random.Random(1), []
    for _ in range(JOBS):
        end = MIDNIGHT + chance.randrange(DAY)
        start = end - min(round(chance.lognormvariate(math.log(1200), 1.7)) + 1, DAY)
        gpus = chance.choices([0, 1, 2, 4], [75, 18, 3, 4])[0]
        cpus = 8 * gpus or chance.choices([1, 4, 16, NODE_CPUS], [40, 25, 15, 20])[0]
        fills_a_node = cpus == NODE_CPUS or gpus == NODE_GPUS
        wanted.append(
            (start, end, cpus, gpus, chance.choices([1, 2, 4, 16], [60, 22, 14, 4])[0] if fills_a_node else 1)
        )
    free_cpus, free_gpus, running = defaultdict(lambda: NODE_CPUS), defaultdict(lambda: set(range(NODE_GPUS))), []
    for number, (start, end, cpus, gpus, count) in enumerate(sorted(wanted), 1_000_000):
        while running and running[0][0] < start:
            _, ended = heapq.heappop(running)
            for node, held in ended.nodes.items():
                free_cpus[node] += ended.cpus
                free_gpus[node].update(held)
        names = (f"{'gpu' if gpus else 'cpu'}{index:04}" for index in itertools.count())
        roomy = (node for node in names if free_cpus[node] >= cpus and len(free_gpus[node]) >= gpus)
        job = Job(
            number, start, end, cpus, {node: sorted(free_gpus[node])[:gpus] for node in itertools.islice(roomy, count)}
        )
        for node, held in job.nodes.items():
            free_cpus[node] -= cpus
            free_gpus[node].difference_update(held)
        heapq.heappush(running, (end, job))
        yield job


def sacct_log(jobs):
    yield "JobID|JobIDRaw|Cluster|User|Account|Partition|State|Submit|Start|End|AllocTRES|NodeList\n"
    for number, start, end, cpus, nodes in jobs:
        total, gpus = cpus * len(nodes), sum(map(len, nodes.values()))
        times = "|".join(f"{datetime.fromtimestamp(time, UTC):%FT%T}" for time in (start, start, end))
        held = f"cpu={total},mem={4 * total}G,node={len(nodes)}" + (f",gres/gpu={gpus}" if gpus else "")
        owner = f"user{number % 300}|lab{number % 30}"
        yield f"{number}|{number}|{CLUSTER}|{owner}|batch|COMPLETED|{times}|{held}|{','.join(nodes)}\n"


def scraped(job, node, start, end, **use):
    offset = random.Random(node).randrange(SCRAPE_SECONDS * 1000) / 1000
    return Use(job, node, start, end, cluster=CLUSTER, step_seconds=SCRAPE_SECONDS, offset_seconds=offset, **use)


def job_series(job):
    """Every amount that is used changes with every scrape, so nothing is cheap to send or to keep."""
    chance = random.Random(job.number)
    cpu, memory, gpu = chance.uniform(0.2, 1), chance.uniform(0.05, 0.9), chance.choice([0, 0.2, 0.5, 0.9, 0.9])

    def near(level, unit):
        return lambda _: round(level * chance.uniform(0.7, 1) / unit) * unit

    for node, held in job.nodes.items():
        use = scraped(
            str(job.number),
            node,
            job.start,
            job.end,
            cores=near(cpu * job.cpus, 1e-6),
            cpus=job.cpus,
            memory_used_bytes=near(memory * job.cpus * 4 * GIB, 16384),
            memory_bytes=job.cpus * 4 * GIB,
            gpus=[
                Gpu(index, near(gpu, 0.01), near(memory * 80 * GIB, 2 * MIB), watts=near(80 + 300 * gpu, 0.001))
                for index in held
            ],
        )
        # The exporter leaves out steps by default.
        yield from cgroup_exporter(use, steps=False) + gpu_exporter(use)


def free_gpu_series(jobs):
    """The exporter also reports a GPU between its jobs."""
    runs = defaultdict(list)
    for job in jobs:
        for node, held in job.nodes.items():
            for index in held:
                runs[node, index].append((job.start, job.end))
    for node, index in itertools.product(sorted({node for node, _ in runs}), range(NODE_GPUS)):
        free_from = MIDNIGHT - DAY
        for start, end in [*runs[node, index], (MIDNIGHT + DAY, None)]:
            yield from gpu_exporter(scraped("", node, free_from, start, gpus=[Gpu(index, 0, 512 * MIB, watts=60)]))
            free_from = end


def blocks_of(jobs, folder):
    """Loading takes minutes, so the blocks are kept."""
    blocks = Path(os.environ["QUEUEWISE_BENCHMARK_STORES"]) / f"prometheus-{JOBS}"
    if not blocks.exists():
        seconds = BLOCK_HOURS * 3600
        numbers = range((MIDNIGHT - DAY) // seconds, (MIDNIGHT + DAY) // seconds + 1)
        paths = {number: folder / f"samples-{number}" for number in numbers}
        with ExitStack() as stack:
            files = {number: stack.enter_context(path.open("w")) for number, path in paths.items()}
            for name, labels, samples in itertools.chain(*map(job_series, jobs), free_gpu_series(jobs)):
                for number, some in itertools.groupby(samples, key=lambda sample: sample[0] // seconds):
                    files[number].writelines(lines(selector(name, labels), ((at, round(x, 6)) for at, x in some)))
            for file in files.values():
                file.write("# EOF\n")
        loading = blocks.with_suffix(f".{os.getpid()}")
        for path in paths.values():
            load_file(path, loading, BLOCK_HOURS)
            path.unlink()
        loading.rename(blocks)
    return blocks


def jobstats_queries(job):
    """Those of its faster setting, for a GPU exporter that has the label `jobid`."""
    run = job.end - job.start
    on_gpus = f"{{cluster='{CLUSTER}',jobid='{job.number}'}}"
    whole = f"{{cluster='{CLUSTER}',jobid='{job.number}',step='',task=''}}"
    rss = f"cgroup_memory_rss_bytes{whole}"
    queries = {
        "memory_limit": f"max_over_time(cgroup_memory_total_bytes{whole}[{run}s])",
        "memory": f"max_over_time((({rss}+cgroup_memory_shmem_bytes{whole}) or 1*{rss})[{run}s:])",
        "cpu": f"max_over_time(cgroup_cpu_total_seconds{whole}[{run}s])",
        "cpus": f"max_over_time(cgroup_cpus{whole}[{run}s])",
    }
    if any(job.nodes.values()):
        busy = f"nvidia_gpu_duty_cycle{on_gpus} or (nvidia_gpu_graphics_util_percent{on_gpus} * 100)"
        queries |= {
            "gpu_memory_limit": f"max_over_time(nvidia_gpu_memory_total_bytes{on_gpus}[{run}s:])",
            "gpu_memory": f"max_over_time(nvidia_gpu_memory_used_bytes{on_gpus}[{run}s:])",
            "gpu": f"avg_over_time(({busy})[{run}s:])",
        }
    return queries if run >= 2 * SCRAPE_SECONDS else {}


def as_jobstats(url, form):
    return requests.get(f"{url}/api/v1/query", form).json()


def with_bare_client(url, form):
    """Much of the baseline's time goes to `requests`, and to the compression that it asks of the server."""
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("GET", f"/api/v1/query?{urlencode(form)}")
        return json.load(connection.getresponse())


def ask_job_by_job(ask, url, jobs):
    """Jobstats' start for each job, its sacct and its storing are left out."""
    answers = {}
    for job in jobs:
        for name, query in jobstats_queries(job).items():
            reply = ask(url, {"query": query, "time": job.end})
            answers[job.number, name] = [float(one["value"][1]) for one in reply["data"]["result"]]
    return answers


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def check(source, jobs, answers):
    """Both must have done the work: every job of ten minutes has figures, and they are alike."""
    rows = queuewise.run_sql(source, "SELECT raw_id, cpu_seconds, gpu_utilization FROM jobs").rows()
    ours = {number: figures for number, *figures in rows}
    for job in jobs:
        if job.end - job.start >= 600:
            cpu_seconds, gpu_utilization = ours[job.number]
            assert math.isclose(cpu_seconds, sum(answers[job.number, "cpu"]), rel_tol=0.15), job
            if any(job.nodes.values()):
                assert math.isclose(gpu_utilization, mean(answers[job.number, "gpu"]) / 100, abs_tol=0.1), job


def day(folder):
    jobs = list(day_of_jobs())
    (folder / "jobs.txt").write_text("".join(sacct_log(jobs)))
    # The flag keeps the server from joining blocks while it is timed.
    with serving(blocks_of(jobs, folder), f"--storage.tsdb.max-block-duration={BLOCK_HOURS}h") as url:
        (config := folder / "queuewise.toml").write_text(f'[monitoring]\nprometheus_url = "{url}"\n')

        def measured(store):
            command("ingest", folder / "jobs.txt", "--store", store, "--timezone=UTC")
            before = size_of(store)
            return *command("measure", "--store", store, "--config", config), size_of(store) - before

        runs = [measured(folder / "first")]
        theirs, answers = timed(ask_job_by_job, as_jobstats, url, jobs)
        runs.append(measured(folder / "second"))
        bare, _ = timed(ask_job_by_job, with_bare_client, url, jobs)
        runs.append(measured(folder / "third"))
    check(queuewise.Source(store=folder / "first"), jobs, answers)
    seconds, peaks, sizes = zip(*runs, strict=True)
    detail = f"{median(seconds):.1f} s against {theirs:.0f} s for {len(answers):,} queries"
    target(f"`measure` of {JOBS:,} jobs, times asking job by job", median(seconds) / theirs, "<=", 0.1, detail)
    target("times the same queries from a bare HTTP client", median(seconds) / bare, detail=f"{bare:.0f} s")
    target("the peak of `measure`, GB", max(peaks) / 1e9, "<=", 1)
    target("what the store grows by, kB for each job", max(sizes) / JOBS / 1e3, "<=", 5)


BENCHMARKS = {"day": day}
