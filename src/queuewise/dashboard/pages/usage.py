"""The hours that were allocated, and the waits for them."""

from __future__ import annotations

from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.paging import Rows
from queuewise.dashboard.parameters import Listed
from queuewise.dashboard.scope import why_empty
from queuewise.errors import UsageError
from queuewise.query.choices import usage_columns_for
from queuewise.views.dashboard import Content, sections
from queuewise.workflows.usage import WHOLE, usage_by


class UsageQuery(Listed, frozen=True, kw_only=True):
    by: str = "month"
    tree: bool = False

    def __post_init__(self) -> None:
        if "job_id" in usage_columns_for(self.by):
            raise UsageError("The hours of each job are too many for a page. Use `queuewise usage --by job`.")


def rows(visit: Visit[UsageQuery]) -> Rows:
    by, tree = visit.query.by, visit.query.tree
    return Rows(visit.keep(("usage", by, tree), lambda: usage_by(visit.reader, [by], tree=tree))[by].lazy())


def view(visit: Visit[UsageQuery]) -> Content:
    by, tree, reader = visit.query.by, visit.query.tree, visit.reader
    found = visit.keep(("usage page", by, tree), lambda: usage_by(reader, [WHOLE, "month", by], tree=tree))
    if found[WHOLE].is_empty():
        return why_empty(reader, visit.parameters)
    page, currency = visit.page_of(Rows(found[by].lazy())), reader.site.settings.currency
    section = sections.usage(page, by, found[WHOLE], found["month"], reader.zone, currency, visit.parameters)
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
