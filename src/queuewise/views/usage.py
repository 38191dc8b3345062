"""How usage is shown, in the terminal and on a page alike."""

from __future__ import annotations

import polars as pl

from queuewise.jobs import units
from queuewise.jobs.gpus import UNKNOWN_MODEL, UNKNOWN_SIZE
from queuewise.views.columns import DISPLAYS, Display

NO_CAPACITY = "For utilization, set cpus and gpus in the settings."
NO_GPUS = "None of these jobs held a GPU."
SLICES = "A MIG slice counts as its share of a card, such as 1/7 for 1g.10gb."
METHOD = (
    "A job's hours and energy are split at the edges of the period. It is counted where it ended, and its wait, from "
    "when it was eligible, where it started."
)
_ALWAYS = ("jobs", "core_hours")


def has_models(models: pl.DataFrame) -> bool:
    """Tell whether these rows by model say more than their total does."""
    return bool((models["gpu_model"] != UNKNOWN_MODEL).any())


def describe_unknown_sizes(models: pl.DataFrame) -> str | None:
    """Return a sentence on the jobs that GPU-hours leave out, if these rows by model have any."""
    jobs = int(models.filter(pl.col("gpu_model").str.ends_with(UNKNOWN_SIZE))["jobs"].sum())
    if not jobs:
        return None
    return f"The GPU-hours leave out {units.counted(jobs, 'job')} on parts of GPUs whose size the log does not tell."


def usage_columns(rows: pl.DataFrame) -> dict[str, Display]:
    """Without those that say nothing."""
    key, *figures = rows.columns
    if key == "gpu_model":
        # That of all the cluster's cores would be read as the model's own.
        figures = [name for name in figures if name not in ("utilization", "utilization_in_service")]
    order = sorted(figures, key=lambda name: name.endswith("wait_seconds"))
    return {
        name: DISPLAYS[name]
        for name in (key, *order)
        if name in (key, *_ALWAYS)
        or (rows[name].count() and (name.endswith(("seconds", "lost_core_hours")) or rows[name].sum()))
    }
