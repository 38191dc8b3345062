"""Stores of format 1, with any jobs in them."""

import polars as pl

from queuewise.jobs.schema import SCHEMA
from queuewise.store import Store
from queuewise.store.table import Table

NEW_COLUMNS = ("scheduler_version", "implausible", "last_seen", "gpu_utilization_is_peak")


def old_store(store, jobs):
    """Store jobs as release 1.0.0 did: without the newer columns, and with the figures as they were logged."""
    table = Table(store / "jobs", pl.Schema(SCHEMA.to_frame().drop(NEW_COLUMNS).schema), "submit_month")
    store.mkdir(0o700)
    Store(store).rejected.create()
    table.create()
    months = jobs.group_by(pl.col("submit_time").dt.strftime("%Y-%m"))
    table.update(lambda _: ((month, rows) for (month,), rows in months))
    (store / "format.json").write_text('{"version":1}')
