"""Roll accounts up along their parents."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import polars as pl
from polars import col

Parents = Mapping[str, str]


def lineage(account: str, parents: Parents) -> list[str]:
    """List the account, its parent, and so on."""
    names = [account]
    while (parent := parents.get(names[-1])) and parent not in names:
        names.append(parent)
    return names


def with_descendants(accounts: Collection[str], parents: Parents) -> list[str]:
    return [*accounts, *(name for name in parents if not set(lineage(name, parents)[1:]).isdisjoint(accounts))]


def rolled_up(parts: pl.DataFrame, parents: Mapping[str | None, Parents]) -> pl.DataFrame:
    """Repeat each row under every account above its own. Each cluster has its own parents."""
    owners = parts.select("cluster", "account").unique()
    above = [lineage(name, parents.get(cluster, {})) if name else [name] for cluster, name in owners.rows()]
    owners = owners.with_columns(above=pl.Series(above, dtype=pl.List(pl.String))).explode("above")
    return parts.join(owners, on=["cluster", "account"], nulls_equal=True).drop("account").rename({"above": "account"})


def as_tree(rows: pl.DataFrame, parents: Parents) -> pl.DataFrame:
    """Add `parent` and `depth`, and put each account after its parent, the largest first."""
    hours = dict(rows.group_by("account").agg(col("core_hours").sum()).rows())
    paths = {name: [one for one in lineage(name, parents)[::-1] if one in hours] for name in hours if name}
    order = sorted(paths, key=lambda name: [(-hours[one], one) for one in paths[name]])
    tree = pl.DataFrame(
        [(name, parents.get(name), len(paths[name]) - 1, place) for place, name in enumerate(order)],
        {"account": pl.String, "parent": pl.String, "depth": pl.Int64, "place": pl.Int64},
        orient="row",
    )
    placed = rows.join(tree, on="account", how="left", maintain_order="left")
    return placed.sort("place", nulls_last=True, maintain_order=True).drop("place")
