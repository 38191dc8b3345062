"""One account of a job's hours: four parts that add up, and the one cost by which everything is ranked."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.jobs import trust
from queuewise.jobs.measures import BUSY_CPUS, GPU_UTILIZATION, MEMORY_EFFICIENCY, RUN_HOURS
from queuewise.jobs.units import GIB

COLUMNS = (
    *trust.COLUMNS,
    *("scheduler", "name", "interactive", "cpus_requested", "memory_bytes", "memory_is_lower_bound"),
    *("gpus", "gpu_shared", "gpu_utilization", "gpu_utilization_is_peak", "scheduler_version"),
)
PARTS = ("used", "unused", "failed", "unknown")
# No program keeps every core busy, so only a job that leaves half of them idle is said to waste any.
MOSTLY_IDLE = 0.5

ENDED_BADLY = col("state").is_in(["failed", "timeout", "out_of_memory", "node_failure"])
# The names that shells, Open OnDemand, JupyterHub and Grid Engine give their sessions.
_SESSION_NAMES = (
    r"(?i)^(?:(?:ba|z|tc)?sh|qr?login)$|^(?:interactive|sys/dashboard|ondemand/|ood[ _-])|jupyter|rstudio|code.?server"
)
IS_SESSION = col("interactive").fill_null(False) | col("name").str.contains(_SESSION_NAMES).fill_null(False)
# A session that is left open ends at its time limit, and loses nothing.
WAS_KILLED = (col("state") == "out_of_memory") | ((col("state") == "timeout") & ~IS_SESSION)

HAS_GPUS = (col("gpus").fill_null(0) > 0) | col("gpu_shared").fill_null(False)
SERVES_GPUS = HAS_GPUS & (GPU_UTILIZATION >= MOSTLY_IDLE)
"""True if the job keeps its GPUs busy, so that its idle cores are no waste. Null if their use is unknown."""

# With two threads a core, one CPU asked for is two allocated. That is not the user's doing.
_ASKED = pl.coalesce("cpus_requested", pl.when(col("cpus") == 2).then(1))
OWN_CPUS = pl.when((col("cpus") == 2 * _ASKED) | (col("cpus") == _ASKED + 1)).then(_ASKED).otherwise("cpus")
UNUSED_GIB = pl.when(MEMORY_EFFICIENCY.is_not_null(), ~trust.MEMORY_IS_LOWER_BOUND).then(
    (col("memory_bytes") - col("memory_used_bytes")) / GIB
)


def parts_of(hours: str, use: pl.Expr) -> dict[str, pl.Expr]:
    """Split the column `hours` into PARTS. `use` is the share that was used, where that is known."""
    held, share = col(hours) * ~ENDED_BADLY, use.clip(0, 1)
    parts = (
        held * share.fill_null(0),
        held * (1 - share).fill_null(0),
        col(hours) * ENDED_BADLY,
        held * share.is_null(),
    )
    return {f"{name}_{hours}": part for name, part in zip(PARTS, parts, strict=True)}


def costs(settings: FindingSettings) -> dict[str, pl.Expr]:
    """What a better request could have saved, in core-hours, by cause. They add up to the job's cost."""
    gpu_weight = col("gpus").fill_null(0) * settings.cores_per_gpu
    is_serial = (OWN_CPUS > 1) & (1 + settings.serial_tolerance >= BUSY_CPUS)
    idle_cpus = (
        pl.when(is_serial | (BUSY_CPUS < MOSTLY_IDLE * OWN_CPUS), ~SERVES_GPUS).then(OWN_CPUS - BUSY_CPUS).fill_null(0)
    )
    idle_gpus = pl.when(GPU_UTILIZATION < MOSTLY_IDLE).then(gpu_weight * (1 - GPU_UTILIZATION)).fill_null(0)
    is_excess = (settings.excess_memory_below > MEMORY_EFFICIENCY) & (settings.excess_memory_unused_gib < UNUSED_GIB)
    # Idle cores and the unused memory beside them block the same part of a node, so only the larger counts.
    beyond_cores = pl.when(is_excess).then(UNUSED_GIB / settings.gib_per_core - idle_cpus).clip(lower_bound=0)
    spared_hours = RUN_HOURS * ~WAS_KILLED
    return {
        "kill_cost": RUN_HOURS * WAS_KILLED * (col("cpus").fill_null(0) + gpu_weight),
        "cpu_cost": spared_hours * idle_cpus,
        "gpu_cost": spared_hours * idle_gpus,
        "memory_cost": spared_hours * beyond_cores.fill_null(0),
    }
