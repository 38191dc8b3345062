"""The last lines of a job's output files."""

from __future__ import annotations

import re
from collections.abc import Iterator

import polars as pl
from rich.console import RenderableType
from rich.text import Text

from queuewise.views.terminal import plain

_MOST_CHARACTERS = 300
_COLORS = re.compile(r"\x1b\[[0-9;]*[mK]")


def last_lines(tails: pl.DataFrame) -> Iterator[RenderableType]:
    for path, lines, refusal in tails.select("path", "lines", "refusal").iter_rows():
        yield Text()
        if refusal:
            yield plain(f"{path} is not shown, because {refusal}.")
        elif not lines:
            yield plain(f"{path} is empty.")
        else:
            yield plain(f"The last lines of {path}:", "bold")
            yield from (plain(f"  | {_shortened(_COLORS.sub('', line).expandtabs())}") for line in lines)


def _shortened(line: str) -> str:
    """Keep both ends of a long line, since an error's cause often comes last."""
    half = _MOST_CHARACTERS // 2
    return line if len(line) <= _MOST_CHARACTERS else f"{line[:half]}…{line[-half:]}"
