"""Describe a machine as a file: from Slurm's configuration, or from what a log shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from queuewise.errors import UsageError
from queuewise.query.machines import describe_stated, is_log
from queuewise.query.source import AnyPath, Source, paths_in


def describe_machine(
    source: Source, files: AnyPath | Sequence[AnyPath] = (), *, infer: bool = False, cpus: int | None = None
) -> str:
    """Return a machine file in TOML, from slurm.conf or saved output of `scontrol show`; without files, from scontrol.

    With a log among the files, the machine is inferred from it, and the other files and `cpus` are taken as given.
    With `infer`, it is inferred from the source's logs or store.
    """
    paths = paths_in(files)
    logs = [path for path in paths if is_log(source, path, if_unseen=infer)]
    if not (logs or infer):
        if cpus:
            raise UsageError("--cpus is the size of a machine that is inferred. Name a log, or add --infer.")
        return describe_stated(source, paths)
    # The simulator takes long to import.
    from queuewise.workflows.simulation.inferred import describe_inferred

    source = replace(source, logs=[*source.paths, *logs] if infer else logs)
    return describe_inferred(source, [path for path in paths if path not in logs], cpus)
