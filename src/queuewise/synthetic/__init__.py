"""A synthetic cluster history, for the demo and the benchmarks. The same seed gives the same history."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator
from importlib import resources

from queuewise.synthetic.io import series_lines
from queuewise.synthetic.queueing import schedule
from queuewise.synthetic.sacct import sacct_lines
from queuewise.synthetic.use import gpu_jobs, use_lines
from queuewise.synthetic.workload import SyntheticJob, submissions


def synthetic_log(days: int = 90, seed: int = 1) -> Iterator[str]:
    """The lines that `sacct --parsable2` would print for a made-up cluster, in UTC."""
    return synthetic_files(days, seed)[0]


def example_files(configuration_name: str) -> tuple[str, str]:
    """That cluster's slurm.conf, and scenarios that look for it under this name."""
    quoted = json.dumps(configuration_name, ensure_ascii=False)
    return _text_of("slurm.conf"), _text_of("scenarios.toml").replace('"slurm.conf"', quoted)


def example_settings() -> str:
    return _text_of("queuewise.toml")


def _text_of(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def synthetic_files(days: int, seed: int) -> tuple[Iterator[str], Iterator[str]]:
    """Those lines, and then those of its I/O series."""
    jobs = _scheduled(days, chance := random.Random(seed))
    return sacct_lines(jobs, chance), series_lines(jobs, random.Random(seed))


def monitored_files(days: int, seed: int) -> tuple[Iterator[str], Iterator[str], Iterator[str]]:
    """Give those two with the newer GPU nodes' jobs in the log, and then the series of CPUs, memory and GPUs.

    The log must be read first, since writing it gives the jobs their ids and nodes.
    """
    older = _scheduled(days, chance := random.Random(seed))
    jobs = older + gpu_jobs(days, random.Random(seed))
    return (
        sacct_lines(jobs, chance),
        series_lines(older, random.Random(seed)),
        use_lines(jobs, days, random.Random(seed)),
    )


def _scheduled(days: int, chance: random.Random) -> list[SyntheticJob]:
    jobs = submissions(days, chance)
    schedule(jobs)
    return jobs
