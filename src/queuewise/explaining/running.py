"""Explain running jobs: how long they have run, when they should end, and what they have used so far."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.explaining.words import Clock, Job, for_distinct, seconds
from queuewise.jobs import units
from queuewise.jobs.measures import CPU_EFFICIENCY, GPU_UTILIZATION, MEMORY_EFFICIENCY, ratio
from queuewise.jobs.schema import TEXT
from queuewise.jobs.trust import DOUBT

_STATES = {
    "SUSPENDED": "It is suspended, by staff or for a job of a higher priority, and its clock stands still.",
    "STOPPED": "It was stopped with a signal, and keeps its CPUs.",
    "CONFIGURING": "Its nodes are being started or prepared.",
    "POWER_UP_NODE": "Its nodes are being switched on.",
    "COMPLETING": "It has ended, and Slurm is cleaning up its nodes.",
    "STAGE_OUT": "It has ended, and its files are being copied out of the burst buffer.",
}
_NEARLY_FULL = 0.9


def explain_running(jobs: pl.DataFrame, clock: Clock) -> pl.DataFrame:
    """Add `explanation` to running jobs that have their `end_time_predicted`."""
    is_under_way = ~col("slurm_state").is_in(list(_STATES)).fill_null(False)
    jobs = jobs.with_columns(pl.when(is_under_way).then("end_time_predicted"))
    timed = jobs.with_columns(ends=seconds("end_time_predicted"))
    keys = ["slurm_state", "run_seconds", "limit_seconds", "ends", "prediction_basis"]
    return for_distinct(timed, keys, lambda job: ("\n".join(_progress(clock, job)),), {"explanation": TEXT})


def _progress(clock: Clock, job: Job) -> Iterator[str]:
    if state := _STATES.get(job["slurm_state"]):
        yield state
        return
    run, limit, ends = job["run_seconds"] or 0, job["limit_seconds"], job["ends"]
    yield f"It has run for {units.span(run)}" + (f" of its {units.span(limit)}." if limit else ", with no time limit.")
    latest = clock.now + limit - run if limit else None
    if latest and latest <= clock.now:
        yield "It is past its time limit, so Slurm may end it at any moment."
    elif latest and (ends is None or ends >= latest - 60):
        yield f"We expect it to run until its limit, which ends it at {clock.at(latest)}."
    elif ends:
        stop = f" Its limit ends it at {clock.at(latest)}." if latest else ""
        yield f"Given how long it has run, we expect it to end around {clock.at(ends)}.{stop}"
    else:
        yield "We cannot tell when it will end."


def with_use_so_far(jobs: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Add what sstat shows of the running steps to what the accounting has of those that have ended.

    The jobs have their measures already. Those of the jobs in `steps` are replaced.
    """
    joined = jobs.join(steps.with_columns(is_seen=True), on="raw_id", how="left", suffix="_now", maintain_order="left")
    is_seen = col("is_seen") & (col("state") == "running")

    def if_seen(**values: pl.Expr) -> dict[str, pl.Expr]:
        return {name: pl.when(is_seen).then(value).otherwise(name) for name, value in values.items()}

    # A mean from the GPUs' series is better than Slurm's latest sample.
    has_mean = col("series_source").is_not_null() & col("gpu_utilization").is_not_null()
    sampled = pl.when(col("gpus") > 0, col("gpu_percent") > 0).then(col("gpu_percent") / 100 / col("gpus"))

    def larger(name: str) -> pl.Expr:
        return pl.max_horizontal(name, f"{name}_now")

    used = joined.with_columns(
        **if_seen(
            cpu_seconds=col("cpu_seconds").fill_null(0) + col("cpu_seconds_now"),
            memory_used_bytes=larger("memory_used_bytes"),
            tasks=larger("tasks"),
            parallel_steps=larger("parallel_steps"),
            gpu_utilization=pl.when(has_mean).then("gpu_utilization").otherwise(sampled.clip(upper_bound=1)),
            steps_missing=pl.lit(False),
        )
    )
    # Nothing else trusts a running job's figures, since the accounting lacks its running steps.
    # Beside a figure for memory, sstat's zero for the CPUs is a real one, which it has rounded.
    as_if_ended = used.with_columns(col("cpu_seconds").clip(lower_bound=1e-9), state=pl.lit("completed"))
    measures = as_if_ended.select(
        cpu_efficiency=CPU_EFFICIENCY.round(6),
        memory_efficiency=MEMORY_EFFICIENCY,
        gpu_utilization=pl.when(has_mean).then("gpu_utilization").otherwise(GPU_UTILIZATION),
        usage_doubt=DOUBT,
    )
    measured = used.with_columns(**if_seen(**{name: pl.lit(measures[name]) for name in measures.columns}))
    told = [" ".join(_use(job)) if job["is_seen"] else None for job in measured.iter_rows(named=True)]
    explanation = pl.concat_str("explanation", pl.Series(told, dtype=TEXT), separator="\n", ignore_nulls=True)
    return measured.with_columns(**if_seen(explanation=explanation)).select(jobs.columns)


def with_series_so_far(jobs: pl.DataFrame, figures: pl.DataFrame) -> pl.DataFrame:
    """Give running jobs the measures of their series. `figures` has the same rows, with only what those show."""
    shown = figures.select(
        *("series_source", "cpu_seconds", "memory_used_bytes", "gpu_utilization", "gpu_model"),
        cpu_efficiency=ratio(ratio(col("cpu_seconds"), col("run_seconds")), col("cpus")),
        memory_efficiency=ratio(col("memory_used_bytes"), col("memory_bytes")),
        gpu_utilization_is_peak=pl.when(col("gpu_utilization").is_not_null()).then(False),
    )
    is_running = col("state") == "running"
    measured = jobs.with_columns(pl.coalesce(pl.when(is_running).then(one), one.name).alias(one.name) for one in shown)
    is_known = is_running & col("cpu_efficiency").is_not_null()
    measured = measured.with_columns(usage_doubt=pl.when(~is_known).then("usage_doubt"))
    told = pl.Series([" ".join(_use(job)) for job in measured.iter_rows(named=True)], dtype=TEXT)
    explanation = pl.concat_str("explanation", told, separator="\n", ignore_nulls=True)
    return measured.with_columns(explanation=pl.when(is_known).then(explanation).otherwise("explanation"))


def _use(job: Job) -> Iterator[str]:
    if job["usage_doubt"]:
        yield f"We cannot tell what it has used so far: {job['usage_doubt']}."
        return
    if job["cpu_efficiency"] is not None:
        busy = units.number(job["cpu_efficiency"] * job["cpus"])
        yield f"So far it has kept {busy} of {units.counted(job['cpus'], 'core')} busy."
    if job["memory_efficiency"] is not None:
        yield f"It has used {units.size(job['memory_used_bytes'])} of its {units.size(job['memory_bytes'])} of memory."
        if job["memory_efficiency"] >= _NEARLY_FULL:
            yield "It may be killed if it needs more."
    if job["gpu_utilization"] is not None and job["gpu_utilization_is_peak"] is not False:
        yield "The figure for its GPUs is Slurm's latest sample."
