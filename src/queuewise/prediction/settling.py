"""How long each request has stood. A user who has just asked for more probably has a longer or larger job."""

from __future__ import annotations

import numpy as np
import polars as pl
from polars import col

from queuewise.prediction.peers import NAMED, SAME, Keys, Requests


class Settling:
    def __init__(self, history: pl.DataFrame) -> None:
        requests, limit, memory = Requests.of(history), col("limit_seconds"), col("memory_bytes")
        jobs = history.select(
            "submitted", "started", limit, memory, completed=col("state") == "completed"
        ).with_columns(same=requests.group_keys(SAME), named=requests.group_keys(NAMED))
        del requests
        # A request that never ran gave its user no reason to raise it.
        tried = pl.when(col("started").is_not_null() | col("completed")).then("submitted")
        limits = jobs.group_by("named", limit).agg(tried.max()).sort(limit)
        shorter = limits.select(
            "named", limit, last_shorter=col("submitted").cum_max().forward_fill().shift().over("named")
        )
        last_smaller = tried.filter(memory < memory.last()).max().over("same")
        since = pl.max_horizontal("last_shorter", last_smaller).fill_null(-(2**62))
        groups = (
            jobs.join(shorter, on=["named", "limit_seconds"], maintain_order="left")
            .with_columns(is_settled=col("completed") & (col("submitted") > since))
            .group_by("same")
            .agg(memory.last(), runs=col("is_settled").sum())
            .sort("same")
        )
        self._keys, self._runs = groups["same"].to_numpy(), groups["runs"].to_numpy()
        self._memory = groups["memory_bytes"].cast(pl.Float64).to_numpy()

    def runs(self, keys: Keys, memory_bytes: int | None) -> int:
        """Count the completed runs of this request since its user last asked for less time or memory under its name."""
        place = self._place(keys)
        return 0 if place is None or (memory_bytes or 0) > self._memory[place] else int(self._runs[place])

    def memory_bytes(self, keys: Keys) -> int | None:
        """Return the memory of the user's latest job of this name, size and limit."""
        place = self._place(keys)
        return int(self._memory[place]) if place is not None and self._memory[place] > 0 else None

    def _place(self, keys: Keys) -> int | None:
        place = int(np.searchsorted(self._keys, keys[SAME]))
        return place if place < len(self._keys) and self._keys[place] == keys[SAME] else None
