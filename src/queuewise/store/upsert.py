"""Add jobs to the stored ones, month by month, so that memory does not grow with the store."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import polars as pl
from polars import col

from queuewise.jobs.identity import IDENTITY_COLUMNS, identify
from queuewise.jobs.merge import ORDER, PLAN_COLUMNS, merge
from queuewise.jobs.plausibility import CHECKED_COLUMNS, is_implausible, plausible
from queuewise.jobs.schema import SCHEMA
from queuewise.store.incoming import Incoming
from queuewise.store.table import Snapshot, Table

Rate = Callable[[pl.DataFrame], pl.DataFrame]
Progress = Callable[[int, int], None]

_UNDATED = "undated"
_NUMBERS = ("job_number", "raw_id")
_FACTS = [name for name in SCHEMA if name not in ("category", "rule_id", "detail", "last_seen")]


@dataclass
class Changes:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    implausible: list[pl.DataFrame] = field(default_factory=list)
    """The `job_id` and `implausible` of the jobs that were met, and have a mended figure."""


def upsert_jobs(table: Table, incoming: Incoming, rate: Rate, progress: Progress = lambda *_: None) -> Changes:
    """Merge rows into the table in one commit. `rate` is given the jobs that are new or have changed."""
    changes = Changes()

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        changes.added = changes.updated = changes.unchanged = 0
        changes.implausible.clear()
        plan = _plan(snapshot, incoming.identities)
        leaving = plan.filter(col("home").is_not_null())
        arriving = plan.partition_by("month", as_dict=True)
        months = sorted({*leaving["home"].unique(), *plan["month"].unique()})
        for done, month in enumerate(months):
            progress(done, len(months))
            stored = snapshot.read(month)
            planned = arriving.get((month,), plan.clear())
            merged, changed, seen_again = _merge_month(planned, stored, snapshot, incoming, changes)
            gone = leaving.filter(col("home") == month)
            if changed.is_empty() and gone.height == merged.height and not seen_again:
                continue
            untouched = stored.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(gone["position"].implode()))
            yield month, pl.concat([untouched, merged, rate(changed)]).sort(ORDER, maintain_order=True)

    table.update(change)
    return changes


def restore_jobs(table: Table, jobs: pl.DataFrame) -> None:
    """With the ratings that they have."""
    with Incoming() as incoming:
        incoming.add(jobs)
        upsert_jobs(table, incoming, rate=lambda rated: rated)


def add_rejected(table: Table, rows: pl.DataFrame) -> None:
    """Keep rows that could not be read, each once."""

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        kept = snapshot.read("all")
        if (merged := pl.concat([kept, rows]).unique(maintain_order=True)).height > kept.height:
            yield "all", merged

    if not rows.is_empty():
        table.update(change)


def _related(snapshot: Snapshot, incoming: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """From each month, the stored rows that go by one of the incoming rows' numbers."""
    numbers = pl.concat([incoming["job_number"], incoming["raw_id"]]).drop_nulls().unique().sort()
    numberless = col("job_number").is_null() & pl.lit(incoming["job_number"].has_nulls())
    names = _NUMBERS if len(numbers) else ()
    # The bounds let Polars skip most of the store unread.
    in_range = pl.any_horizontal(numberless, *(col(name).is_between(numbers[0], numbers[-1]) for name in names))
    for month in snapshot.files:
        with snapshot.reading():
            rows = snapshot.scan(month).with_row_index("position").filter(in_range)
            found = rows.select(*dict.fromkeys([*IDENTITY_COLUMNS, *CHECKED_COLUMNS, "position"])).collect()
        nearest = {name: numbers.gather(numbers.search_sorted(found[name]).clip(0, len(numbers) - 1)) for name in names}
        found = found.filter(pl.any_horizontal(numberless, *(col(name) == nearest[name] for name in names)))
        yield plausible(found).select(*IDENTITY_COLUMNS, "position", home=pl.lit(month))


def _never_checked(snapshot: Snapshot) -> Iterator[pl.DataFrame]:
    """The numbers of the jobs with impossible figures, in a table from before there was a check for those."""
    if "implausible" in snapshot.missing_columns():
        for month in snapshot.files:
            yield snapshot.read(month, _NUMBERS, only=is_implausible())


def _plan(snapshot: Snapshot, incoming: pl.DataFrame) -> pl.DataFrame:
    """For each incoming row, and each stored row with its id: its job, where it lies now, and its job's month."""
    wanted = pl.concat([incoming.select(_NUMBERS), *_never_checked(snapshot)])
    rows = pl.concat([*_related(snapshot, wanted), incoming.with_columns(home=pl.lit(None, pl.String))])
    plan = identify(rows)
    first_days = plan["submit_time"].dt.truncate("1mo")
    known = first_days.drop_nulls().unique()
    month = first_days.replace_strict(known, known.dt.strftime("%Y-%m"), default=_UNDATED, return_dtype=pl.String)
    return plan.select(*PLAN_COLUMNS, *rows.select("home", "position"), month=month)


def _merge_month(
    plan: pl.DataFrame, stored: pl.DataFrame, snapshot: Snapshot, incoming: Incoming, changes: Changes
) -> tuple[pl.DataFrame, pl.DataFrame, bool]:
    """The planned jobs of one month that stay as they are, the new or changed ones, and whether a `last_seen` moved."""
    new = plan.filter(col("home").is_null())
    old = plan.filter(col("home").is_not_null()).sort("home", "position")
    parts = [
        (stored if home == plan["month"][0] else snapshot.read(str(home)))[rows["position"]]
        for (home,), rows in old.partition_by("home", as_dict=True, maintain_order=True).items()
    ]
    before = pl.concat([SCHEMA.to_frame(), *parts]).with_columns(old["job"])
    rows = pl.concat(
        [
            plausible(before).with_columns(*old.select(PLAN_COLUMNS)),
            incoming.at(new["position"]).with_columns(*new.select(PLAN_COLUMNS)),
        ]
    )
    after = merge(rows)
    is_added = ~after["job"].is_in(old["job"].implode())
    added, again = after.filter(is_added), after.filter(~is_added).sort("job")
    before = before.sort("job", maintain_order=True).unique("job", keep="first", maintain_order=True)
    same = again.select(pl.all_horizontal(col(name).eq_missing(before[name]) for name in _FACTS)).to_series()
    seen_again = again["last_seen"].ne_missing(before["last_seen"])
    changes.implausible.append(after.select("job_id", "implausible").drop_nulls("implausible"))
    changes.added += added.height
    changes.updated += int((~same).sum())
    changes.unchanged += int(again["job"].filter(same).is_in(new["job"].implode()).sum())
    # A job that was only seen again counts as unchanged, and keeps its rating.
    kept = before.with_columns(again["last_seen"]).filter(same).drop("job")
    return kept, pl.concat([added, again.filter(~same)]).drop("job"), bool(seen_again.any())
