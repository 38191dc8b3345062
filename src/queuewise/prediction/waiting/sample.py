"""In a long queue only some jobs are looked at, and each of the others is judged by its neighbours of the same kind."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from queuewise.prediction.waiting.precedents import Numbers

Rows = NDArray[np.int64]
_MOST = 600
# One number sorts faster than five columns. A partition's jobs stay together, and in it a user's.
_KIND = (
    col("queue").hash() // 2**52 * 2**52
    + col("username").hash() // 2**44 * 2**32
    + (col("limit_seconds").hash(1) ^ col("size").hash(2) ^ col("is_capped").hash(3)) // 2**32
)


class Sample(NamedTuple):
    by_kind: Rows
    """The rows that it is drawn from, with those of one kind side by side."""
    places: Rows
    """Those of `by_kind` that are drawn."""

    @classmethod
    def of(cls, jobs: pl.DataFrame, among: pl.Expr) -> Sample:
        """Draw the first and last job of each kind, as far as there is room, and others at even steps."""
        kinds = jobs.with_row_index("row").select("row", kind=_KIND, among=among).filter("among")
        places = np.arange(kinds.height)
        if kinds.height > _MOST:
            kinds = kinds.sort("kind", maintain_order=True)
            firsts = np.flatnonzero(np.diff(kinds["kind"].to_numpy())) + 1
            edges = _evenly(np.column_stack([firsts - 1, firsts]).ravel(), _MOST * 2 // 3)
            places = np.flatnonzero(np.bincount(np.append(edges, _evenly(places, _MOST - len(edges)))))
        return cls(kinds["row"].to_numpy().astype(np.int64), places)

    @property
    def rows(self) -> Rows:
        return self.by_kind[self.places]

    def thinned(self, tasks: Rows) -> tuple[Rows, Rows]:
        """Return the rows but for those that were not drawn, and how many tasks each then stands for."""
        counts = tasks.copy()
        counts[self.by_kind] = 0
        counts[self.rows] = np.add.reduceat(tasks[self.by_kind], self.places)
        return np.flatnonzero(counts), counts[counts > 0]

    def filled(self, values: Numbers) -> Numbers:
        """Give each row that was not drawn a value between those of its neighbours."""
        filled = values.copy()
        if len(self.places):
            filled[self.by_kind] = np.interp(np.arange(len(self.by_kind)), self.places, values[self.rows])
        return filled


def _evenly(places: Rows, most: int) -> Rows:
    return places[np.linspace(0, len(places) - 1, min(most, len(places))).astype(np.int64)]
