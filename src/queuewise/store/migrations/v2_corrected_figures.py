"""Format 2: every stored job is plausible, none is a federation's spare copy, and every file has the store's mode."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.errors import RuleError
from queuewise.jobs.merge import ORDER, distinct_jobs
from queuewise.jobs.plausibility import is_implausible
from queuewise.jobs.schema import SCHEMA, UNRATED
from queuewise.jobs.trust import IS_MIG_SLICE
from queuewise.store import Store
from queuewise.store.durable import spread_access, writing
from queuewise.store.table import Snapshot
from queuewise.store.upsert import FACTS, Rate, month_of

log = logging.getLogger(__name__)

# Format 1 has no flag for where a utilization came from, but only Slurm writes 0 for a slice that it cannot measure.
_IS_OLD_SLICE = (col("scheduler") == "slurm") & IS_MIG_SLICE & col("gpu_utilization_is_peak").is_null()
_FALSE_ZEROS = {name: _IS_OLD_SLICE & (col(name) == 0) for name in ("gpu_utilization", "gpu_memory_used_bytes")}
# A federation puts the number of the cluster above the 26 bits of a job's own id.
_FIRST_FEDERATED_ID = 2**26
_MOST_SECONDS_TO_REACH_A_SIBLING = 600
_REPORTS = {
    "corrected": "Stored jobs whose wrong figures have been corrected",
    "unrated": "Of those, unrated until you run `queuewise reprocess`",
    "removed": "Stored rows that were only copies of other jobs, and have been removed",
}


def migrate(store: Store, rate: Rate) -> None:
    counts = Counter[str]()
    store.jobs.update(lambda snapshot: _corrected_months(snapshot, rate, counts))
    with writing(store.path):
        for path in store.parts():
            spread_access(path)
    for name, words in _REPORTS.items():
        if counts[name]:
            log.warning("%s: %s.", words, f"{counts[name]:,}")


def _corrected_months(snapshot: Snapshot, rate: Rate, counts: Counter[str]) -> Iterator[tuple[str, pl.DataFrame]]:
    counts.clear()
    snapshot.verify()
    is_wrong = is_implausible() | pl.any_horizontal(_FALSE_ZEROS.values())
    wrong_ids = _rows(snapshot, is_wrong)["job_id"].drop_nulls().implode()
    # A job that was stored once with a wrong stamp and once with the right one becomes one job, maybe in another month.
    taken = _rows(snapshot, is_wrong | col("job_id").is_in(wrong_ids))
    revoked = _revoked(snapshot)
    before = taken.join(revoked, on=("home", "position"), how="anti", maintain_order="left").select(SCHEMA.names())
    after = distinct_jobs(
        before.with_columns(pl.when(~is_false.fill_null(False)).then(name) for name, is_false in _FALSE_ZEROS.items())
    )
    same = before.join(after, on=FACTS, how="semi", nulls_equal=True, maintain_order="left").unique(FACTS)
    changed = after.join(before, on=FACTS, how="anti", nulls_equal=True, maintain_order="left").drop("job")
    arriving = pl.concat([same, _rated_again(changed, rate, counts)])
    arriving = arriving.with_columns(home=month_of(arriving["submit_time"]))
    leaving = pl.concat([taken.select(revoked.columns), revoked])
    counts.update(corrected=changed.height, removed=revoked.height + before.height - after.height)
    for month in sorted({*leaving["home"], *arriving["home"]}):
        gone = leaving.filter(home=month)["position"].implode()
        kept = snapshot.read(month).filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(gone))
        yield month, pl.concat([kept, arriving.filter(home=month).drop("home")]).sort(ORDER, maintain_order=True)


def _rows(snapshot: Snapshot, condition: pl.Expr, columns: tuple[str, ...] = tuple(SCHEMA)) -> pl.DataFrame:
    """Read the rows that meet the condition, each with the month and the position at which it lies."""

    def of(month: str, rows: pl.LazyFrame) -> pl.DataFrame:
        found = rows.with_row_index("position").filter(condition)
        return found.select(*columns, "position", home=pl.lit(month)).collect()

    with snapshot.reading():
        parts = [of(month, snapshot.scan(month)) for month in snapshot.files]
    return pl.concat(parts or [of("", snapshot.scan())])


def _revoked(snapshot: Snapshot) -> pl.DataFrame:
    """Find the REVOKED rows, which format 1 holds as cancelled jobs that never ran.

    Only the job itself tells such a row from a real one: it has the same id, user and submit time on another cluster.
    """
    names = ("cluster", "job_id", "job_number", "username", "submit_time")
    is_slurms = (col("scheduler") == "slurm") & col("cluster").is_not_null()
    has_run = (col("run_seconds").fill_null(0) > 0) | (col("started") & (col("state") != "cancelled")).fill_null(False)
    cancelled = _rows(snapshot, is_slurms & (col("state") == "cancelled") & ~has_run, names)
    ran = _rows(snapshot, is_slurms & has_run & col("job_id").is_in(cancelled["job_id"].implode()), names)
    slack = pl.when(col("job_number") >= _FIRST_FEDERATED_ID).then(_MOST_SECONDS_TO_REACH_A_SIBLING).otherwise(0)
    copies = cancelled.join(ran, on=("job_id", "username"), nulls_equal=True).filter(
        col("cluster") != col("cluster_right"),
        (col("submit_time") - col("submit_time_right")).dt.total_seconds().abs() <= slack,
    )
    return copies.select("position", "home").unique()


def _rated_again(jobs: pl.DataFrame, rate: Rate, counts: Counter[str]) -> pl.DataFrame:
    """Only `reprocess` brings in another rule. So a job whose own rule is no longer at hand is left unrated."""
    if jobs.is_empty():
        return jobs
    try:
        rated = rate(jobs)
    except RuleError:
        rated = jobs.with_columns(rule_id=pl.lit(None, pl.String))
    has_own_rule = (rated["rule_id"] == jobs["rule_id"]).fill_null(False)
    counts["unrated"] = int((~has_own_rule).sum())
    return jobs.with_columns(category=pl.when(has_own_rule).then(rated["category"]).otherwise(UNRATED))
