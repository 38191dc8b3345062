"""Each page: which results it takes, and which views show them."""

from __future__ import annotations

from queuewise.errors import RuleError
from queuewise.views.dashboard import Content, sections
from queuewise.views.dashboard.job import job_sections
from queuewise.views.html import behavior as behavior_view
from queuewise.views.html import coverage, headline, history, scenarios, usage_maps
from queuewise.views.html import io as io_view
from queuewise.views.html.blocks import Prose, Section, lacking
from queuewise.views.html.facts import Waste
from queuewise.workflows.dashboard import asks
from queuewise.workflows.dashboard.paging import page_of
from queuewise.workflows.dashboard.results import Results
from queuewise.workflows.simulation.saved import saved_what_if
from queuewise.workflows.storing.reprocessing import MOST_PREVIEWED

_ROWS, _FIRST_ROWS = 25, 8
# Findings take seconds for each million jobs, and the overview should not.
_MOST_JOBS_FOR_FIRST_FINDINGS = 300_000
_NO_JOBS = Content(
    "No jobs", "", {"none": Section("", blocks=[Prose(["No job that you may see matches these filters."], "gap")])}
)


def _content(title: str, waste: Waste, **found: Section | None) -> Content:
    return Content(title, headline.subtitle(waste), {name.replace("_", "-"): one for name, one in found.items() if one})


def overview(found: Results, query: asks.Filtered) -> Content:
    if not found.count:
        return _NO_JOBS
    waste, by = found.waste(found.count <= _MOST_JOBS_FOR_FIRST_FINDINGS), found.first_grouping()
    first = page_of(found.efficiency(by), asks.Listed(), _FIRST_ROWS)
    return _content(
        *(headline.title(waste), waste),
        summary=headline.summary(waste),
        first=sections.most_wasteful(first, by, asks.given(query)),
        history=history.core_hours(waste),
        gpus=history.gpu_hours(waste),
        outcomes=history.outcomes(waste),
        coverage=coverage.coverage(waste),
    )


def efficiency(found: Results, query: asks.Efficiency) -> Content:
    if not found.count:
        return _NO_JOBS
    by = query.by or found.first_grouping()

    def the_rest() -> Content:
        waste = found.waste()
        maps = usage_maps.cpu_against_memory(waste), usage_maps.requested_against_used_time(waste)
        return _content("Efficiency", waste, cpu_memory=maps[0], time_limits=maps[1])

    page = page_of(found.efficiency(by), query, _ROWS)
    ranking = sections.efficiency(page, by, found.site.settings.findings, asks.given(query))
    rest = found.keep("maps", the_rest)
    return rest._replace(sections={"ranking": ranking, **rest.sections})


def findings(found: Results, query: asks.Listed) -> Content:
    if not found.count:
        return _NO_JOBS
    waste, page = found.waste(), page_of(found.listing(query, is_page=True), query, _ROWS)
    return _content("Findings", waste, findings=sections.findings(page, waste, asks.given(query)))


def usage(found: Results, query: asks.Usage) -> Content:
    if (whole := found.usage("all")).is_empty():
        return _NO_JOBS
    page = page_of(found.listing(query, is_page=True), query, _ROWS)
    shown = sections.usage(page, query.by, whole, found.usage("month"), found.zone, asks.given(query))
    return Content("Usage", "", {"usage": shown})


def io(found: Results, query: asks.Io) -> Content:
    if isinstance(assessed := found.io(), str):
        return Content("I/O", "", {"io": lacking(io_view.TITLE, assessed)})
    if assessed.jobs.is_empty():
        return _NO_JOBS
    ranking = sections.io(page_of(found.listing(query, is_page=True), query, _ROWS), query.by, asks.given(query))
    return Content("I/O", io_view.subtitle(assessed), {"ranking": ranking, "io": io_view.section(assessed, lead=False)})


def behavior(found: Results, query: asks.Filtered) -> Content:
    if not found.count:
        return _NO_JOBS
    return Content("Behavior", "", {"behavior": behavior_view.section(found.behavior())})


def job(found: Results, query: asks.Job) -> Content:
    page = page_of(found.listing(query, is_page=True), query, _ROWS)
    one = found.job(query.job_id)
    sections = job_sections(page, one.jobs, one.findings, one.too_short, one.has_io, one.timezone, asks.given(query))
    return Content(f"Job {query.job_id}", "", sections)


def what_if(found: Results, query: asks.WhatIf) -> Content:
    store = found.site.store
    saved = store.what_ifs.listed()
    name = query.name or next(iter(saved), None)
    shown = {"saved": sections.saved_what_ifs(saved, name)}
    if name:
        shown["what-if"] = scenarios.section(saved_what_if(store, name), name)
    return Content("What if", "", shown)


def rule(found: Results, query: asks.Rule) -> Content:
    form = sections.rule_form(query.rule or found.site.rule.text, asks.given(query))
    if not query.rule:
        return Content("Rule preview", "", {"rule": form})
    try:
        moves, _, is_inverted = found.preview(query.rule)
    except RuleError as error:
        return Content("Rule preview", "", {"rule": form, "fault": lacking("", str(error))}, is_refusal=True)
    page = page_of(found.listing(query, is_page=True), query, _ROWS)
    return Content(
        "Rule preview",
        "",
        {"rule": form, "changes": sections.rule_changes(page, moves, is_inverted, MOST_PREVIEWED, asks.given(query))},
    )
