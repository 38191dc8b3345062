"""Split delimited text into fields. Polars takes the regular lines; `ragged` works out the few others."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.readers.lines import MOST_LINE_BYTES, Block
from queuewise.readers.slurm.fields import FREE_TEXT, JOB_ID, SHAPES
from queuewise.readers.slurm.layout import Layout

# Added as a last field to every line: it lands in the last column only if the line has the right number of fields.
_END_MARK = "\x1e"
_UNIT_SEPARATOR = "\x1f"


def split_regular(block: Block, layout: Layout) -> pl.DataFrame:
    """The used fields, and `line`, of each line that has as many fields as the header."""
    separator, before, after = _separator(layout.delimiter)
    data = block.data
    if separator not in layout.delimiter:
        data = data.replace(layout.delimiter.encode(), separator.encode())
    data = data.replace(b"\n", f"{before}{separator}{_END_MARK}\n".encode())
    positions = {name: index for name, index in layout.used.items() if name in layout.columns}
    width = len(layout.columns)

    def read(quote: str | None) -> pl.LazyFrame:
        return pl.scan_csv(
            data,
            has_header=False,
            separator=separator,
            quote_char=quote,
            schema={str(index): pl.String for index in range(width + 1)},
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        ).select(*(col(str(index)).alias(name) for name, index in positions.items()), end_mark=str(width))

    fields = _read_quoted(read('"'), block) if layout.quoted and b'"' in data else None
    regular = col("end_mark") == _END_MARK
    if fields is None:
        fields = read(None).collect()
        if layout.quoted and b'"' in data:
            regular &= ~block.lines()["text"].str.contains('"', literal=True)

    def trimmed(name: str) -> pl.Expr:
        text = col(name).str.strip_suffix(before) if before else col(name)
        text = text.str.strip_prefix(after) if after and positions[name] else text
        if name in FREE_TEXT and not layout.spaced:
            # Editors add and remove blanks at the end of a line.
            return text.str.strip_chars_end(" ") if positions[name] == width - 1 else text
        return text.str.strip_chars(" ")

    rows = fields.select(*map(trimmed, positions), regular=regular, line=pl.int_range(pl.len()) + block.first_line)
    rows = rows.with_columns(pl.when(col(list(positions)) != "").then(col(list(positions))))
    return rows.filter(col("regular") & _plausible(layout, list(positions))).drop("regular")


def _separator(delimiter: str) -> tuple[str, str, str]:
    """Polars splits at one byte. For "^|^" that is the bar, and each field is then rid of the carets around it."""
    single = [mark for mark in delimiter if delimiter.count(mark) == 1 and mark.isascii() and not mark.isalnum()]
    if not single:
        return _UNIT_SEPARATOR, "", ""
    mark = "|" if "|" in single else single[0]
    before, _, after = delimiter.partition(mark)
    return mark, before, after


def _read_quoted(fields: pl.LazyFrame, block: Block) -> pl.DataFrame | None:
    """The fields with a spreadsheet's quoting undone, unless a quote is stray or spans lines."""
    try:
        frame = fields.collect()
    except pl.exceptions.PolarsError:
        return None
    return frame if frame.height == block.line_count else None


def _plausible(layout: Layout, names: list[str]) -> pl.Expr:
    """False for a header, and for a piece of a broken row that happens to have the right number of fields."""
    checks = [col(name).str.len_bytes().fill_null(0) <= MOST_LINE_BYTES for name in names if name in FREE_TEXT]
    if layout.id_column:
        checks.append(col(layout.id_column).str.contains(f"^{JOB_ID}$").fill_null(False))
    else:
        checks.append(pl.any_horizontal(col(name).is_not_null() for name in names))
        checks.extend(col(name).str.to_lowercase().ne_missing(name) for name in names)
        checks.append(
            ~pl.all_horizontal(col(name).str.contains(r"^[A-Z][A-Za-z]+$") for name in names).fill_null(False)
        )
    if "state" in names:
        checks.append(col("state").str.contains(f"^{SHAPES['state']}$").fill_null(True))
    return pl.all_horizontal(checks)
