"""Ask a live Slurm all that bears on its queue, at once, and make sense of the answers."""

from __future__ import annotations

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.errors import SchedulerError
from queuewise.jobs.live_queue import QUEUE, LiveQueue
from queuewise.readers.slurm.accounting import read_accounting, relevant_part
from queuewise.readers.slurm.allowances import Allowances
from queuewise.readers.slurm.calls import QueueCall
from queuewise.readers.slurm.commands import UNKNOWN_JOB, Slurm
from queuewise.readers.slurm.configuration import Configuration
from queuewise.readers.slurm.hardware import NODES_LAYOUT, read_hardware
from queuewise.readers.slurm.queue import listed_jobs, priority_parts

_IS_WAITING = col("state") == "pending"


class Survey(NamedTuple):
    """Slurm's answers, in a form that can be stored."""

    cluster: str
    seen_at: int
    jobs: pl.DataFrame
    texts: Mapping[str, str]
    """What the commands other than squeue and sprio printed."""
    is_whole: bool = True


def survey(slurm: Slurm, squeue: QueueCall | None = None, *, sees_all: bool = False) -> Survey:
    """Ask for the jobs, the settings and the machine. Only slurmdbd's part may be missing.

    `squeue` may have been started already. A caller who `sees_all` jobs need not have that checked.
    """
    seen_at, show = int(time.time()), ["scontrol", "--all", *slurm.cluster_option, "show"]
    with nullcontext(squeue) if squeue else QueueCall(slurm.cluster) as call, ThreadPoolExecutor(5) as pool:
        asked = {
            "config": pool.submit(lambda: slurm.controller_text),
            "qos": pool.submit(lambda: slurm.qos_text),
            "partitions": pool.submit(slurm.answer, [*show, "partitions"]),
            "reservations": pool.submit(slurm.answer, [*show, "reservations"]),
            "nodes": pool.submit(slurm.answer, ["sinfo", "--all", *slurm.cluster_option, *NODES_LAYOUT]),
        }
        jobs = listed_jobs(call, slurm.timeout_seconds)
        return _survey_of(slurm, seen_at, jobs, {name: answer.result() for name, answer in asked.items()}, sees_all)


def glance(slurm: Slurm, number: int) -> Survey:
    """Ask for one job or array alone."""
    seen_at = int(time.time())
    try:
        with QueueCall(slurm.cluster, f"--jobs={number}") as call:
            jobs = listed_jobs(call, slurm.timeout_seconds)
    except SchedulerError as error:
        if UNKNOWN_JOB not in str(error):
            raise
        jobs = QUEUE.to_frame()
    return _survey_of(slurm, seen_at, jobs, {}, sees_all=False)


def _survey_of(slurm: Slurm, seen_at: int, jobs: pl.DataFrame, texts: Mapping[str, str], sees_all: bool) -> Survey:
    cluster = slurm.cluster or slurm.setting("ClusterName")
    is_whole = sees_all or "jobs" not in slurm.setting("PrivateData") or Allowances(slurm).may_raise_limits()
    return Survey(cluster, seen_at, jobs.with_columns(cluster=pl.lit(cluster)), texts, is_whole)


def with_accounting(slurm: Slurm, seen: Survey, waiting: pl.DataFrame) -> Survey:
    """Add the limits and fair shares that bear on these jobs, if Slurm tells them."""
    if waiting.height and "slurmdbd" in slurm.setting("AccountingStorageType"):
        with suppress(SchedulerError):
            text = relevant_part(slurm.show("assoc_mgr", "flags=assoc,qos"), set(waiting["username"]))
            return seen._replace(texts={**seen.texts, "accounting": text})
    return seen


def with_priorities(slurm: Slurm, seen: Survey, raw_ids: pl.Series | None = None) -> Survey:
    """Add the parts of the priority of these waiting jobs, or of all, if Slurm tells them."""
    count = seen.jobs.filter(_IS_WAITING).height if raw_ids is None else len(raw_ids)
    if count and "multifactor" in slurm.setting("PriorityType"):
        with suppress(SchedulerError):
            return seen._replace(jobs=seen.jobs.update(priority_parts(slurm, raw_ids), on="raw_id"))
    return seen


def in_full(slurm: Slurm, seen: Survey) -> Survey:
    return with_priorities(slurm, with_accounting(slurm, seen, seen.jobs.filter(_IS_WAITING)))


def as_live_queue(seen: Survey) -> LiveQueue:
    given, texts = Configuration(), seen.texts
    if not texts:
        return LiveQueue(seen.cluster, seen.seen_at, seen.jobs, seen.is_whole)
    for what in ("config", "partitions", "reservations"):
        given.add_text(texts[what], "scontrol")
    settings = {name.lower(): value for name, value in Slurm.settings_in(texts["config"]).items()}
    return LiveQueue(
        *(seen.cluster, seen.seen_at, seen.jobs, seen.is_whole),
        hardware=read_hardware(given, texts["nodes"], texts["qos"], settings.get("privatedata", "")),
        accounting=read_accounting(texts.get("accounting", "")),
        settings=settings,
        partitions={record["name"]: record for record in given.records["partition"]},
    )
