"""The budgets of the accounts that the caller manages or uses, each with its burn-down chart."""

from __future__ import annotations

from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.paging import Rows
from queuewise.dashboard.parameters import Listed
from queuewise.views.budgets import budget_columns
from queuewise.views.dashboard import Content
from queuewise.views.dashboard.listing import listing
from queuewise.views.html.blocks import Prose, Section
from queuewise.views.html.budgets import burn_downs
from queuewise.workflows.budgets import Budgets, budgets_of

_MOST_CHARTS = 100


def rows(visit: Visit[Listed]) -> Rows:
    return Rows(_budgets(visit).rows.lazy())


def view(visit: Visit[Listed]) -> Content:
    found, shown = _budgets(visit), {}
    if remarks := [*found.faults, *found.notes]:
        shown["notes"] = Section("", blocks=[Prose(remarks, "gap")])
    if found.balances:
        page = visit.page_of(Rows(found.rows.with_row_index("place").lazy()))
        lead = "All jobs of an account count, with those of the accounts below it."
        shown["budgets"] = Section("Balances", lead, [listing(page, budget_columns(found.rows), visit.parameters)])
        charted = page.rows.head(_MOST_CHARTS)
        shown["charts"] = burn_downs(charted, [found.balances[place] for place in charted["place"]])
    return Content("Budgets", "", shown, leads_to="budget")


def _budgets(visit: Visit[Listed]) -> Budgets:
    return visit.keep("budgets", lambda: budgets_of(visit.reader))


PAGE = Page(
    path="/budget",
    audience=Audience.USERS,
    parameters=Listed,
    view=view,
    rows=rows,
    api_path="/api/v1/budget",
    menu=Menu(45, "Budgets", has_period=False),
)
