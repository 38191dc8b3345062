"""The time limits that `apply` has lowered: a file for each job that Slurm still holds, and then a journal entry."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from urllib.parse import quote

import msgspec
import polars as pl
from polars import col

from queuewise.errors import StoreError
from queuewise.store.durable import create_file, make_folder, replace_file, writing
from queuewise.store.journal import JOURNAL, add_entries
from queuewise.store.mentions import IsPerson, Mentions
from queuewise.store.table import Table

log = logging.getLogger(__name__)

APPLY = "apply"
"""The author of these entries in the journal."""
# A log may have been read in the wrong zone.
_SLACK_SECONDS = 86_400


class Lowered(msgspec.Struct, frozen=True):
    """A job or a whole array, as it was submitted."""

    cluster: str
    job_number: int
    submitted: int
    uid: int
    username: str | None
    """None once the user has been forgotten."""
    partitions: tuple[str, ...]
    qos: tuple[str, ...]
    account: str | None
    asked_seconds: int
    lowered_seconds: int
    allowed_seconds: dict[str, int] = {}
    """What it may have in each place that it was moved to. These limits are no one else's edits."""
    whole: frozenset[int] = frozenset()
    """The raw ids of the job, or of its tasks, that have had their own limit back."""
    refused: bool = False
    """Slurm seems not to have lowered it. It is watched all the same, since a request may be carried out late."""


class LoweredLimits:
    """Any number of daemons may share these without a lock."""

    def __init__(self, store: Path, journal: Table) -> None:
        self._store, self._folder, self._journal = store, store / "lowered", journal

    def has(self, cluster: str, job_number: int) -> bool:
        return self._path(cluster, job_number).exists()

    def add(self, record: Lowered) -> bool:
        """Put the record on the disk, or return False if its job has one already."""
        with writing(self._store):
            make_folder(self._folder)
            return create_file(self._path(record.cluster, record.job_number), msgspec.json.encode(record))

    def replace(self, record: Lowered) -> None:
        with writing(self._store):
            replace_file(self._path(record.cluster, record.job_number), msgspec.json.encode(record))

    def open_records(self) -> tuple[list[Lowered], list[str]]:
        """Return the records that can be read, and a message for each that cannot."""
        try:
            paths = sorted(path for path in self._folder.iterdir() if path.suffix == ".json")
        except (FileNotFoundError, NotADirectoryError):
            return [], []
        except OSError as error:
            return [], [f"{self._folder}: cannot be read: {error.strerror}."]
        records, problems = [], []
        for path in paths:
            try:
                records.append(msgspec.json.decode(path.read_bytes(), type=Lowered))
            except FileNotFoundError:
                continue
            except OSError as error:
                problems.append(f"{path}: cannot be read: {error.strerror}.")
            except (msgspec.DecodeError, UnicodeDecodeError):
                problems.append(f"{path} is damaged. Give that job its limit back with scontrol, and delete the file.")
        return records, problems

    def close(self, records: Collection[Lowered]) -> None:
        """Move records to the journal. A crash can leave one in both places, but never in neither."""
        with writing(self._store):
            self._journal.create()
            add_entries(self._journal, as_entries(records))
            for record in records:
                self._path(record.cluster, record.job_number).unlink(missing_ok=True)

    def forget(self, is_person: IsPerson, mentions: Mentions, *, dry_run: bool) -> int:
        """Take these people's names out of their records, and count those.

        The records stay, since their jobs still need their limits back. A job whose account has to go with the name
        seems to have moved, and so gets its limit back early.
        """
        records = [record for record in self.open_records()[0] if is_person(record.username, record.cluster)]
        for record in () if dry_run else records:
            account = None if mentions.in_value(record.account) else record.account
            allowed = {
                place: seconds for place, seconds in record.allowed_seconds.items() if not mentions.in_value(place)
            }
            self.replace(msgspec.structs.replace(record, username=None, account=account, allowed_seconds=allowed))
        return len(records)

    def history(self, since: int = 0) -> pl.DataFrame:
        """Return the journal entries of the jobs that Slurm has held since that second, and of the open records."""
        if not os.access(self._folder, os.R_OK):
            return JOURNAL.to_frame()
        # In this order, a record that closes meanwhile is not missed.
        parts = [as_entries(self.open_records()[0])]
        first_day = time.strftime("%Y-%m-%d", time.gmtime(max(since - _SLACK_SECONDS, 0)))
        try:
            if os.access(self._journal.path, os.R_OK):
                snapshot = self._journal.snapshot()
                days = [snapshot.scan(day).filter(author=APPLY) for day in snapshot.files if day >= first_day]
                with snapshot.reading():
                    parts += pl.collect_all(days)
        except StoreError as error:
            log.warning("Jobs whose limit was lowered may show that limit, and not their own. %s", error)
        return pl.concat(parts)

    def as_asked(self, jobs: pl.DataFrame) -> pl.DataFrame:
        """Give jobs that Slurm has just listed the limits that their users asked for."""
        return with_asked_limits(jobs, self.history(jobs.select(col("submit_time").min().dt.epoch("s")).item() or 0))

    def _path(self, cluster: str, job_number: int) -> Path:
        return self._folder / f"{quote(cluster, safe='')[:200]}-{job_number}.json"


def as_entries(records: Iterable[Lowered]) -> pl.DataFrame:
    same = {"author": APPLY, "made_at": int(time.time())}
    entries = [
        {name: getattr(record, name) for name in ("cluster", "username", "job_number", "submitted")}
        | {"limit_seconds": record.asked_seconds, "limit_seconds_applied": record.lowered_seconds}
        | same
        for record in records
        if not record.refused
    ]
    return pl.DataFrame(entries, JOURNAL)


def with_asked_limits(jobs: pl.DataFrame, entries: pl.DataFrame) -> pl.DataFrame:
    """Mark the jobs that these entries are of, and put their own limit in place of the lowered one that Slurm shows."""
    if entries.is_empty():
        return jobs
    # Ids come round again, and a requeued job has a later submit time.
    is_same_job = pl.all_horizontal(
        col("cluster") == col("cluster_right"),
        col("username") == col("username_right"),
        col("submit_time").dt.epoch("s").is_between(col("submitted") - _SLACK_SECONDS, col("made_at") + _SLACK_SECONDS),
    )
    found = (
        jobs.with_row_index("row")
        # An export of the store has been through this before.
        .filter(col("lowered_limit_seconds").is_null(), col("scheduler").fill_null("slurm") == "slurm")
        .select("row", "job_number", "cluster", "username", "submit_time")
        .join(entries, on="job_number")
        .filter(is_same_job.fill_null(True))
        .unique("row")
        .select("row", asked="limit_seconds", lowered="limit_seconds_applied")
    )
    shown, lowered = col("limit_seconds"), col("lowered")
    is_ours = (shown == lowered) | (shown >= col("asked"))
    return (
        jobs.with_row_index("row")
        .join(found, on="row", how="left", maintain_order="left")
        .with_columns(
            # Any other limit is someone's edit, and stands as it does for every job.
            limit_seconds=pl.when(shown == lowered).then("asked").otherwise(shown),
            lowered_limit_seconds=pl.coalesce(lowered, "lowered_limit_seconds"),
            limit_restored=pl.coalesce(pl.when(is_ours).then(shown != lowered), "limit_restored"),
        )
        .select(jobs.columns)
    )
