"""One job or array: what it was, what it used, and advice."""

from __future__ import annotations

from typing import Any

import polars as pl

from queuewise.jobs import units
from queuewise.views.columns import DISPLAYS, JOB_COLUMNS, describe_waste
from queuewise.views.dashboard.listing import Links, PageOfRows, Parameters, link_from, listing
from queuewise.views.html.blocks import Block, Figure, Figures, HtmlTable, Prose, Row, Section
from queuewise.views.html.findings import COLUMNS, finding_cells
from queuewise.views.terminal.job_card import (
    bars_of,
    caveats,
    io_in_words,
    lowering_in_words,
    rating_in_words,
    start_in_words,
    why_no_advice,
)


def job_sections(
    page: PageOfRows,
    jobs: pl.DataFrame,
    findings: pl.DataFrame,
    too_short: bool,
    has_io: bool,
    zone: str,
    parameters: Parameters,
) -> dict[str, Section]:
    job = jobs.row(0, named=True)
    owners = [
        (f"{DISPLAYS[name].label} {job[name]}", link_from(job, name, {}), False)
        for name in ("username", "account", "queue")
        if job[name]
    ]
    blocks: list[Block] = [Links("", owners)]
    if jobs.height > 1:
        blocks.append(listing(page, {name: DISPLAYS[name] for name in JOB_COLUMNS}, parameters))
    elif job["started"] is not False:
        used = (
            Figure(units.percent(share), label, words if share is not None or label == "Time" else "not measured")
            for label, share, words in bars_of(job)
        )
        blocks.append(Figures(list(used)))
    if lowering := list(lowering_in_words(jobs)):
        blocks.append(Prose(lowering))
    if notes := list(caveats(jobs)):
        blocks.append(Prose(notes, "gap"))
    if has_io:
        blocks.append(Prose(list(filter(None, io_in_words(jobs)))))
    advice = HtmlTable([COLUMNS["finding"], COLUMNS["evidence"]], list(map(_advice, findings.to_dicts())))
    told: list[Block] = [advice] if findings.height else [Prose([why_no_advice(jobs, too_short)])]
    return {
        "job": Section("", _in_words(job, zone) if jobs.height == 1 else f"{jobs.height:,} tasks or attempts.", blocks),
        "findings": Section("Advice", blocks=told),
    }


def _advice(finding: dict[str, Any]) -> Row:
    title, *_, evidence = finding_cells(finding)
    return Row([title._replace(note=describe_waste(finding)), evidence])


def _in_words(job: dict[str, Any], zone: str) -> str:
    state = job["state"].replace("_", " ") + (f" (exit code {job['exit_code']})" if job["exit_code"] else "")
    parts = [job["name"], state, rating_in_words(job)]
    if job["start_time"]:
        parts.append(f"started {start_in_words(job, zone)}")
    return " · ".join(filter(None, parts))
