"""`measure`: give stored jobs the figures of their series, from Prometheus or from files."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl
from polars import col

from queuewise.errors import MonitoringError, UsageError
from queuewise.jobs.measures import ENDED, FINISHED
from queuewise.query.reader import Reader
from queuewise.query.source import AnyPath, Source, paths_in
from queuewise.series.samples import Tally
from queuewise.threads import in_threads
from queuewise.views.io_words import use_oddities
from queuewise.workflows.io.attempts import beside_series
from queuewise.workflows.monitoring.fetching import SAMPLES_AT_ONCE, SAMPLES_OF_A_JOB, Monitor
from queuewise.workflows.monitoring.files import use_in_files
from queuewise.workflows.monitoring.io_metrics import fetch_io
from queuewise.workflows.monitoring.keeping import Keeper, Measured
from queuewise.workflows.summarizing import summarize_store

log = logging.getLogger(__name__)

# Samples may reach a server some minutes late, so a job that is asked for sooner is asked for once more.
_SETTLE_SECONDS = 600
_JOBS_AT_ONCE = 2000
_START, _END = col("start_time").dt.epoch("s"), ENDED.dt.epoch("s")
_HAS_RUN = FINISHED & col("job_id").is_not_null() & (_START < _END)
_IS_DUE = (col("measured_at").dt.epoch("s") < _END + _SETTLE_SECONDS).fill_null(True)
_COLUMNS = (
    *("job_id", "raw_id", "sluid", "state", "submit_time", "start_time", "end_time", "run_seconds", "limit_seconds"),
    *("node_list", "nodes", "cpus", "gpus", "gpu_shared", "username", "account", "queue", "name"),
)


def measure(source: Source, series: AnyPath | Sequence[AnyPath] = (), *, again: bool = False) -> Measured:
    """Fetch the series of the stored jobs that lack them, or read those in these files, and store what they show.

    It commits as it goes, so a run that fails or is killed is taken up by the next. `again` asks for measured jobs too.
    """
    if source.paths:
        raise UsageError("measure works on the store, so its Source may have no logs. Ingest them first.")
    reader = beside_series(source)
    reader.site.rule.check()
    keeper = Keeper(reader.site, drops_outdated=again and not series)
    try:
        if paths := paths_in(series):
            return use_in_files(reader, paths, source.input_format, keeper)
        _from_prometheus(reader, keeper, again)
        return keeper.measured()
    finally:
        if keeper.has_written:
            summarize_store(source)


def measure_collected(source: Source) -> None:
    """Measure for `collect`, which renews the summaries itself. Its cluster may have no jobs yet."""
    reader = Reader.of(source)
    if source.cluster in (None, *reader.site.clusters):
        _from_prometheus(reader, Keeper(reader.site), again=False)


def _from_prometheus(reader: Reader, keeper: Keeper, again: bool) -> None:
    site = reader.site
    if not site.settings.monitoring.prometheus_url:
        raise UsageError("Name files of series, or set prometheus_url under [monitoring] in the settings.")
    site.existing_store()
    reader.refuse_unknown_cluster()
    due = reader.where(_HAS_RUN, *([] if again else [_IS_DUE]))
    firsts = due.scan(few=True).group_by("cluster").agg(_END.min()).sort("cluster").collect()
    tally = Tally()
    try:
        for cluster, first_end in firsts.iter_rows():
            monitor = Monitor(site, cluster)
            _Cluster(due.of_cluster(cluster), cluster, monitor, keeper).measure(first_end)
            tally += monitor.tally
    finally:
        # What was fetched before a failure is whole.
        keeper.commit()
    keeper.note_io(fetch_io(reader))
    for sentence in use_oddities(Tally({"not_a_number": tally["not_a_number"]}), {}):
        log.warning("%s", sentence)
    if tally["other_nodes"] and (keeper.without_series or keeper.without_gpu_series):
        log.warning(
            "Some jobs lack series. Prometheus has some with these jobs' ids, but their nodes have other names than in "
            "the log."
        )
    elif keeper.without_series >= 20 and not keeper.with_series:
        log.warning(
            "Prometheus has no series for any of these jobs. Check the log's time zone, and that the series have a "
            "label for the job. Then run `queuewise measure --again`."
        )


@dataclass
class _Cluster:
    due: Reader
    name: str | None
    monitor: Monitor
    keeper: Keeper
    now: int = field(default_factory=lambda: int(time.time()))

    def measure(self, first_end: int) -> None:
        oldest = self._oldest_sample(first_end)
        self.monitor.check_labels(self.now)
        jobs = self.due.where(oldest <= _END).scan(few=True).select(_COLUMNS).collect().sort(_END, "job_id")
        if jobs.is_empty():
            return
        since, until = jobs.select(_START.min(), _END.max()).row(0)
        recognised = self.monitor.recognise(since, until)
        history = self.due.history().of_everyone().with_filters(until=None).of_cluster(self.name)
        if any(exporter.is_of_gpus for exporter in recognised.exporters):
            self.keeper.expect_gpus(self.name)
        neighbours = (
            history.where(until >= _START, (since <= _END) | ~FINISHED).scan(few=True).select(_COLUMNS).collect()
        )

        def fetch(batch: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
            first, last = batch.select(_START.min(), _END.max()).row(0)
            others = neighbours.filter(last >= _START, (first <= _END) | ~FINISHED)
            return batch, self.monitor.use_of(batch, others=others, recognised=recognised)

        done = 0
        for batch, use in in_threads(fetch, _batches(jobs)):
            self.keeper.add(self.name, batch, use, asked_at=self.now)
            self.due.source.progress("Measuring", done := done + batch.height, jobs.height)

    def _oldest_sample(self, first_end: int) -> int:
        """Find, to the hour, how far back the server has series, so that years of older jobs need no asking."""
        if self.monitor.exporters_between(0, first_end):
            return first_end
        if not self.monitor.exporters_between(0, self.now):
            if self.monitor.io_metrics(0, self.now):
                return self.now
            raise MonitoringError(
                f"{self.monitor.prometheus.name} has no metrics of Jobstats' exporters, the DCGM exporter or CEEMS. "
                "For another exporter, name its metrics under [monitoring.exporters] in the settings."
            )
        without, with_some = first_end, self.now
        while with_some - without > 3600:
            middle = (without + with_some) // 2
            without, with_some = (without, middle) if self.monitor.exporters_between(0, middle) else (middle, with_some)
        return without


def _batches(jobs: pl.DataFrame) -> Iterator[pl.DataFrame]:
    sizes = jobs.with_columns(start=_START, end=_END).select(SAMPLES_OF_A_JOB.clip(SAMPLES_AT_ONCE / _JOBS_AT_ONCE))
    first, held = 0, 0.0
    for row, size in enumerate(sizes.to_series()):
        if held and held + size > SAMPLES_AT_ONCE:
            yield jobs[first:row]
            first, held = row, 0
        held += size
    yield jobs[first:]
