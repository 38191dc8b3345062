"""Rate stored jobs again, after the rule has changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.efficiency.rule import Rule
from queuewise.efficiency.summary import unordered
from queuewise.jobs.merge import ORDER
from queuewise.jobs.schema import SCHEMA
from queuewise.query.access import scope
from queuewise.query.filters import conditions
from queuewise.query.loading import checked_snapshot, refuse_unknown_cluster
from queuewise.query.site import Site
from queuewise.query.source import Source
from queuewise.store.table import Snapshot

MOST_PREVIEWED = 50_000


@dataclass(frozen=True)
class Reprocessed:
    jobs: int
    changed: int
    moves: dict[tuple[int, int], int]
    """How many jobs went from one category to another."""


class Preview(NamedTuple):
    moves: pl.DataFrame
    """The jobs and core-hours of each stored `category` and `new_category`."""
    changed: pl.DataFrame
    """The largest of the jobs whose rating would change."""
    favours_idle_jobs: bool


def preview(site: Site, rule: Rule) -> Preview:
    """What `reprocess` would do with this rule."""
    rule.check()
    snapshot, moves, queues = checked_snapshot(site), [], []
    chosen = pl.all_horizontal(scope(site.source), *conditions(site).values())
    changed = (
        unordered(SCHEMA.to_frame().lazy(), "job", site.settings.findings)
        .with_columns(new_category="category")
        .collect()
    )
    for month in snapshot.files:
        stored = site.as_trusted(snapshot.read(month, only=chosen))
        rows = (
            unordered(stored.lazy(), "job", site.settings.findings)
            .collect()
            .with_columns(new_category=rule.rate(stored)["category"])
        )
        queues.append(stored.select("cluster", "queue", "qos").unique())
        moves.append(rows.group_by("category", "new_category").agg(col("core_hours").sum(), jobs=pl.len()))
        changed = pl.concat([changed, rows.filter(col("category") != col("new_category"))])
        changed = changed.sort("core_hours", descending=True, nulls_last=True, maintain_order=True).head(MOST_PREVIEWED)
    totals = pl.concat(moves).group_by("category", "new_category").sum().sort("category", "new_category")
    return Preview(totals, changed, rule.favours_idle_jobs(pl.concat(queues)))


def reprocess(source: Source, *, dry_run: bool = False) -> Reprocessed:
    """Give the chosen jobs of the store the current rule's rating, in one commit. `dry_run` only counts."""
    site = Site(source)
    site.rule.check()
    store = site.existing_store()
    refuse_unknown_cluster(site)
    chosen = pl.all_horizontal(pl.lit(True), *conditions(site).values()).fill_null(False)
    counts: Counter[tuple[int, int]] = Counter()
    queues: list[pl.DataFrame] = []

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        counts.clear()
        for done, month in enumerate(snapshot.files):
            source.progress("Rating", done, len(snapshot.files))
            stored = snapshot.read(month).with_columns(chosen=chosen)
            before = stored.filter("chosen")
            after = site.rate(before)
            queues.append(before.select("cluster", "queue", "qos").unique())
            moves = after.group_by(before["category"].alias("before"), "category").len()
            counts.update({(old, new): count for old, new, count in moves.iter_rows()})
            if not after.select("category", "rule_id").equals(before.select("category", "rule_id")):
                yield month, pl.concat([stored.filter(~col("chosen")), after]).sort(ORDER, maintain_order=True)

    if dry_run:
        for _ in change(store.jobs.snapshot()):
            pass
    else:
        store.jobs.update(change, adds_columns=False)
        store.tidy()
    if queues:
        site.warn_of_inverted_rule(pl.concat(queues))
    moves = {move: count for move, count in sorted(counts.items()) if move[0] != move[1]}
    return Reprocessed(counts.total(), sum(moves.values()), moves)
