"""The kinds of finding. A new one is a `Kind` and a line here."""

from __future__ import annotations

from queuewise.efficiency.findings import (
    blocking,
    cpu,
    gpu,
    gpu_size,
    idleness,
    lost_work,
    memory,
    short_jobs,
    time_limit,
)

KINDS = (
    *(cpu.SERIAL, cpu.IDLE_CPU, gpu.IDLE_GPU, memory.EXCESS_MEMORY, time_limit.EXCESS_TIME),
    *(lost_work.TIMED_OUT, lost_work.RAN_OUT, lost_work.HUNG),
    *(gpu.UNUSED_GPUS, gpu.STARVED_GPU, gpu_size.OVERSIZED_GPU, blocking.BLOCKED_GPUS),
    *idleness.IDLE_NODES,
    *idleness.WENT_IDLE,
)
FINDING_TITLES = {kind.name: kind.title for kind in KINDS} | {short_jobs.NAME: short_jobs.TITLE}
