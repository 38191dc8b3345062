"""Blocks that only the dashboard has: tables that the server sorts and pages, links and forms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

import polars as pl

from queuewise.views.columns import Display
from queuewise.views.html.blocks import Cell, Extra, cells

FILTERS = ("since", "until", "cluster", "user", "account", "queue")
Parameters = Mapping[str, str]
_FILTER_OF = {"username": "user", "account": "account", "queue": "queue"}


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
    """Or password, textarea or hidden."""


@dataclass(frozen=True)
class Form(Extra):
    fields: list[Field]
    button: str
    action: str = ""
    method: str = "get"
    kind: str = "form"


def link(page: str, parameters: Parameters, /, **changes: object) -> str:
    """None takes a parameter away."""
    query = urlencode({key: value for key, value in {**parameters, **changes}.items() if value is not None})
    return f"{page}?{query}" if query or not page else page


def filters_in(parameters: Parameters) -> dict[str, str]:
    return {key: value for key, value in parameters.items() if key in FILTERS}


def choices(label: str, key: str, options: Iterable[str], current: str, parameters: Parameters) -> Links:
    changes = ((option, {key: option, "sort": None, "page": None}) for option in options)
    return Links(
        label,
        [(option.replace("_", " "), link("", parameters, **change), option == current) for option, change in changes],
    )


def link_from(row: Mapping[str, Any], name: str, parameters: Parameters, page: str = "efficiency") -> str:
    """Where a cell leads: from a job's id to the job, and from a name to what is below it."""
    if name in ("job_id", "array_id", "example_job_id") and row[name]:
        return link("job", {}, job_id=row[name], cluster=row.get("cluster"))
    # A filter splits its names at commas.
    if name in _FILTER_OF and row[name] and "," not in row[name]:
        return link(page, filters_in(parameters), **{_FILTER_OF[name]: row[name]})
    return ""


def listing(
    page: PageOfRows,
    displays: Mapping[str, Display],
    parameters: Parameters,
    cells_of: Callable[[dict[str, Any]], list[Cell]] | None = None,
    leads_to: str = "efficiency",
) -> Listing:
    def heading(name: str, display: Display) -> Heading:
        order = {name: "ascending", f"-{name}": "descending"}.get(page.sort or "", "")
        descends = order == "ascending" if order else display.numeric
        return Heading(display, link("", parameters, sort="-" * descends + name, page=None), order)

    def linked(row: dict[str, Any]) -> list[Cell]:
        plain = cells_of(row) if cells_of else cells(row, displays, displays)
        return [
            cell._replace(link=cell.link or link_from(row, name, parameters, leads_to))
            for name, cell in zip(displays, plain, strict=True)
        ]

    first = (page.number - 1) * page.size
    links = {
        "Previous": link("", parameters, page=page.number - 1) * (page.number > 1),
        "Next": link("", parameters, page=page.number + 1) * page.has_more,
        "Download as CSV": link("", parameters, format="csv", page=None, limit=None),
    }
    return Listing(
        [heading(*entry) for entry in displays.items()],
        list(map(linked, page.rows.to_dicts())),
        f"{first + 1:,} to {first + page.rows.height:,} of {page.total:,}"
        if page.rows.height
        else f"No rows here, of {page.total:,}",
        {text: address for text, address in links.items() if address},
    )
