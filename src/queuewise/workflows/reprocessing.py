"""Rate stored jobs again, after the rule has changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
from polars import col

from queuewise.jobs.merge import ORDER
from queuewise.store.table import Snapshot
from queuewise.workflows.filters import conditions
from queuewise.workflows.site import Site
from queuewise.workflows.source import Source


@dataclass(frozen=True)
class Reprocessed:
    jobs: int
    changed: int
    moves: dict[tuple[int, int], int]
    """How many jobs went from one category to another."""


def reprocess(source: Source, *, dry_run: bool = False) -> Reprocessed:
    """Give the chosen jobs of the store the current rule's rating, in one commit. `dry_run` only counts."""
    site = Site(source)
    site.rule.check()
    store = site.existing_store()
    chosen = pl.all_horizontal(pl.lit(True), *conditions(site).values()).fill_null(False)
    counts: Counter[tuple[int, int]] = Counter()
    queues: list[pl.DataFrame] = []

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        counts.clear()
        for done, month in enumerate(snapshot.files):
            source.progress("Rating", done, len(snapshot.files))
            stored = snapshot.read(month).with_columns(chosen=chosen)
            before = stored.filter("chosen")
            after = site.rule.rate(before)
            queues.append(before.select("cluster", "queue", "qos").unique())
            moves = after.group_by(before["category"].alias("before"), "category").len()
            counts.update({(old, new): count for old, new, count in moves.iter_rows()})
            if not after.select("category", "rule_id").equals(before.select("category", "rule_id")):
                yield month, pl.concat([stored.filter(~col("chosen")), after]).sort(ORDER, maintain_order=True)

    if dry_run:
        for _ in change(store.jobs.snapshot()):
            pass
    else:
        store.jobs.update(change)
        store.tidy()
    if queues:
        site.warn_of_inverted_rule(pl.concat(queues))
    moves = {move: count for move, count in sorted(counts.items()) if move[0] != move[1]}
    return Reprocessed(counts.total(), sum(moves.values()), moves)
