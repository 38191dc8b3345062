"""Which groups of nodes lack the features or the type of GPU that a job asks for."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

import polars as pl
from polars import col

from queuewise.config.machine import Machine
from queuewise.jobs.gpus import gpu_type

_TOKEN = re.compile(r"[&|()\[\]]|[^&,|()\[\]\s]+")
_MOST_CHARACTERS = 500


def with_unsuited_groups(jobs: pl.DataFrame, machine: Machine) -> pl.DataFrame:
    """Give each job `unsuited`, a text with a character for each group, which `suited_groups` reads."""
    if not machine.names_hardware:
        return jobs.with_columns(unsuited=pl.lit(""))
    wishes = jobs.select("constraints", gpu_model=pl.when(col("gpus") > 0).then("gpu_model"))
    distinct = wishes.unique()
    marks = ["".join("-" if suits else "x" for suits in _suits(machine, *wish)) for wish in distinct.iter_rows()]
    distinct = distinct.with_columns(unsuited=pl.Series(marks, dtype=pl.String))
    found = wishes.join(distinct, on=wishes.columns, how="left", nulls_equal=True, maintain_order="left")
    return jobs.with_columns(found["unsuited"])


def suited_groups(machine: Machine, queue: str | None, unsuited: str) -> list[str]:
    """List the groups on which such a job of this queue may run."""
    barred = {name for name, mark in zip(machine.nodes, unsuited, strict=False) if mark == "x"}
    return [name for name in machine.groups_of(queue) if name not in barred]


def _suits(machine: Machine, constraints: str | None, gpu_model: str | None) -> Iterator[bool]:
    """Tell for each group whether it will do. A feature or a type that no group names is ignored."""
    groups = machine.nodes.values()
    features = {name for group in groups for name in group.features}
    models = {gpu_type(name) for group in groups for name in group.gpu_models}
    wanted = models & {gpu_type(name) for name in (gpu_model or "").split(",")}
    # With a count, as in big*2, only some of a job's nodes need the feature.
    is_readable = constraints and "*" not in constraints and len(constraints) <= _MOST_CHARACTERS
    tokens = _TOKEN.findall(constraints) if constraints and is_readable else []
    for group in groups:
        has_gpus = not (wanted and group.gpu_models) or not wanted.isdisjoint(map(gpu_type, group.gpu_models))
        yield has_gpus and _holds(iter(tokens), group.features, features) is not False


def _holds(tokens: Iterator[str], own: Collection[str], known: Collection[str]) -> bool | None:
    """Evaluate from left to right up to a closing bracket. None means that no known feature is named."""
    result, is_either = None, False
    for token in tokens:
        if token in (")", "]"):
            break
        if token in ("&", "|"):
            is_either = token == "|"
            continue
        value = token in own if token in known else None
        if token in ("(", "["):
            value = _holds(tokens, own, known)
        if result is None:
            result = value
        elif value is not None:
            result = (result or value) if is_either else (result and value)
        is_either = False
    return result
