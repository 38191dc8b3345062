"""Expand many node lists at once."""

from __future__ import annotations

import polars as pl
from polars import col

MOST_LISTED_NODES = 5_000_000


def listed_nodes(lists: pl.Series) -> pl.DataFrame:
    """A row of `nodelist` and `node` for each node of each list, such as c[01-04,9],gpu1.

    A list that was cut, has several brackets in one name or is too long is left out. For a whole log,
    `jobs.nodes.nodes_in` would be too slow.
    """
    span = r"[0-9]{1,9}(?:-[0-9]{1,9})?"
    name = rf"[\w.-]+(?:\[{span}(?:,{span})*\][\w.-]*)?"
    ends = col("spans").str.split("-").list
    spans = (
        lists.to_frame("nodelist")
        .filter(col("nodelist").str.contains(f"^{name}(?:,{name})*$"))
        .select("nodelist", name=col("nodelist").str.extract_all(name))
        .explode("name")
        .select("nodelist", col("name").str.extract_groups(r"^(?<prefix>[^\[]+)(?:\[(?<spans>.*)\](?<suffix>.*))?$"))
        .unnest("name")
        .with_columns(col("spans").str.split(","))
        .explode("spans")
        .with_columns(width=ends.first().str.len_bytes(), first=ends.first().cast(int), last=ends.last().cast(int))
        .with_columns(size=(col("last") - col("first") + 1).fill_null(1))
    )
    left_out = spans.filter((col("size") < 1) | (col("size").clip(lower_bound=0).cum_sum() > MOST_LISTED_NODES))
    numbered = spans.join(left_out, on="nodelist", how="anti").with_columns(
        number=pl.int_ranges("first", col("last") + 1)
    )
    digits = col("number").cast(pl.String).str.zfill(col("width"))
    return numbered.explode("number").select(
        "nodelist", node=pl.concat_str("prefix", digits, "suffix", ignore_nulls=True)
    )
