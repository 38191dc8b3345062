"""How users react to the queue, for each cluster or each log."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl
from polars import col

from queuewise.behavior.study import Behavior, Study, side_by_side, study
from queuewise.behavior.submissions import COLUMNS, NEEDS
from queuewise.config import BehaviorSettings
from queuewise.errors import BehaviorError, SettingsError, UsageError
from queuewise.jobs.known import known_in
from queuewise.jobs.schema import SCHEMA
from queuewise.query.reader import Reader
from queuewise.query.site import Site
from queuewise.query.source import AnyPath, Source
from queuewise.query.submissions import in_submit_order
from queuewise.readers.parsing.sources import STANDARD_INPUT, files_of
from queuewise.views.gaps import describe_gap
from queuewise.workflows.outputs import refuse_overwriting, write_text

log = logging.getLogger(__name__)

_MOST_JOBS_IN_A_REPORT = 1_000_000
_ENDINGS = re.compile(r"(\.(swf|csv|tsv|txt|log|sacct|json|xlsx|parquet|tar|gz|bz2|xz|zst))+$", re.IGNORECASE)


def study_behavior(
    source: Source,
    *,
    each_log: bool = False,
    field_column: str | None = None,
    experiment_column: str | None = None,
    resamples: int | None = None,
    output: AnyPath | None = None,
) -> Behavior:
    """The workload, think times, bags of tasks and sessions of each cluster, with conclusions.

    The two columns are of the job table. `output` names an HTML file to write.
    """
    site = Site(source)
    settings = _settings(site, field_column=field_column, experiment_column=experiment_column, resamples=resamples)
    if output:
        refuse_overwriting(source, Path(output))
    sources = _sources(source, each_log)
    if None in sources and sum(name is None for name, _ in source.named_paths) > 1:
        log.info("The logs are joined into one history for each cluster. To compare them, give --each-log.")
    behavior = _study_each(sources, settings)
    if not behavior.summary["jobs"]:
        log.warning("No job that the filters choose has a user, a wait and a run time.")
    if output:
        from queuewise.views.html import render_behavior

        write_text(Path(output), [render_behavior(behavior)])
    return behavior


def behavior_for_report(reader: Reader) -> Behavior | str:
    """Study a long history's latest jobs, or say why they cannot be."""
    site = reader.site
    settings = _settings(site)
    try:
        if None not in (sources := _sources(site.source, each_log=False)) and STANDARD_INPUT not in site.source.paths:
            return _study_each(sources, settings)
        history = in_submit_order(reader, _columns(settings), _MOST_JOBS_IN_A_REPORT)
        since = history.select(col("submit_time").min()).item() if history.height == _MOST_JOBS_IN_A_REPORT else None
        return replace(_together(dict(_studies(site, settings, history))), history_since=since)
    except BehaviorError as error:
        return str(error)


def _study_each(sources: Mapping[str | None, Source], settings: BehaviorSettings) -> Behavior:
    studies: dict[str | None, Study | BehaviorError] = {}
    for label, own in sources.items():
        reader = Reader.of(own)
        found = dict(_studies(reader.site, settings, in_submit_order(reader, _columns(settings)), label or ""))
        for cluster, one in found.items():
            studies[cluster if label is None else label if len(found) == 1 else f"{label}: {cluster}"] = one
    return _together(studies)


def _settings(site: Site, **given: object) -> BehaviorSettings:
    values = msgspec.structs.asdict(site.settings.behavior) | {k: v for k, v in given.items() if v is not None}
    try:
        settings = msgspec.convert(values, BehaviorSettings)
    except msgspec.ValidationError as error:
        raise UsageError(f"{error}.") from error
    for kind, name in (("field", settings.field_column), ("experiment", settings.experiment_column)):
        if name not in SCHEMA:
            usual = "science_field" if kind == "field" else "array_id"
            raise SettingsError(
                f"The {kind} column {name!r} is not in the job table, which `queuewise columns` lists. "
                f"For a table's own column, give --map {usual}=TITLE."
            )
    return settings


def _sources(source: Source, each_log: bool) -> dict[str | None, Source]:
    """Each that is studied alone, by its label."""
    # Each SWF file numbers its own users, so user 1 of one is not user 1 of another, unless both name one cluster.
    logs = [file for path in source.paths for file in (files_of(path) if any(map(_is_swf, files_of(path))) else [path])]
    source = replace(source, logs=logs)
    has_swf = any(name is None and _is_swf(path) for name, path in source.named_paths)
    if not each_log and not (has_swf and len(logs) > 1):
        return {None: source}
    if not source.paths:
        raise UsageError("--each-log compares log files, and none is named. A store's clusters are compared anyway.")
    given = dict(zip(source.paths, source.named_paths, strict=True))
    labels = [name if text != path else _ENDINGS.sub("", Path(path).name) for text, (name, path) in given.items()]
    return {
        label if label and labels.count(label) == 1 else text: replace(source, logs=text)
        for label, text in zip(labels, given, strict=True)
    }


def _is_swf(path: str) -> bool:
    return bool(re.search(r"(?i)\.swf\b", Path(path).name))


def _columns(settings: BehaviorSettings) -> list[str]:
    names = ["cluster", "cluster_timezone", "scheduler", *COLUMNS, settings.field_column, settings.experiment_column]
    return list(dict.fromkeys(names))


def _studies(
    site: Site, settings: BehaviorSettings, history: pl.DataFrame, label: str | None = None
) -> Iterator[tuple[str | None, Study | BehaviorError]]:
    """With a `label`, even an empty one, it says which zones it takes."""
    if history.is_empty():
        raise BehaviorError("There are no jobs to study.")
    if len(named := history["cluster"].drop_nulls().unique()) == 1:
        history = history.with_columns(col("cluster").fill_null(named[0]))
    clusters = history["cluster"].unique().sort(nulls_last=True)
    for done, cluster in enumerate(clusters):
        site.source.progress("Studying users", done, len(clusters))
        jobs = history if len(clusters) == 1 else history.filter(col("cluster").eq_missing(pl.lit(cluster, pl.String)))
        if gap := describe_gap(known_in(jobs, NEEDS), NEEDS):
            yield cluster, BehaviorError(f"Think times take users, submit times, waits and run times. {gap}")
            continue
        zone, reason = site.zone_of(cluster, {cluster: jobs.select(col("cluster_timezone").max()).item()})
        if label is not None and not site.given_zone:
            whose = f" for {cluster or label}" if cluster or label else ""
            log.info("Hours of the day%s are in %s (%s). Change that with --timezone.", whose, zone, reason)
        yield cluster, study(jobs, settings, site.settings.of_cluster(cluster), zone)


def _together(studies: Mapping[str | None, Study | BehaviorError]) -> Behavior:
    usable = {name: one for name, one in studies.items() if isinstance(one, Study)}
    for name, one in studies.items():
        if isinstance(one, BehaviorError):
            if not usable:
                raise one
            log.warning("%s is left out of the study of users. %s", name or "The unnamed cluster", one)
    return side_by_side(usable)
