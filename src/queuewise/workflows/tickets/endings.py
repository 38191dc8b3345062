"""Explain why jobs ended as they did."""

from __future__ import annotations

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl
from polars import col

from queuewise.errors import SchedulerError
from queuewise.explaining import neighbors
from queuewise.explaining.endings import ENDED_BADLY, causes
from queuewise.jobs.contents import has_some
from queuewise.jobs.dating import BY_END, Period
from queuewise.jobs.node_lists import listed_nodes
from queuewise.jobs.schema import SCHEMA
from queuewise.query.access import Restricted
from queuewise.query.reader import Reader
from queuewise.workflows.tickets.output_files import TIMEOUT_SECONDS, output_files

_ADDED = pl.Schema(
    {"explanation": pl.String, "output_file": pl.String, "error_file": pl.String, "output_is_guess": pl.Boolean}
)
# Times are compared by their minutes, which can add one.
_MARGIN = timedelta(minutes=neighbors.WINDOW_MINUTES + 1)
# The controller forgets a job after MinJobAge, which is five minutes by default.
_LONGEST_REMEMBERED = timedelta(hours=1)
_MOST_REMEMBERED_TASKS = 1000
_NOT_SHOWN = pl.Schema({"status": pl.Int64, "shown_output": pl.String, "shown_error": pl.String})


@dataclass(frozen=True)
class ForMail(Restricted):
    """The source of a mail to a job's owner. Unlike the daemon, a mail may ask Slurm about its job."""

    statuses: range = range(256)
    """The exit statuses that Slurm's subject leaves possible."""


def with_endings_explained(reader: Reader, jobs: pl.DataFrame, zone: str) -> pl.DataFrame:
    """Add `explanation`, with a sentence or two on each line, and `output_file`, `error_file` and `output_is_guess`.

    All are null for a job that has not ended badly. No user's file is touched.
    Where Slurm still knows a status that sacct has cut, `exit_code` becomes that.
    """
    is_bad = jobs.select(ENDED_BADLY).to_series()
    if not is_bad.any():
        return jobs.with_columns(_ADDED.to_frame().clear(jobs.height))
    # Slurm would answer the daemon as its own user.
    may_ask_slurm = isinstance(reader.source, ForMail) or not isinstance(reader.source, Restricted)
    bad = jobs.filter(is_bad)
    may_ask_slurm &= bad.select("cluster", "job_number").n_unique() == 1 and bad["scheduler"][0] == "slurm"
    may_ask_slurm = may_ask_slurm and bool(shutil.which("sacct"))
    bad = _with_controllers_facts(bad) if may_ask_slurm else bad.hstack(_NOT_SHOWN.to_frame().clear(bad.height))
    bad = _with_whole_statuses(bad, reader.source.statuses if isinstance(reader.source, ForMail) else range(256))
    found = output_files(bad, may_ask_slurm)
    lines = (causes(bad), _on_nodes(reader, bad, may_ask_slurm), found["output_line"])
    found = found.with_columns(explanation=pl.concat_str(map(pl.lit, lines), separator="\n", ignore_nulls=True))
    places = pl.select(pl.when(is_bad).then(is_bad.cum_sum().cast(pl.Int64) - 1)).to_series()
    statuses = (bad[name].gather(places).fill_null(jobs[name]) for name in ("exit_code", "step_exit_code"))
    return jobs.with_columns(*statuses, *found.select(col(_ADDED.names()).gather(places)))


def _with_controllers_facts(jobs: pl.DataFrame) -> pl.DataFrame:
    """Add the columns of _NOT_SHOWN to one job or array. They are null where the controller does not tell."""
    from queuewise.readers.slurm.aftermath import remembered_jobs
    from queuewise.readers.slurm.commands import Slurm

    job_id = str(jobs["job_id"][0] if jobs["job_id"].n_unique() == 1 else jobs["job_number"][0])
    is_recent = (jobs["end_time"] > datetime.now(UTC) - _LONGEST_REMEMBERED).any()
    if is_recent and jobs.height <= _MOST_REMEMBERED_TASKS and re.fullmatch(r"[0-9]+(?:[_+][0-9]+)?", job_id):
        with suppress(SchedulerError):
            # A log from elsewhere may have the id of one of this Slurm's jobs, so the owner and the time must agree.
            keys = ("job_id", "username", "submitted")
            shown = remembered_jobs(Slurm(timeout_seconds=TIMEOUT_SECONDS), job_id).unique(keys, keep="first")
            timed = jobs.with_columns(submitted=col("submit_time").dt.epoch("s"))
            return timed.join(shown, on=keys, how="left", maintain_order="left").with_columns(
                col("shown_output", "shown_error").backward_fill().over("job_id")
            )
    return jobs.hstack(_NOT_SHOWN.to_frame().clear(jobs.height))


def _with_whole_statuses(jobs: pl.DataFrame, possible: range) -> pl.DataFrame:
    """Put back the 128 that sacct takes off a status, and add `status_is_exact`."""
    code = col("exit_code")
    has_exited = (col("scheduler") == "slurm") & (col("state") == "failed") & (col("exit_signal").fill_null(0) == 0)
    has_exited &= code >= 0
    as_it_is, raised = (status.is_between(possible.start, possible.stop, "left") for status in (code, code + 128))
    status = pl.coalesce(
        pl.when(col("status") % 128 == code % 128).then("status"),
        pl.when(as_it_is & ~raised).then(code).when(raised & ~as_it_is).then(code + 128),
    )
    # Tasks that ended alike must not seem to differ only because the controller has forgotten some of them.
    is_exact = (has_exited & (status.is_not_null() | ~has_exited).all().over("exit_code")).fill_null(False)
    return jobs.with_columns(
        status_is_exact=is_exact,
        exit_code=pl.when(is_exact).then(status).otherwise(code),
        step_exit_code=pl.when(is_exact, code > 0, col("step_exit_code") == code)
        .then(status)
        .otherwise("step_exit_code"),
    )


def _on_nodes(reader: Reader, jobs: pl.DataFrame, may_ask_slurm: bool) -> pl.Series:
    """Return a line on what else ended on each failed job's nodes."""
    lines = pl.Series("nodes", dtype=pl.String).clear(jobs.height)
    failed = jobs.select("cluster", *neighbors.COLUMNS).with_row_index().filter(neighbors.HAS_FAILED)
    why = "the log does not cover that time" if reader.source.paths else "we could not see other users' jobs from then"
    for own in failed.drop_nulls(["username", "node_list", "end_time"]).partition_by("cluster", "username"):
        lines.scatter(own["index"], f"We cannot tell whether other jobs failed on its nodes, since {why}.")
        first, last = _span(reader, own["cluster"][0])
        is_all_there = own.select((col("end_time").is_between(first, last - _MARGIN)).fill_null(False).all()).item()
        covered, origin = own, "accounting"
        others = _asked_of_sacct(reader, own) if may_ask_slurm and not (is_all_there or reader.source.paths) else None
        if others is None:
            covered, origin = (
                own.filter(col("end_time").is_between(first, last)),
                "log" if reader.source.paths else "store",
            )
            if covered.is_empty():
                continue
            others = _ended_near(reader, covered)
        nodes = listed_nodes(pl.concat([covered["node_list"], others["node_list"]]).unique())
        nodes = nodes.rename({"nodelist": "node_list"})
        covered = covered.join(nodes, on="node_list", how="semi", maintain_order="left")
        if covered.height:
            lines.scatter(covered["index"], neighbors.node_evidence(covered, others, nodes, origin, not reader.caller))
    return lines


def _span(reader: Reader, cluster: str | None) -> tuple[pl.Expr, pl.Expr]:
    """Return the first and the last end of this cluster's jobs in the logs or the store."""
    first = last = None
    if reader.source.paths or reader.site.store.exists():
        contents = reader.origin.contents.filter(col("cluster").eq_missing(cluster))
        first, last = contents.select(col("first_ended").min(), col("last_ended").max()).row(0)
    return pl.lit(first, SCHEMA["end_time"]), pl.lit(last, SCHEMA["end_time"])


def _asked_of_sacct(reader: Reader, jobs: pl.DataFrame) -> pl.DataFrame | None:
    """Return the jobs that ended on the same nodes at about the same times, or None if sacct does not tell."""
    from queuewise.readers.slurm.aftermath import endings_on
    from queuewise.readers.slurm.commands import Slurm

    since, until = jobs.select(since=col("end_time").min() - _MARGIN, until=col("end_time").max() + _MARGIN).row(0)
    try:
        found = endings_on(Slurm(reader.source.cluster, TIMEOUT_SECONDS), jobs["node_list"].unique(), since, until)
    except SchedulerError:
        return None
    # An answer that lacks the job itself is of another cluster, or of a time that has been purged.
    return found if found.join(jobs, on=("job_id", "username"), how="semi").height else None


def _ended_near(reader: Reader, jobs: pl.DataFrame) -> pl.DataFrame:
    """Read the jobs of all users that ended at about the same times, from only the months that can have any."""
    days = jobs.group_by(col("end_time").dt.date().alias("day")).agg(
        since=col("end_time").min() - _MARGIN, until=col("end_time").max() + _MARGIN
    )
    periods = [Period(*ends) for ends in days.select("since", "until").iter_rows()]
    others = reader.history().with_filters(until=None).of_everyone().of_cluster(jobs["cluster"][0])
    others = others.where(
        pl.any_horizontal(col("end_time").is_between(*period) for period in periods),
        col("node_list").is_not_null(),
    )
    if reader.source.paths:
        return others.scan().select(neighbors.COLUMNS).collect()
    store = reader.origin.months
    months = store.contents.filter(pl.any_horizontal(has_some(BY_END, period) for period in periods))["month"]
    with store.snapshot.reading():
        return others.scan(months.unique().to_list(), few=True).select(neighbors.COLUMNS).collect()
