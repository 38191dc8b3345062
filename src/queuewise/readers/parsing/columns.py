"""Split a block of delimited text into columns, and tell which of its lines have the right number of fields."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.readers.parsing.lines import Block

# Added as a last field to every line: it lands in the last column only if the line has the right number of fields.
_END_MARK = "\x1e"
_UNIT_SEPARATOR = "\x1f"


def split_columns(block: Block, delimiter: str, width: int, positions: dict[str, int], *, quoted: bool) -> pl.DataFrame:
    """For each line: the fields at these positions, `line`, and `regular`, without which the fields mean nothing.

    With `quoted`, a spreadsheet's quoting is undone. A line whose quotes are stray, or span lines, is not regular.
    """
    separator, before, after = _separator(delimiter)

    def read(data: bytes, quote: str | None) -> pl.DataFrame:
        if separator not in delimiter:
            data = data.replace(delimiter.encode(), separator.encode())
        fields = pl.scan_csv(
            data.replace(b"\n", f"{before}{separator}{_END_MARK}\n".encode()),
            has_header=False,
            separator=separator,
            quote_char=quote,
            schema={str(index): pl.String for index in range(width + 1)},
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
        named = (col(str(index)).alias(name) for name, index in positions.items())
        return fields.select(*named, regular=col(str(width)).eq_missing(_END_MARK)).collect()

    def trimmed(name: str) -> pl.Expr:
        text = col(name).str.strip_suffix(before) if before else col(name)
        return text.str.strip_prefix(after) if after and positions[name] else text

    if block.line_count == 0:
        fields = pl.DataFrame(schema={**dict.fromkeys(positions, pl.String), "regular": pl.Boolean})
    elif quoted and b'"' in block.data:
        fields = read(_without_stray_quotes(block, delimiter), '"')
    else:
        fields = read(block.data, None)
    return fields.with_columns(*map(trimmed, positions), line=pl.int_range(pl.len(), dtype=pl.Int64) + block.first_line)


def _separator(delimiter: str) -> tuple[str, str, str]:
    """Polars splits at one byte. For "^|^" that is the bar, and each field is then rid of the carets around it."""
    single = [mark for mark in delimiter if delimiter.count(mark) == 1 and mark.isascii() and not mark.isalnum()]
    if not single:
        return _UNIT_SEPARATOR, "", ""
    mark = "|" if "|" in single else single[0]
    before, _, after = delimiter.partition(mark)
    return mark, before, after


def _without_stray_quotes(block: Block, delimiter: str) -> bytes:
    """The block with those lines emptied, since one stray quote would make Polars swallow the lines after it."""
    mark = pl.escape_regex(delimiter)
    field = f'(?:(?:"[^"]*")+|[^"{mark}]*)'
    texts = block.lines()["text"]
    sound = texts.str.contains(f"^{field}(?:{mark}{field})*$")
    if sound.all():
        return block.data
    kept = texts.to_frame().select(pl.when(sound).then("text").otherwise(pl.lit(_END_MARK * 2)))
    return kept.write_csv(include_header=False, quote_style="never").encode()
