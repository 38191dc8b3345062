"""A real Prometheus on loopback, and the series that each exporter would have given it for a made-up job.

    use = Use("101", "n1", start, start + 3600, cores=3.5, gpus=[Gpu(0, busy=lambda seconds: seconds < 600)])
    with prometheus(jobstats(use)) as url:
        ...

Each amount is a number, or a function of the seconds since the job's start. Where that gives None, there is no sample.
"""

import json
import random
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from support import require, until

MIB, GIB = 2**20, 2**30
Amount = float | Callable[[float], float | None] | None


class Series(NamedTuple):
    name: str
    labels: dict[str, str]
    samples: list[tuple[float, float]]
    """Seconds since 1970, to the millisecond, and values."""


@dataclass(frozen=True)
class Gpu:
    index: int
    busy: Amount = 0.8
    """From 0 to 1."""
    memory_used_bytes: Amount = 10 * GIB
    memory_bytes: float = 80 * GIB
    watts: Amount = 250
    model: str = "NVIDIA A100-SXM4-80GB"
    instance: int | None = None
    """The number of a MIG slice, which then has the `profile`."""
    profile: str = "1g.10gb"


@dataclass(frozen=True)
class Use:
    """What one attempt did on one node. With the job "", it is what the node's GPUs did without a job."""

    job: str
    """The raw id, or the SLUID."""
    node: str
    start: float
    end: float
    cores: Amount = 3.5
    cpus: int = 4
    memory_used_bytes: Amount = 2 * GIB
    memory_bytes: float = 8 * GIB
    gpus: Sequence[Gpu] = ()
    cluster: str = ""
    """The label `cluster`, if the site attaches one."""
    step_seconds: float = 30
    offset_seconds: float = 0
    jitter_seconds: float = 0
    gaps: Sequence[tuple[float, float]] = ()
    """Periods without a scrape, in seconds since the start."""
    resets: Sequence[float] = ()
    """When the CPU counter begins again at 0, in seconds since the start."""

    def times(self):
        """A node is scraped at the offset after each multiple of the step, and is as late for each of its jobs."""
        for number in range(int(self.start // self.step_seconds) - 1, int(self.end // self.step_seconds) + 1):
            late = random.Random(f"{self.node} {number}").uniform(0, self.jitter_seconds) if self.jitter_seconds else 0
            time = round(number * self.step_seconds + self.offset_seconds + late, 3)
            if self.start <= time <= self.end and not any(low <= time - self.start < high for low, high in self.gaps):
                yield time

    def gauge(self, amount, scale=1):
        values = ((time, _at(amount, time - self.start)) for time in self.times())
        return [(time, value * scale) for time, value in values if value is not None]

    def cpu_seconds(self, scale=1):
        """The counter. `cores` at a scrape is how many were busy since the one before."""
        samples, total, before = [], 0, 0
        for time, cores in self.gauge(self.cores):
            now = time - self.start
            for reset in self.resets:
                if before < reset <= now:
                    total, before = 0, reset
            total, before = total + cores * (now - before), now
            samples.append((time, total * scale))
        return samples

    def target(self, port):
        """The labels that Prometheus itself attaches."""
        return {"instance": f"{self.node}:{port}", "job": f"port-{port}", "cluster": self.cluster}


def _at(amount, seconds):
    return amount(seconds) if callable(amount) else amount


def jobstats(use):
    return cgroup_exporter(use) + gpu_exporter(use)


def cgroup_exporter(use, shmem=0.25, steps=True):
    """Jobstats' exporter. `shmem` is that share of the memory, or None for a release that does not tell it."""
    series = []
    parts = [("", "", 1), ("batch", "", 0.125), ("0", "", 0.875), ("0", "0", 0.875)]
    for step, task, share in parts if steps else parts[:1]:
        labels = use.target(9306) | {"jobid": use.job, "step": step, "task": task}
        metrics = {
            "cgroup_cpu_total_seconds": use.cpu_seconds(share),
            "cgroup_cpus": use.gauge(use.cpus),
            "cgroup_memory_rss_bytes": use.gauge(use.memory_used_bytes, share * (1 - (shmem or 0))),
            # This one includes the page cache.
            "cgroup_memory_used_bytes": use.gauge(use.memory_bytes, share),
            "cgroup_memory_total_bytes": use.gauge(use.memory_bytes),
        }
        if shmem is not None:
            metrics["cgroup_memory_shmem_bytes"] = use.gauge(use.memory_used_bytes, share * shmem)
        series += [Series(name, labels, samples) for name, samples in metrics.items()]
    return series


def gpu_exporter(use, labelled=True):
    """Jobstats' exporter. Older releases are not `labelled`, and name the job only in the gauge nvidia_gpu_jobId."""
    series = []
    for gpu in use.gpus:
        card = use.target(9445) | {"minor_number": str(gpu.index), "uuid": _uuid(use, gpu), "name": gpu.model}
        card |= {"ordinal": str(gpu.index)} if labelled else {}
        labels = card | ({"jobid": use.job, "userid": use.job and "1000"} if labelled else {})
        metrics = {
            "memory_used_bytes": use.gauge(gpu.memory_used_bytes),
            "memory_total_bytes": use.gauge(gpu.memory_bytes),
            "power_usage_milliwatts": use.gauge(gpu.watts, 1000),
        }
        if gpu.instance is None:
            metrics["duty_cycle"] = use.gauge(gpu.busy, 100)
            if "H100" in gpu.model:
                # From Hopper on, a whole card has both measures, and they differ.
                metrics["graphics_util_percent"] = use.gauge(gpu.busy, 0.9)
        else:
            metrics["graphics_util_percent"] = use.gauge(gpu.busy)
            labels |= {"GPU_I_ID": str(gpu.instance), "uuid": f"MIG-{use.node}-{gpu.index}-{gpu.instance}"}
            labels["name"] = f"{gpu.model} MIG {gpu.profile}"
            # The card is listed beside its slices, and belongs to no job.
            series.append(Series("nvidia_gpu_memory_total_bytes", card, use.gauge(80 * GIB)))
        if use.job.isdigit() or not labelled:
            metrics["jobId"] = use.gauge(int(use.job or 0))
        series += [Series(f"nvidia_gpu_{name}", labels, samples) for name, samples in metrics.items()]
    return series


def dcgm(use, labelled=True, host_label="Hostname"):
    """NVIDIA's exporter. Only a site that maps GPUs to jobs has it `labelled`. Newer releases write `hostname`."""
    series = []
    for gpu in use.gpus:
        labels = use.target(9400) | {
            "gpu": str(gpu.index),
            "UUID": _uuid(use, gpu),
            "pci_bus_id": f"00000000:{gpu.index + 7:02X}:00.0",
            "device": f"nvidia{gpu.index}",
            "modelName": gpu.model,
            host_label: use.node,
            "hpc_job": use.job if labelled else "",
        }
        used = use.gauge(gpu.memory_used_bytes, 1 / MIB)
        metrics = {
            "DEV_FB_USED": used,
            "DEV_FB_FREE": [(time, gpu.memory_bytes / MIB - value) for time, value in used],
            "DEV_POWER_USAGE": use.gauge(gpu.watts),
        }
        if gpu.instance is None:
            metrics |= {"DEV_GPU_UTIL": use.gauge(gpu.busy, 100), "PROF_GR_ENGINE_ACTIVE": use.gauge(gpu.busy, 0.9)}
        else:
            labels |= {"GPU_I_ID": str(gpu.instance), "GPU_I_PROFILE": gpu.profile}
            metrics["PROF_GR_ENGINE_ACTIVE"] = use.gauge(gpu.busy)
        series += [Series(f"DCGM_FI_{name}", labels, samples) for name, samples in metrics.items()]
    return series


def ceems(use, gpu_share=1):
    """CEEMS' exporter, and NVIDIA's beside it. A job with shards has a `gpu_share` below 1."""
    labels = use.target(9010) | {"manager": "slurm", "uuid": use.job, "hostname": use.node}
    metrics = {
        "cpu_user_seconds_total": use.cpu_seconds(0.75),
        "cpu_system_seconds_total": use.cpu_seconds(0.25),
        "cpus": use.gauge(use.cpus),
        "memory_rss_bytes": use.gauge(use.memory_used_bytes),
        # This one includes the page cache.
        "memory_used_bytes": use.gauge(use.memory_bytes),
        "memory_total_bytes": use.gauge(use.memory_bytes),
    }
    series = [Series(f"ceems_compute_unit_{name}", labels, samples) for name, samples in metrics.items()]
    for gpu in use.gpus:
        device = {"index": str(gpu.index), "hindex": f"{use.node}/gpu-{gpu.index}", "gpuuuid": _uuid(use, gpu)}
        device["gpuiid"] = "" if gpu.instance is None else str(gpu.instance)
        series.append(Series("ceems_compute_unit_gpu_index_flag", labels | device, use.gauge(gpu_share)))
    # The scrape configuration in CEEMS' manual renames these two labels.
    renamed = {"UUID": "gpuuuid", "GPU_I_ID": "gpuiid"}
    return (series if use.job else []) + [
        one._replace(labels={renamed.get(name, name): value for name, value in one.labels.items()})
        for one in dcgm(use, labelled=False)
    ]


def _uuid(use, gpu):
    return f"GPU-{use.cluster}{use.node}-{gpu.index}"


def selector(name, labels):
    """To Prometheus, an empty label is no label."""
    pairs = (f"{label}={json.dumps(value, ensure_ascii=False)}" for label, value in sorted(labels.items()) if value)
    return f"{name}{{{','.join(pairs)}}}"


def lines(name, samples):
    """promtool cuts a time off at the millisecond, so a fifth of one is added to keep it from falling short."""
    return (f"{name} {float(value)} {time + 2e-4:.4f}\n" for time, value in samples)


def load(series, folder):
    """Write Prometheus' blocks into the folder. Series with the same name and labels are one, and the later wins."""
    merged = defaultdict(dict)
    for name, labels, samples in series:
        merged[selector(name, labels)].update(samples)
    with tempfile.NamedTemporaryFile("w") as file:
        for name, samples in merged.items():
            file.writelines(lines(name, sorted(samples.items())))
        file.write("# EOF\n")
        file.flush()
        load_file(file.name, folder, block_hours=500)


def load_file(path, folder, block_hours):
    """Load an OpenMetrics file, which promtool reads anew for each block."""
    require(shutil.which("promtool"), "needs Debian's prometheus installed: see CONTRIBUTING.md")
    command = ["promtool", "tsdb", "create-blocks-from", "--quiet", f"--max-block-duration={block_hours}h"]
    subprocess.run([*command, "openmetrics", path, folder], check=True)


@contextmanager
def serving(blocks, *flags):
    """The address of a Prometheus that answers from a copy of the blocks in that folder."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(blocks, folder / "data")
        (folder / "config").touch()
        log = folder / "log"
        command = [
            "prometheus",
            f"--config.file={folder / 'config'}",
            f"--storage.tsdb.path={folder / 'data'}",
            "--storage.tsdb.retention.time=100y",
            "--web.listen-address=127.0.0.1:0",
            *flags,
        ]
        with log.open("w") as output, subprocess.Popen(command, stderr=output) as server:
            try:
                until(lambda: server.poll() is not None or "Server is ready" in log.read_text())
                assert server.poll() is None, log.read_text()
                yield "http://" + until(lambda: re.search(r'"Listening on" address=(\S+)', log.read_text()))[1]
            finally:
                server.kill()


@contextmanager
def prometheus(series, *flags):
    """The address of a Prometheus that has these series. A flag is one such as --query.max-samples=1000."""
    with tempfile.TemporaryDirectory() as blocks:
        load(series, blocks)
        with serving(blocks, *flags) as url:
            yield url
