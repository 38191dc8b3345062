"""What each user should change."""

from __future__ import annotations

from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.paging import Rows
from queuewise.dashboard.parameters import Listed
from queuewise.dashboard.scope import why_empty
from queuewise.views.dashboard import Content, sections
from queuewise.views.html import headline
from queuewise.workflows.efficiency.waste import WasteOf
from queuewise.workflows.findings import findings_of


def rows(visit: Visit[Listed]) -> Rows:
    return Rows(visit.keep("findings", lambda: findings_of(visit.reader)))


def view(visit: Visit[Listed]) -> Content:
    found = visit.keep(("waste", False), lambda: WasteOf(visit.reader))
    if not found.count:
        return why_empty(visit.reader, visit.parameters)
    section = sections.findings(visit.page_of(rows(visit)), found.waste, visit.parameters)
    return Content("Findings", headline.counts(found.waste), {"findings": section}, leads_to="findings")


PAGE = Page(
    path="/findings",
    audience=Audience.USERS,
    parameters=Listed,
    view=view,
    rows=rows,
    api_path="/api/v1/findings",
    menu=Menu(30, "Findings"),
    is_slow=True,
)
