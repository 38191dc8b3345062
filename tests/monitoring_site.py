"""A made-up site for `measure`: jobs with every oddity, their log, a plain loop over their samples, and a proxy."""

import itertools
import math
import re
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from monitoring import GIB, MIB, Gpu, Use

MINUTE, HOUR = 60, 3600
NOON = int(datetime(2025, 2, 28, 12, tzinfo=UTC).timestamp())
# What DCGM gives for a field that it cannot read: as a 32-bit integer, a 64-bit one, and a float.
BLANKS = (0x7FFFFFF0, 0x7FFFFFFFFFFFFFF0, 2**47)


@dataclass(frozen=True)
class Attempt:
    job_id: str
    start: int
    end: int
    nodes: list[str]
    gpus: int
    """On each node."""
    uses: list[Use]
    """What the exporters saw. It may begin before the run, and end after it."""
    raw_id: str
    sluid: str = ""
    state: str = "COMPLETED"
    cluster: str = "tiger"


def wave(high, seed, unit):
    """Values up to `high` that differ from scrape to scrape, and from seed to seed."""
    return lambda seconds: round(high * (0.55 + 0.45 * math.sin(seconds / 97 + seed)) / unit) * unit


def busy_gpu(index, seed, **other):
    amounts = wave(1 - seed % 7 / 10, seed, 0.01), wave(8 * GIB, seed + 1, MIB)
    return replace(Gpu(index, *amounts, watts=wave(400, seed + 2, 0.001)), **other)


def attempt(job_id, nodes, start=0, seconds=HOUR, gpus=1, use=None, **other):
    """A busy job that starts so long after noon. `use` changes what the exporters saw on each of its nodes."""
    start, raw_id, nodes = NOON + start, other.pop("raw_id", job_id), nodes.split()
    uses = []
    for number, node in enumerate(nodes):
        seed = int(raw_id) + start % 1009 + 3 * number
        cards = [busy_gpu(index, seed + index) for index in range(gpus)]
        amounts = {"cores": wave(4, seed, 0.001), "memory_used_bytes": wave(6 * GIB, seed + 5, MIB), "gpus": cards}
        uses.append(replace(Use(raw_id, node, start, start + seconds, **amounts), **use or {}))
    return Attempt(job_id, start, start + seconds, nodes, gpus, uses, raw_id, **other)


def sharing(job_id, start):
    """The jobs on this node have the same GPU, and so see the same values at the same time."""
    card = busy_gpu(0, 1)
    later = {name: _later(getattr(card, name), start) for name in ("busy", "memory_used_bytes", "watts")}
    return attempt(job_id, "shared", start, use={"gpus": [replace(card, **later)]})


def _later(function, delay):
    return lambda seconds: function(seconds + delay)


def on_slice(job_id, instance):
    card = busy_gpu(2, instance, instance=instance, memory_bytes=10 * GIB, watts=wave(400, 0, 0.001))
    return attempt(job_id, "sliced", use={"gpus": [card]})


def spoilt(function, value):
    return lambda seconds: value if seconds in (600, 1800) else function(seconds)


IDLE_GPU = Gpu(0, busy=0, memory_used_bytes=0, watts=60)
IDLE = {"cores": 0, "gpus": [IDLE_GPU]}
SMALL = {"cpus": 1, "cores": 0.5, "gpus": [busy_gpu(1, 1, memory_bytes=40 * GIB)]}
SLUID = "sEKNKTV3WPV500"
CASES = {
    "two nodes": [attempt("100", "a1 a2", 7, 2 * HOUR + 4, gpus=2)],
    "jitter": [attempt("101", "b1", use={"jitter_seconds": 0.9, "offset_seconds": 29.5})],
    "counter resets": [attempt("102", "b2", use={"resets": [700, 2000, 2025]})],
    "gaps": [attempt("103", "b3", 0, 3 * HOUR, use={"gaps": [(900, 1000), (5000, 5400)], "resets": [5200]})],
    "a shared GPU": [sharing("104", 0), sharing("9105", 20 * MINUTE)],
    "a requeue on the same node": [attempt("106", "c1", state="REQUEUED"), attempt("106", "c1", HOUR + 10)],
    "a requeue elsewhere": [attempt("107", "c2", state="NODE_FAIL"), attempt("107", "c3", HOUR + 130)],
    "a reused id": [attempt("108", "c4"), attempt("108", "c4", 20 * HOUR, 30 * MINUTE)],
    "an id reused for a smaller job": [attempt("118", "c5"), attempt("118", "c5", 20 * HOUR, use=SMALL)],
    "array tasks": [attempt("109_1", "d1", raw_id="110"), attempt("109_2", "d1", 2 * HOUR, raw_id="109")],
    "a SLUID": [attempt("111", "d2", sluid=SLUID, use={"job": SLUID})],
    "slices": [on_slice("112", 1), on_slice("113", 2)],
    "samples outside the run": [attempt("114", "e1", 2 * HOUR, use={"start": NOON + HOUR, "end": NOON + 4 * HOUR})],
    "a long run into the next month": [attempt("115", "e2", 11, 27 * HOUR, use={"step_seconds": 60, "resets": [5e4]})],
    "no GPU": [attempt("116", "e3", gpus=0)],
    "infinity": [attempt("119", "e5", use={"gpus": [busy_gpu(0, 1, watts=spoilt(wave(400, 1, 1), math.inf))]})],
    "NaN": [attempt("117", "e4", use={"gpus": [busy_gpu(0, 1, busy=spoilt(wave(1, 1, 0.01), math.nan))]})],
}
TRULY_IDLE = attempt("200", "f0", use=IDLE)
# Nothing holds this job to its one CPU.
UNCONFINED = attempt("209", "f9", gpus=0, use={"cpus": 1})
UNKNOWN = {
    "missing": replace(attempt("201", "f1"), uses=[]),
    "stale": attempt("202", "f2", use=IDLE | {"gaps": [(30 * MINUTE, HOUR + 1)]}),
    "late": attempt("203", "f3", use=IDLE | {"gaps": [(0, 30 * MINUTE)]}),
    "with a hole": attempt("204", "f4", use=IDLE | {"gaps": [(10 * MINUTE, 50 * MINUTE)]}),
    "with one sample": attempt("205", "f5", use=IDLE | {"gaps": [(0, 1800), (1801, HOUR + 1)]}),
    "with two samples": attempt("206", "f6", use=IDLE | {"gaps": [(1, HOUR)]}),
    "only NaN": attempt("207", "f7", use={"cores": math.nan, "gpus": [replace(IDLE_GPU, busy=math.nan)]}),
}
ONE_GPU_UNSEEN = attempt("210", "g1", gpus=2, use={"gpus": [busy_gpu(0, 1)]})
ONE_NODE_UNSEEN = replace(attempt("211", "g2"), nodes=["g2", "g3"])
ATTEMPTS = [*itertools.chain(*CASES.values()), *UNKNOWN.values()]
ATTEMPTS += [TRULY_IDLE, UNCONFINED, ONE_GPU_UNSEEN, ONE_NODE_UNSEEN]


def sacct_log(attempts, steps=False):
    """With `steps`, it has Slurm's own figures of use."""
    rows = [
        "JobID|JobIDRaw|SLUID|Cluster|User|Partition|State|Submit|Start|End|AllocTRES|NodeList|NTasks|TotalCPU|"
        "TRESUsageInTot"
    ]
    for one in attempts:
        times = "|".join(f"{datetime.fromtimestamp(at, UTC):%FT%T}" for at in (one.start - 5, one.start, one.end))
        if one.state == "RUNNING":
            times = f"{times.rpartition('|')[0]}|Unknown"
        count = len(one.nodes)
        held = f"cpu={4 * count},mem={8 * count}G,node={count}" + (f",gres/gpu={one.gpus * count}" if one.gpus else "")
        run, cpu = f"{one.state}|{times}|{held}|{','.join(one.nodes)}", "00:10:00" if steps else ""
        rows.append(f"{one.job_id}|{one.raw_id}|{one.sluid}|{one.cluster}|user1|batch|{run}||{cpu}|")
        if steps:
            usage = f"mem=100M,gres/gpuutil={100 * one.gpus * count},gres/gpumem=1G"
            rows.append(f"{one.job_id}.0|{one.raw_id}.0||{one.cluster}|||{run}|{count}|{cpu}|{usage}")
    return "\n".join([*rows, ""])


def within(samples, start, end):
    return [(time, value) for time, value in samples if start <= time <= end and math.isfinite(value)]


def of_gauge(samples):
    """The mean and the peak."""
    values = [value for _, value in samples]
    return (sum(values) / len(values), max(values)) if values else None


def of_counter(samples):
    """The mean rate and the highest."""
    total, rates = 0, []
    for (earlier, before), (time, value) in itertools.pairwise(samples):
        increase = value - before if value >= before else value
        total += increase
        rates.append(increase / (time - earlier))
    return (total / (samples[-1][0] - samples[0][0]), max(rates)) if rates else None


def plain_loop(one, cpus=True):
    """The mean and the peak for each node, GPU and metric of an attempt. Without `cpus`, only GPUs are watched."""
    figures = {}
    for use in one.uses:
        if cpus:
            figures[use.node, None, "cpu"] = of_counter(within(use.cpu_seconds(), one.start, one.end))
            figures[use.node, None, "memory"] = of_gauge(within(use.gauge(use.memory_used_bytes), one.start, one.end))
        for gpu in use.gpus:
            name = str(gpu.index) if gpu.instance is None else f"{gpu.index}.{gpu.instance}"
            for metric, amount in {
                "gpu": gpu.busy,
                "gpu_memory": gpu.memory_used_bytes,
                "gpu_power": gpu.watts,
            }.items():
                figures[use.node, name, metric] = of_gauge(within(use.gauge(amount), one.start, one.end))
    return {key: found for key, found in figures.items() if found}


@dataclass
class Reply:
    status: int
    body: bytes
    kind: str = "application/json"
    length: int | None = None
    """What the header promises, if that is not the truth."""


@dataclass
class Proxy:
    url: str = ""
    requests: list = field(default_factory=list)
    """The path, body and headers of each."""
    change: object = None
    """A function of the real reply, which gives the one to send."""

    def queries(self):
        forms = (parse_qs(body or urlsplit(path).query) for path, body, _ in self.requests)
        return [query for form in forms for query in form.get("query", [])]

    def was_asked_for(self, one):
        return any(re.search(rf"\b{one.raw_id}\b", query) for query in self.queries())


@contextmanager
def proxy(prometheus_url, tls=None):
    """A server on loopback that passes each request on, as one in front of a site's Prometheus does."""
    front = Proxy()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            front.requests.append((self.path, body.decode(), self.headers))
            with closing(HTTPConnection(prometheus_url.removeprefix("http://"))) as real:
                real.request(self.command, self.path, body, {"Content-Type": self.headers.get("Content-Type", "")})
                answer = real.getresponse()
                reply = Reply(answer.status, answer.read())
            reply = front.change(reply) if front.change else reply
            with suppress(OSError):
                self.send_response(reply.status)
                self.send_header("Content-Type", reply.kind)
                self.send_header("Content-Length", str(reply.length or len(reply.body)))
                self.end_headers()
                self.wfile.write(reply.body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        front.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield front
        finally:
            server.shutdown()
