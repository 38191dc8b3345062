"""The parts that a section is made of. blocks.html lays them out and escapes their text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import polars as pl

from queuewise.views.columns import DISPLAYS, Display, written
from queuewise.views.escapes import shortened
from queuewise.views.html.mentions import mention

MOST_LISTED = 500


class Cell(NamedTuple):
    text: str
    order: float | None = None
    """What a number sorts by."""
    note: str = ""
    code: str = ""


class Row(NamedTuple):
    cells: list[Cell]
    opens_to: HtmlTable | None = None


@dataclass(frozen=True)
class HtmlTable:
    columns: list[Display]
    rows: list[Row]
    caption: str = ""
    totals: Sequence[Cell] = ()
    is_excerpt: bool = False
    """An excerpt links to all of its rows, and so has no download of its own."""
    kind: str = "table"


@dataclass(frozen=True)
class Chart:
    description: str
    figure: dict[str, Any]
    heading: str = ""
    kind: str = "chart"


@dataclass(frozen=True)
class Charts:
    """Two to a row, where the page is wide enough."""

    charts: list[Chart]
    kind: str = "charts"


@dataclass(frozen=True)
class Folded:
    """A chart that is drawn when its heading is opened."""

    heading: str
    note: str
    text: str
    chart: Chart
    is_open: bool
    kind: str = "folded"


@dataclass(frozen=True)
class Details:
    """Blocks that show when their heading is opened."""

    heading: str
    blocks: Sequence[Block]
    kind: str = "details"


@dataclass(frozen=True)
class Labelled:
    """Statements, each after its label."""

    lines: list[tuple[str, str]]
    kind: str = "labelled"


class Figure(NamedTuple):
    value: str
    label: str
    note: str
    is_waste: bool = False


@dataclass(frozen=True)
class Figures:
    figures: list[Figure]
    kind: str = "figures"


@dataclass(frozen=True)
class Prose:
    lines: list[str]
    kind: str = "paragraphs"
    """Or "points", for a list; "gap", for what the log lacks; "code"; "part", for the title of a part of a section;
    "explanation", for why a job waits or has failed; "opening", for a report's first sentences; "plain"."""
    is_lack: bool = False
    """A report gathers these in one note at its end."""


class Extra:
    """A block that only another page's template knows."""


Block = HtmlTable | Chart | Charts | Folded | Details | Labelled | Figures | Prose | Extra


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    blocks: Sequence[Block] = field(default_factory=list)


def lack(gap: str) -> Prose:
    return Prose([gap], "gap", is_lack=True)


def lacking(title: str, gap: str) -> Section:
    return Section(title, blocks=[lack(gap)])


def with_lacks_gathered(sections: Mapping[str, Section], with_titles: bool = True) -> dict[str, Section]:
    """Move what the log lacks into one last section, and drop the sections that had nothing else to say."""
    kept, titles = {}, defaultdict[str, list[str]](list)
    for anchor, section in sections.items():
        lacks = [block for block in section.blocks if isinstance(block, Prose) and block.is_lack]
        for block in lacks:
            titles[" ".join(block.lines)].append(section.title)
        if not lacks or len(lacks) < len(section.blocks):
            kept[anchor] = replace(section, blocks=[block for block in section.blocks if block not in lacks])
    lines = [f"{'; '.join(names)}: {gap}" if with_titles else gap for gap, names in titles.items()]
    return kept | ({"lacks": Section("What this report leaves out", blocks=[Prose(lines, "points")])} if lines else {})


def cells(row: dict[str, Any], names: Iterable[str], displays: Mapping[str, Display] = DISPLAYS) -> list[Cell]:
    return [
        Cell(
            mention(row, name, shortened(written(row, name, displays[name]))),
            round(row[name], 4) if displays[name].numeric and isinstance(row[name], int | float) else None,
        )
        for name in names
    ]


def table(rows: pl.DataFrame, names: Sequence[str], caption: str = "") -> HtmlTable:
    return table_of(rows, {name: DISPLAYS[name] for name in names}, caption)


def table_of(rows: pl.DataFrame, displays: Mapping[str, Display], caption: str) -> HtmlTable:
    return HtmlTable(list(displays.values()), [Row(cells(row, displays, displays)) for row in rows.to_dicts()], caption)
