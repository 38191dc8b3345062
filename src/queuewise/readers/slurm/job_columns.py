"""What sacct's fields mean: the job table's columns, from a job's own row and its folded steps."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.jobs.measures import JOB_NUMBER, ratio
from queuewise.jobs.schema import SCHEMA
from queuewise.readers import values
from queuewise.readers.checked import positive
from queuewise.readers.slurm import notation
from queuewise.readers.slurm.fields import STATES

_TEXTS = {
    "cluster": "cluster",
    "username": "user",
    "group_name": "group",
    "account": "account",
    "queue": "partition",
    "qos": "qos",
    "name": "jobname",
    "reservation": "reservation",
    "constraints": "constraints",
    "work_dir": "workdir",
    "submit_line": "submitline",
}
_NO_NODES = ["None assigned", "(null)", "None", "None assi+"]


def parse_lists(rows: pl.DataFrame) -> pl.DataFrame:
    """The parts of State, ExitCode, ReqMem and the resource lists, which `job_columns` needs."""
    held = rows["alloctres"]
    if held.str.contains("energy=", literal=True).any():
        held = held.str.replace(r",?energy=[^,]*", "")
    return pl.DataFrame(
        {
            "state_word": values.per_distinct(rows["state"], notation.state_word),
            "exit": values.per_distinct(rows["exitcode"], notation.exit_status),
            "asked_memory": values.per_distinct(rows["reqmem"], notation.requested_memory),
            "held": values.per_distinct(held, notation.resources),
            "asked": values.per_distinct(rows["reqtres"], notation.resources),
            "gres_gpus": values.per_distinct(rows["allocgres"], notation.gres_gpus),
        }
    )


def job_columns(rows: pl.DataFrame, logged: frozenset[str]) -> pl.DataFrame:
    """The job table's columns and `line`. `logged` names the fields that the log has, empty or not."""
    jobs = (
        rows.lazy()
        .with_columns(
            state=col("state_word").replace_strict(STATES, default="unknown", return_dtype=pl.String),
            **{column: col(field) for column, field in _TEXTS.items() if column != field},
        )
        .with_columns(started=_started(logged), array_id=col("job_id").str.extract(r"^(\d+)_"), job_number=JOB_NUMBER)
        .with_columns(**_times(), **_allocation())
        .with_columns(**_memory(), **_cpu_time(logged), **_other_usage())
    )
    columns = [name for name in jobs.collect_schema() if name in SCHEMA]
    return jobs.select("line", *columns, detail=_detail(columns)).collect(engine="in-memory")


def _started(logged: frozenset[str]) -> pl.Expr:
    """A job that was cancelled or rejected while pending has no start, or starts as it ends, on no node."""
    no_time = pl.coalesce("elapsedraw", "elapsed", (col("end") - col("start")).dt.total_seconds(), 0) == 0
    no_nodes = col("nodelist").is_in(_NO_NODES) | (col("allocnodes") == 0)
    if "alloctres" in logged:
        no_nodes |= col("alloctres").is_null() & col("nodelist").is_null() & (col("state") == "cancelled")
    never = (col("state") == "pending") | (no_time & (no_nodes | col("start_is_none")) & col("step_count").is_null())
    return pl.when(never).then(False).when(col("start").is_not_null() | ~no_time).then(True)


def _times() -> dict[str, pl.Expr]:
    ran = col("started").fill_null(True)
    finished = ~col("state").is_in(["pending", "running"])
    end = pl.when(finished).then("end")
    between = (end - col("start")).dt.total_seconds() - col("suspended").fill_null(0)
    limit = pl.coalesce(col("timelimitraw") * 60, "timelimit")
    return {
        "submit_time": col("submit"),
        "eligible_time": col("eligible"),
        "start_time": pl.when(ran).then("start"),
        "end_time": end,
        "run_seconds": pl.when(ran).then(pl.coalesce("elapsedraw", "elapsed", pl.when(between >= 0).then(between))),
        "limit_seconds": pl.when(limit > 0).then(limit),
        "exit_code": pl.when(finished).then(col("exit").struct["code"]),
        "exit_signal": pl.when(finished).then(col("exit").struct["signal"]),
        "scheduler": pl.lit("slurm"),
        "resized": col("state_word").eq_missing("RESIZING"),
    }


def _allocation() -> dict[str, pl.Expr]:
    held, asked = col("held").struct, col("asked").struct
    # CPUTime is allocated time, so it tells the CPUs, and nothing of their use.
    from_cpu_time = ratio(pl.coalesce("cputimeraw", "cputime"), pl.coalesce("elapsedraw", "elapsed")).round()
    mail = col("submitline").str.to_uppercase().str.extract(r"\s--MAIL-TYPE[= ](\S+)")
    return {
        "cpus": positive("alloccpus", "ncpus", held["cpus"], from_cpu_time, "reqcpus", asked["cpus"]),
        "nodes": positive("allocnodes", held["nodes"], "nnodes", "reqnodes", asked["nodes"]),
        "gpus": pl.coalesce(positive(held["gpus"], "gres_gpus"), held["gpus"], asked["gpus"]),
        "gpu_model": pl.coalesce(held["gpu_model"], asked["gpu_model"]),
        "billing": pl.coalesce(held["billing"], asked["billing"]),
        "cpus_requested": positive("reqcpus", asked["cpus"]),
        "tasks": pl.coalesce("step_tasks", "ntasks"),
        "node_list": pl.when(~col("nodelist").is_in(_NO_NODES)).then("nodelist"),
        "notify": mail.str.contains("END|ALL"),
    }


def _bytes(amount: pl.Expr) -> pl.Expr:
    return amount.round().cast(pl.Int64, strict=False)


def _memory() -> dict[str, pl.Expr]:
    asked = col("asked_memory").struct
    shares = pl.when(asked["per"] == "n").then("nodes").when(asked["per"] == "c").then("cpus").otherwise(1)
    allocated = positive(col("held").struct["memory"], asked["bytes"] * shares, col("asked").struct["memory"])
    # A step too short to be sampled shows 0, which no process uses.
    used = positive("js_memory", "step_memory", col("maxrss") * col("ntasks").fill_null(1))
    return {
        "memory_bytes": _bytes(allocated),
        "memory_used_bytes": _bytes(used),
        "memory_estimated": pl.when(used.is_not_null()).then(pl.coalesce("js_memory", "summed_memory").is_null()),
        "node_memory_used_bytes": _bytes(
            positive("js_node_memory", pl.when(col("nodes") == 1).then("summed_memory"), "step_node_memory", used)
        ),
    }


def _cpu_time(logged: frozenset[str]) -> dict[str, pl.Expr]:
    own = pl.coalesce("totalcpu", col("usercpu") + col("systemcpu").fill_null(0))
    summed = positive(own, "step_cpu")
    # sacct adds up the finished steps that it lists. With none, or with their node gone, its zero measures nothing.
    zero_is_real = col("step_count").is_not_null() & ~col("state").is_in(["running", "node_failure"])
    if not logged.isdisjoint(("maxrss", "tresusageintot")):
        # A script that shows neither CPU time nor memory was not measured: JobAcctGatherType is off.
        zero_is_real &= ~col("has_script") | col("step_memory").is_not_null()
    zero = pl.when(zero_is_real & pl.coalesce(own, "step_cpu", "sampled_cpu").is_not_null()).then(0.0)
    cpu = pl.coalesce(summed.fill_null(0) + col("lost_cpu"), summed, zero)
    as_logged = cpu.is_not_null() & col("js_cpu").is_null() & col("lost_cpu").is_null()
    user = pl.coalesce(positive("usercpu", "step_user_cpu"), "usercpu", "step_user_cpu")
    return {
        "cpu_seconds": pl.coalesce("js_cpu", cpu).round(3),
        "user_cpu_seconds": pl.when(as_logged).then(user).round(3),
    }


def _other_usage() -> dict[str, pl.Expr]:
    # Steps may run side by side on different GPUs, or in turn on the same; the larger reading never calls them idle.
    percent = pl.max_horizontal("gpu_percent", ratio(col("gpu_percent_seconds"), col("run_seconds")))
    sampled = pl.when(col("gpu_percent").is_not_null()).then(ratio(percent / 100, col("gpus")))
    return {
        "gpu_utilization": pl.coalesce("js_gpu", sampled).clip(0, 1),
        "gpu_memory_used_bytes": _bytes(pl.coalesce("js_gpu_memory", pl.when(col("gpus") > 0).then("gpu_memory"))),
        # sacct omits the steps from before the time asked for. The parts of a heterogeneous job share one count.
        "steps_missing": pl.when(col("step_count").is_not_null() | col("lost_step")).then(
            col("js_cpu").is_null()
            & (
                col("lost_step")
                | ((col("first_step") > 0) & ~col("job_id").str.contains("+", literal=True)).fill_null(False)
            )
        ),
        "read_bytes": _bytes(col("read")),
        "write_bytes": _bytes(col("written")),
        "energy_joules": positive("consumedenergyraw", "consumedenergy"),
    }


def _detail(columns: list[str]) -> pl.Expr:
    """A point for each fact. A run time without suspension, and unrounded sizes, count as several."""
    facts = pl.sum_horizontal(col(name).is_not_null().cast(pl.Int64) for name in columns)
    return facts + 10 * pl.coalesce("elapsedraw", "elapsed").is_not_null() + 5 * col("exact_sizes").fill_null(False)
