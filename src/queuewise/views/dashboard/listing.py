"""Blocks that only the dashboard has: tables that the server sorts and pages, links and forms."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from queuewise.jobs.schema import RETRIED_STATES
from queuewise.views.columns import Display
from queuewise.views.dashboard.addresses import Parameters, link
from queuewise.views.html.blocks import Cell, Extra, cells
from queuewise.views.html.mentions import IDS, Phrase, joined, mention

_TASK_ID = re.compile(r"([0-9]+)(?:_[0-9]+|\[[0-9]+\])")


class PageOfRows(NamedTuple):
    rows: pl.DataFrame
    total: int
    number: int
    size: int
    sort: str | None

    @property
    def has_more(self) -> bool:
        return self.number * self.size < self.total


class Heading(NamedTuple):
    display: Display
    link: str
    sorted: str
    """ascending or descending, if the table is sorted by it."""


@dataclass(frozen=True)
class Listing(Extra):
    headings: list[Heading]
    rows: list[list[Cell]]
    position: str
    links: dict[str, str]
    kind: str = "listing"


@dataclass(frozen=True)
class Links(Extra):
    label: str
    links: list[tuple[str, str, bool]]
    """The text, the address, and whether it is the current one."""
    kind: str = "links"


class Field(NamedTuple):
    name: str
    label: str
    value: str = ""
    example: str = ""
    type: str = "text"
    """Or another type of input, or textarea or select."""
    choices: Mapping[str, str] = {}
    """The text of each value that can be selected."""


@dataclass(frozen=True)
class Form(Extra):
    fields: list[Field]
    button: str
    action: str = ""
    method: str = "get"
    kind: str = "form"


def _in_words(option: str) -> str:
    return option.replace("_", " ").replace("gpu", "GPU")


def choices(label: str, key: str, options: Iterable[str], current: str, parameters: Parameters) -> Links:
    changes = ((option, {key: option, "sort": None, "page": None}) for option in options)
    return Links(
        label,
        [(_in_words(option), link("", parameters, **change), option == current) for option, change in changes],
    )


def with_job_noted(
    found: list[Cell], row: Mapping[str, Any], names: Iterable[str], *, with_cluster: bool, with_array: bool = True
) -> list[Cell]:
    """Note under a job's id what tells it from others, and lead from a task to its array."""
    notes: list[str] = []
    task = _TASK_ID.fullmatch(row.get("job_id") or "")
    if with_array and row.get("job_id") and (array_id := row.get("array_id", task and task[1])):
        others = f"and {row['alike'] - 1:,} more " if row.get("alike", 1) > 1 else ""
        array = mention({**row, "array_id": array_id}, "array_id", f"array {array_id}")
        notes.append(Phrase(f"{others}of ", array))
    if row.get("attempt") and (row["attempt"] > 1 or row.get("state") in RETRIED_STATES):
        notes.append(f"attempt {row['attempt']}")
    if with_cluster:
        notes.append(f"on {row['cluster'] or 'the cluster with no name'}")
    return [
        cell._replace(note=joined(", ", notes)) if name in IDS else cell
        for name, cell in zip(names, found, strict=True)
    ]


def listing(
    page: PageOfRows,
    displays: Mapping[str, Display],
    parameters: Parameters,
    cells_of: Callable[[dict[str, Any]], list[Cell]] | None = None,
    *,
    with_arrays: bool = True,
) -> Listing:
    def heading(name: str, display: Display) -> Heading:
        order = {name: "ascending", f"-{name}": "descending"}.get(page.sort or "", "")
        descends = order == "ascending" if order else display.numeric
        return Heading(display, link("", parameters, sort="-" * descends + name, page=None), order)

    has_several_clusters = "cluster" in page.rows.columns and page.rows["cluster"].n_unique() > 1
    with_cluster = has_several_clusters and "cluster" not in displays

    def noted(row: dict[str, Any]) -> list[Cell]:
        plain = cells_of(row) if cells_of else cells(row, displays, displays)
        return with_job_noted(plain, row, displays, with_cluster=with_cluster, with_array=with_arrays)

    first = (page.number - 1) * page.size
    links = {
        "Previous": link("", parameters, page=page.number - 1) * (page.number > 1),
        "Next": link("", parameters, page=page.number + 1) * page.has_more,
        "Download as CSV": link("", parameters, format="csv", page=None, limit=None),
    }
    return Listing(
        [heading(*entry) for entry in displays.items()],
        list(map(noted, page.rows.to_dicts())),
        f"{first + 1:,} to {first + page.rows.height:,} of {page.total:,}"
        if page.rows.height
        else f"No rows here, of {page.total:,}",
        {text: address for text, address in links.items() if address},
    )
