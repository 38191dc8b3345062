"""Replace what could identify a person with pseudonyms, and drop what is not known to be safe."""

from __future__ import annotations

import hmac
from collections.abc import Callable
from functools import cache

import polars as pl
from polars import col

from queuewise.exporting.renumbering import renumbered
from queuewise.jobs.nodes import nodes_in

# A column that is in none of these lists is dropped, so a new one is private until someone decides otherwise.
_SAFE = (
    *("scheduler", "attempt", "state", "exit_code", "exit_signal", "started", "resized"),
    *("submit_time", "eligible_time", "start_time", "end_time", "wait_seconds", "queued_seconds", "run_seconds"),
    *("limit_seconds", "nodes", "cpus", "gpus", "memory_bytes", "billing", "cpus_requested", "tasks", "notify"),
    *("steps_missing", "memory_estimated", "cpu_seconds", "user_cpu_seconds", "memory_used_bytes"),
    *("node_memory_used_bytes", "gpu_utilization", "gpu_memory_used_bytes", "read_bytes", "write_bytes"),
    *("energy_joules", "gpu_model", "category", "cluster_cpus", "cluster_timezone"),
    *("scheduler_version", "hit_cpu_limit", "gpu_shared", "memory_resource", "parallel_steps", "interactive"),
    *("memory_is_lower_bound", "gpu_utilization_is_peak", "implausible"),
    *("cluster_nodes", "step_memory_per_cpu_bytes", "gpus_in_use", "lowered_limit_seconds", "limit_restored"),
    *("end_reason", "cancelled_by", "failed_steps", "step_exit_code", "step_exit_signal"),
    *("gpus_never_busy", "busiest_gpu_utilization", "one_gpu_memory_used_bytes", "one_gpu_memory_bytes"),
    *("gpu_series_shared", "gpu_starved_seconds", "measured_nodes", "idle_nodes", "idle_end_seconds"),
    *("partly_seen_gpus", "partly_seen_gpu_utilization"),
)
_PSEUDONYMS = {
    "username": "user",
    "group_name": "group",
    "account": "account",
    "name": "job",
    "work_dir": "path",
    "row_key": "row",
}
# A queue is often named after a research group.
_PSEUDONYMS |= {name: name for name in ("cluster", "queue", "qos")} | {"science_field": "field"}
_IDS, _NUMBERS = ("job_id", "array_id"), ("job_number", "raw_id")
# What follows the number in the id of an array's task, or of a job's part.
_TASK = r"^(?:[_+.-][0-9]{1,9}|\[[0-9]{0,9}\])$"


def anonymized(jobs: pl.DataFrame, key: bytes) -> pl.DataFrame:
    """The same name gets the same pseudonym under one key, in every export. Without the key it cannot be guessed."""

    @cache
    def pseudonym(kind: str, name: str) -> str:
        return f"{kind}-{hmac.digest(key, f'{kind}:{name}'.encode(), 'sha256')[:8].hex()}"

    def node_list(_: str, text: str) -> str:
        return ",".join(pseudonym("node", node) for node in nodes_in(text))

    replacers: dict[str, Callable[[str, str], str]] = {
        **dict.fromkeys(_PSEUDONYMS, lambda column, name: pseudonym(_PSEUDONYMS[column], name)),
        "node_list": node_list,
    }

    def replaced(texts: pl.Series, replace: Callable[[str, str], str]) -> pl.Series:
        distinct = texts.drop_nulls().unique()
        names = pl.Series([replace(texts.name, text) for text in distinct], dtype=pl.String)
        return texts.replace_strict(distinct, names, default=None, return_dtype=pl.String)

    def new_ids(ids: pl.Series) -> pl.Series:
        """The leading number is renumbered. What follows it stays only if it is known to be a task or a part."""
        parts = ids.str.extract_groups(r"(?s)^(?<number>0|[1-9][0-9]*)(?<rest>.*)$").struct.unnest()
        parts = parts.with_columns(
            renumbered(parts["number"].cast(pl.Int64, strict=False), key),
            has_tasks=jobs["scheduler"].is_not_null() | jobs["array_id"].is_not_null(),
        )
        is_plain = col("number").is_not_null() & (
            (col("rest") == "") | (col("rest").str.contains(_TASK) & col("has_tasks"))
        )
        odd = parts.select(pl.when(~is_plain).then(ids)).to_series()
        names = pl.lit(replaced(odd, lambda _, text: pseudonym("id", text)))
        plain = pl.when(is_plain).then(pl.format("{}{}", "number", "rest"))
        return parts.select(pl.coalesce(plain, pl.format("{}-{}", "number", names), names).alias(ids.name)).to_series()

    changed = {
        # Without a priority plugin, Slurm counts it down from job to job.
        "priority": jobs["priority"].clear(jobs.height),
        **{name: replaced(jobs[name], replace) for name, replace in replacers.items()},
        **{name: new_ids(jobs[name]) for name in _IDS},
        **{name: renumbered(jobs[name], key) for name in _NUMBERS},
    }
    return jobs.select(changed.get(name, name) for name in jobs.columns if name in (*changed, *_SAFE))
