"""Put what a job's series show into its row of the job table. What they cover only in part stays as it was."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.jobs.gpus import SATURATED, STARVED_BELOW
from queuewise.jobs.schema import SCHEMA
from queuewise.jobs.trust import IS_MIG_SLICE
from queuewise.jobs.units import GIB
from queuewise.series.idleness import IDLE_LEVEL
from queuewise.series.overwritten import as_logged, remembering
from queuewise.series.use import ATTEMPT, CPU, ENOUGH_FOR_A_MEAN, ENOUGH_FOR_IDLE, GPU, GPU_MEMORY, MEMORY

# The driver reserves some hundred MiB of a GPU that nothing uses.
_DRIVER_BYTES = GIB
_IDLE_CORES, _MOST_CORES_OF_A_NODE = 0.05, 4096
# A counter tells nothing of the work before its first sample.
_LEAST_SAMPLES_FOR_IDLE = 10
# Samples miss a job's first and last seconds, so the log's CPU time stands unless it has plainly missed work.
_MISSED_WORK = 1.1
_IS_COVERED, _IS_WHOLE = (col("coverage") >= least for least in (ENOUGH_FOR_A_MEAN, ENOUGH_FOR_IDLE))


def job_figures(use: pl.DataFrame, jobs: pl.DataFrame, *, gpus_logged_from: float = 0) -> pl.DataFrame:
    """Return these rows of the job table with the figures of their USE rows, in place of any from earlier ones.

    By default, Slurm's log has no GPUs. A job that started before `gpus_logged_from` may have had some all the same.
    """
    jobs = as_logged(jobs)
    rows = jobs.with_columns(start=col("start_time").dt.epoch("s"))
    for figures in (_of_gpus(use), _of_nodes(use), _of_idleness(use), _of_starving(use, rows), _sources(use)):
        rows = rows.join(figures, on=ATTEMPT, how="left", maintain_order="left")
    may_hide_gpus = (col("gpus") == 0) & (col("start") < gpus_logged_from)
    is_counted = may_hide_gpus & (col("gpu_nodes") >= col("nodes").fill_null(1)) & ~col("shares_gpus")
    rows = rows.with_columns(gpus=pl.when(is_counted).then("seen_gpus").otherwise("gpus"))
    # A suspended job's series go on, and show nothing.
    ran_throughout = (col("length") <= 1.05 * col("run_seconds") + 60).fill_null(True)
    nodes = pl.coalesce("nodes", "cpu_nodes", "memory_nodes")
    has_gpus = (
        ran_throughout & (col("covered_gpus") == col("seen_gpus")) & (col("gpus") == col("seen_gpus")).fill_null(True)
    )
    # A shared GPU's series do not tell when this job worked.
    has_own_gpus = has_gpus & ~col("shares_gpus") & ~col("gpu_shared").fill_null(False)
    has_whole_gpus = has_own_gpus & col("gpus_are_whole")
    has_cpus = ran_throughout & (col("cpu_nodes") == nodes) & (col("busy_cores") <= _MOST_CORES_OF_A_NODE * nodes)
    has_gpu_memory = has_gpus & (col("gpus_with_memory") == col("seen_gpus"))
    # A partial series cannot prove idleness, but it does prove work, which no advice may then overlook.
    shows_some_use = ~(has_whole_gpus & has_gpu_memory) & (col("in_use") > 0) & ~col("shares_gpus")
    has_no_gpus = col("gpus").eq_missing(0) & col("seen_gpus").is_null() & ~may_hide_gpus
    sees_all = has_cpus & col("cpus_are_whole") & ((has_whole_gpus & col("gpus_have_cpus")) | has_no_gpus)
    cpu = pl.min_horizontal("busy_cores", "cpus") * col("run_seconds")
    takes_cpu = has_cpus & (col("seen_cpu_seconds") > _MISSED_WORK * col("cpu_seconds")).fill_null(True)
    takes_cpu &= (cpu > col("cpu_seconds")).fill_null(True)
    takes_memory = (col("memory_nodes") == nodes) & (
        (col("memory_peak") > col("memory_used_bytes")).fill_null(True) | col("memory_estimated")
    )

    def where(known: pl.Expr, **figures: pl.Expr | str | bool | None) -> list[pl.Expr]:
        return [pl.when(known).then(figure).otherwise(name).alias(name) for name, figure in figures.items()]

    measured = rows.with_columns(
        *where(has_gpus, gpu_utilization="gpu_mean", gpu_utilization_is_peak=False, busiest_gpu_utilization="busiest"),
        *where(has_whole_gpus, gpus_never_busy="never_busy"),
        *where(has_gpu_memory & col("gpus_are_whole"), gpus_in_use=pl.max_horizontal("in_use", "gpus_in_use")),
        *where(has_gpu_memory, one_gpu_memory_used_bytes="gpu_memory_peak", one_gpu_memory_bytes="gpu_memory_size"),
        *where(
            has_gpu_memory | (shows_some_use & (col("gpu_memory_sum") > 0)),
            gpu_memory_used_bytes=pl.max_horizontal("gpu_memory_sum", "gpu_memory_used_bytes"),
        ),
        *where(shows_some_use, partly_seen_gpus="in_use", partly_seen_gpu_utilization="busiest"),
        *where(takes_cpu, cpu_seconds=cpu.round(3), user_cpu_seconds=None),
        *where(
            takes_memory,
            memory_used_bytes="memory_peak",
            node_memory_used_bytes="node_memory_peak",
            memory_estimated=False,
            memory_is_lower_bound=False,
        ),
        *where(ran_throughout & (col("memory_nodes") == col("cpu_nodes")), measured_nodes="cpu_nodes"),
        *where(sees_all, idle_nodes="quiet_nodes"),
        *where(sees_all | has_whole_gpus, idle_end_seconds="quiet_seconds"),
        *where(has_own_gpus & has_cpus, gpu_starved_seconds="starved_seconds"),
        gpu_series_shared=pl.coalesce("shares_gpus", "gpu_series_shared"),
        gpu_model=pl.coalesce("gpu_model", "models"),
        series_source=pl.coalesce("sources", "series_source"),
    ).select(col(name).cast(dtype) for name, dtype in SCHEMA.items())
    return remembering(jobs, measured)


def _of_gpus(use: pl.DataFrame) -> pl.DataFrame:
    device = (*ATTEMPT, "node", "gpu")
    memory = use.filter(metric=GPU_MEMORY).select(*device, memory="peak", size="capacity", has_memory=_IS_COVERED)
    gpus = use.filter(metric=GPU).join(memory, on=device, how="left", nulls_equal=True)
    # Jobstats' exporter gives a slice the name of its card, by which it would count as the whole of that.
    lacks_profile = col("gpu").str.contains(".", literal=True) & ~IS_MIG_SLICE
    gpus = gpus.rename({"model": "gpu_model"}).with_columns(
        model=pl.when(lacks_profile)
        .then(pl.concat_str("gpu_model", pl.lit("MIG"), separator=" ", ignore_nulls=True))
        .otherwise("gpu_model")
    )
    return gpus.group_by(ATTEMPT).agg(
        seen_gpus=pl.len(),
        gpu_nodes=col("node").n_unique(),
        covered_gpus=_IS_COVERED.sum(),
        gpus_are_whole=_IS_WHOLE.all(),
        shares_gpus=col("shared").any(),
        gpus_with_memory=col("has_memory").sum(),
        gpu_mean=col("mean").mean().clip(0, 1),
        busiest=col("mean").max().clip(0, 1),
        never_busy=(col("peak") <= IDLE_LEVEL).sum(),
        in_use=((col("peak") > IDLE_LEVEL) | (col("memory") > _DRIVER_BYTES)).sum(),
        gpu_memory_sum=col("memory").sum().round(),
        gpu_memory_peak=col("memory").max().round(),
        gpu_memory_size=col("size").min().round(),
        models=col("model").drop_nulls().unique().sort().str.join(",").replace("", None),
    )


def _of_nodes(use: pl.DataFrame) -> pl.DataFrame:
    is_cpu, is_memory = ((col("metric") == metric) & _IS_COVERED for metric in (CPU, MEMORY))
    return use.group_by(ATTEMPT).agg(
        length=(col("end") - col("start")).max(),
        cpu_nodes=is_cpu.sum().replace(0, None),
        cpus_are_whole=((_IS_WHOLE & (col("samples") >= _LEAST_SAMPLES_FOR_IDLE)) | (col("metric") != CPU)).all(),
        seen_cpu_seconds=(col("mean") * is_cpu * (col("end") - col("start")) * (1 - 1 / col("samples"))).sum(),
        busy_cores=(col("mean") * is_cpu).sum(),
        memory_nodes=is_memory.sum().replace(0, None),
        memory_peak=(col("peak") * is_memory).sum().round(),
        node_memory_peak=(col("peak") * is_memory).max().round(),
    )


def _of_idleness(use: pl.DataFrame) -> pl.DataFrame:
    def steps_until_idle(curve: pl.Expr, level: float) -> pl.Expr:
        step = pl.int_range(pl.len()) + 1
        # A gap may hide work, but the last step may just be too short for a sample.
        is_busy = (pl.element() > level).fill_null(step < pl.len())
        return curve.list.eval((is_busy * step).max()).list.first()

    is_cpu = col("metric") == CPU
    # A long step's mean would hide one busy sample, which the sum of its samples shows.
    sums = col("curve") * (col("samples") / col("curve").list.len()).clip(lower_bound=1)
    cpu_steps, gpu_steps = steps_until_idle(col("curve"), _IDLE_CORES), steps_until_idle(sums, IDLE_LEVEL)
    work = use.filter(col("metric").is_in([CPU, GPU])).with_columns(
        is_quiet=pl.when(is_cpu).then(col("curve").list.max() <= _IDLE_CORES).otherwise(col("peak") <= IDLE_LEVEL),
        busy_seconds=pl.when(is_cpu).then(cpu_steps).otherwise(gpu_steps) * col("step_seconds"),
    )
    nodes = work.group_by(*ATTEMPT, "node").agg(
        col("is_quiet").all() & is_cpu.any(), col("busy_seconds", "end").max(), has_cpus=is_cpu.any()
    )
    return nodes.group_by(ATTEMPT).agg(
        # Two exporters may call one node by different names.
        gpus_have_cpus=col("has_cpus").all(),
        quiet_nodes=col("is_quiet").sum(),
        quiet_seconds=(col("end").max() - col("start").first() - col("busy_seconds").max()).clip(0),
    )


def _of_starving(use: pl.DataFrame, jobs: pl.DataFrame) -> pl.DataFrame:
    """Measure how long a GPU waited beside full cores, on average over the job's GPUs."""
    # Only the curves of one period can be compared point by point.
    node = (*ATTEMPT, "end", "step_seconds", "node")
    even_shares = jobs.select(*ATTEMPT, even=col("cpus") / col("nodes").fill_null(1)).unique(ATTEMPT)
    cores = use.filter(metric=CPU).join(even_shares, on=ATTEMPT)
    cores = cores.select(*node, load=col("curve") / pl.coalesce("capacity", "even")).drop_nulls("load")
    gpus = use.filter(metric=GPU).select(*node, "curve", length=col("end") - col("start"))
    is_full = col("load").list.eval((pl.element() >= SATURATED).cast(pl.UInt8))
    waits = col("curve").list.eval((pl.element() < STARVED_BELOW).cast(pl.UInt8))
    seconds = ((is_full * waits).list.sum() * col("step_seconds")).clip(upper_bound="length")
    pairs = gpus.join(cores, on=node, nulls_equal=True)
    return pairs.with_columns(seconds=seconds).group_by(ATTEMPT).agg(starved_seconds=col("seconds").mean().round())


def _sources(use: pl.DataFrame) -> pl.DataFrame:
    return use.group_by(ATTEMPT).agg(sources=col("source").unique().sort().str.join("+"))
