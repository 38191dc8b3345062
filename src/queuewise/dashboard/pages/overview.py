"""The staff's first page: where the hours went, and who wastes the most."""

from __future__ import annotations

from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.paging import Rows, page_of
from queuewise.dashboard.parameters import Filtered, Listed
from queuewise.dashboard.scope import why_empty
from queuewise.efficiency.distributions import CELLS
from queuewise.efficiency.timeline import DAYS
from queuewise.views.dashboard import Content, sections
from queuewise.views.html import coverage, headline, history
from queuewise.workflows.efficiency.waste import WasteOf
from queuewise.workflows.findings import first_findings

_FIRST_ROWS = 8


def view(visit: Visit[Filtered]) -> Content:
    found = WasteOf(visit.reader, DAYS, CELLS)
    if not found.count:
        return why_empty(visit.reader, visit.parameters)
    overview, by = found.overview(first_findings(visit.reader, found.count)), found.first_grouping()
    rows = Rows(found.worst_jobs().lazy(), total=found.count) if by == "job" else Rows(found.grouped(by).lazy())
    shown = {
        "summary": headline.summary(overview),
        "first": sections.most_wasteful(page_of(rows, Listed(), _FIRST_ROWS), by, visit.parameters),
        "history": history.core_hours(overview),
        "gpus": history.gpu_hours(overview),
        "outcomes": history.outcomes(overview),
        "coverage": coverage.coverage(overview),
    }
    return Content(
        headline.title(overview), headline.counts(overview), {name: one for name, one in shown.items() if one}
    )


PAGE = Page(path="/overview", audience=Audience.USERS, parameters=Filtered, view=view, menu=Menu(10, "Overview"))
