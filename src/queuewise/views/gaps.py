"""Say which columns a log lacks, and how to export them."""

from __future__ import annotations

from collections.abc import Iterable

from queuewise.jobs.known import Known

# What each column is to a reader, and the fields of sacct that give it.
_SOURCES = {
    "username": ("users", "User"),
    "account": ("accounts", "Account"),
    "queue": ("queues", "Partition"),
    "name": ("job names", "JobName"),
    "state": ("states", "State"),
    "submit_time": ("submit times", "Submit"),
    "end_time": ("end times", "End"),
    "wait_seconds": ("waits", "Submit,Start"),
    "run_seconds": ("run times", "Elapsed"),
    "limit_seconds": ("time limits", "Timelimit"),
    "cpus": ("CPU counts", "AllocCPUS"),
    "memory_bytes": ("allocated memory", "AllocTRES"),
    "cpu_seconds": ("used CPU time", "TotalCPU"),
    "memory_used_bytes": ("used memory", "MaxRSS,NTasks,TRESUsageInTot"),
    "gpu_utilization": ("GPU utilization", "TRESUsageInTot"),
}
_FROM_STEPS = {"cpu_seconds", "memory_used_bytes", "gpu_utilization"}


def describe_gap(known: Known, needed: Iterable[str]) -> str | None:
    """Return a sentence on those of the needed columns that no job has, if there are any."""
    missing = [name for name in needed if not known[name]]
    if not missing or not known["is_job"]:
        return None
    *others, last = (f"{_SOURCES[name][0]} ({name})" for name in missing)
    fields = ",".join(dict.fromkeys(field for name in missing for field in _SOURCES[name][1].split(",")))
    steps = " Slurm measures the steps of finished jobs, so leave out -X." if _FROM_STEPS.intersection(missing) else ""
    lacking = f"{', '.join(others)} or {last}" if others else last
    if not known["is_slurm"]:
        hint = " If it is a table that has them under other titles, name those with --map." if known["is_table"] else ""
        return f"The log has no {lacking}.{hint}"
    return f"The log has no {lacking}. Export it with {fields} in sacct's --format.{steps}"
