"""The hours that were allocated, and the waits for them."""

from __future__ import annotations

from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.paging import Rows
from queuewise.dashboard.parameters import Listed
from queuewise.dashboard.scope import why_empty
from queuewise.query.choices import UsageBy
from queuewise.views.dashboard import Content, sections
from queuewise.workflows.usage import usage_by


class UsageQuery(Listed, frozen=True, kw_only=True):
    by: UsageBy = "month"


def rows(visit: Visit[UsageQuery]) -> Rows:
    by = visit.query.by
    return Rows(visit.keep(("usage", by), lambda: usage_by(visit.reader, [by]))[by].lazy())


def view(visit: Visit[UsageQuery]) -> Content:
    by = visit.query.by
    found = visit.keep(("usage page", by), lambda: usage_by(visit.reader, ["all", "month", by]))
    if found["all"].is_empty():
        return why_empty(visit.reader, visit.parameters)
    page = visit.page_of(Rows(found[by].lazy()))
    section = sections.usage(page, by, found["all"], found["month"], visit.reader.zone, visit.parameters)
    return Content("Usage", "", {"usage": section}, leads_to="usage")


PAGE = Page(
    path="/usage",
    audience=Audience.USERS,
    parameters=UsageQuery,
    view=view,
    rows=rows,
    api_path="/api/v1/usage",
    menu=Menu(40, "Usage"),
)
