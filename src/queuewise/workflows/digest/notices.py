"""What slurmctld told its MailProg, and which of the accounting's rows it meant."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
from polars import col

from queuewise.errors import MailError
from queuewise.jobs.measures import FINISHED

# A job that ended longer before its notice is an older one with the same id.
_LONGEST_DELAY = timedelta(hours=1)
# The parts of a heterogeneous job are not all submitted in the same second.
_SUBMISSION = timedelta(minutes=1)


@dataclass(frozen=True)
class Notice:
    """A file of the spool: the recipients, the subject, and then a line for each of Slurm's variables."""

    path: Path
    time: datetime
    recipients: tuple[str, ...]
    subject: str
    variables: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> Notice:
        lines = path.read_bytes().decode(errors="replace").split("\n")
        variables = dict(line.split("=", 1) for line in lines[2:] if "=" in line)
        if "SLURM_JOB_MAIL_TYPE" not in variables:
            raise MailError(f"{path} is not a notice from the MailProg's spool.")
        recipients = tuple(dict.fromkeys(re.findall(r"[^, ]+", lines[0])))
        return cls(path, datetime.fromtimestamp(path.stat().st_mtime, UTC), recipients, lines[1], variables)

    def keep_for(self, recipients: list[str]) -> None:
        """Leave the file for those who have yet to get the mail, and remove it if there are none."""
        if not recipients:
            self.path.unlink()
            return
        rest = self.path.read_bytes().partition(b"\n")[2]
        (draft := self.path.with_name(f".{self.path.name}")).write_bytes(",".join(recipients).encode() + b"\n" + rest)
        draft.replace(self.path)

    @property
    def age(self) -> timedelta:
        return datetime.now(UTC) - self.time

    @property
    def is_of_an_end(self) -> bool:
        return self.variables["SLURM_JOB_MAIL_TYPE"] in ("Ended", "Failed") and self._number("JOB_ID") is not None

    @property
    def job_id(self) -> str:
        """The id of the job, of the task, or of the whole array or heterogeneous job."""
        array, task = self._number("ARRAY_JOB_ID"), self._number("ARRAY_TASK_ID")
        if array and task is not None and not self._is_summary:
            return f"{array}_{task}"
        return str(array or self._number("HET_JOB_ID") or self._number("JOB_ID"))

    @property
    def statuses(self) -> range:
        """The exit statuses that the subject leaves possible. Unlike sacct's, they are whole."""
        # The job's name comes earlier, and Slurm always puts the run time and the state after it.
        found = re.search(r", ExitCode (?:(\d{1,3})|\[(\d{1,3})-(\d{1,3})\])(?:, with requeued tasks)?$", self.subject)
        # The subject of a heterogeneous job speaks of only one part.
        if not found or self._number("HET_JOB_ID"):
            return range(256)
        return range(int(found[1] or found[2]), int(found[1] or found[3]) + 1)

    def rows_in(self, jobs: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of this run of the job, or none if the accounting does not have its end yet."""
        is_it = col("job_id") == self.job_id if "_" in self.job_id else col("job_number") == int(self.job_id)
        rows = jobs.filter(is_it, username=self.variables.get("SLURM_JOB_USER", ""))
        # Ids are used again. The newest job begins at the last first attempt that does not continue a resized one.
        is_first = (col("attempt") == 1) & ~col("resized").shift().over("job_id").fill_null(False)
        rows = rows.sort("submit_time").filter(
            col("submit_time") >= col("submit_time").filter(is_first).max() - _SUBMISSION
        )
        if self._is_summary:
            if rows["job_id"].n_unique() < (self._number("ARRAY_TASK_COUNT") or 0):
                return rows.clear()
            ended = rows.unique("job_id", keep="last").with_columns(has_ended=FINISHED & (col("state") != "requeued"))
        else:
            rows = rows.filter(attempt=(self._number("JOB_RESTART_COUNT") or 0) + 1)
            # Slurm mails when the first part of a heterogeneous job ends.
            is_named = col("raw_id") == self._number("JOB_ID")
            ended = rows.filter(is_named).unique("job_id", keep="last").with_columns(has_ended=FINISHED)
        is_over = (col("has_ended") & ~col("resized").fill_null(False)).all()
        is_recent = col("end_time").max() >= self.time - _LONGEST_DELAY
        # If a short job's end reaches slurmdbd before its start, the record has no partition or request for a while.
        is_whole = col("queue").is_not_null().all()
        return rows if ended.select(is_over & is_recent & is_whole).item() else rows.clear()

    @property
    def _is_summary(self) -> bool:
        # A summary has the variables of one of its tasks. No user can forge these words, which precede the name.
        return self.subject.startswith("Slurm Array Summary ")

    def _number(self, name: str) -> int | None:
        text = self.variables.get(f"SLURM_{name}", "")
        return int(text) if re.fullmatch("[0-9]{1,10}", text) else None
