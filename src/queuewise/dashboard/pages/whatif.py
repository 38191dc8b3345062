"""The what-if results that are saved in the store."""

from __future__ import annotations

from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.parameters import Query, Text
from queuewise.views.dashboard import Content, sections
from queuewise.views.html import scenarios
from queuewise.workflows.simulation.saved import saved_what_if


class WhatIfQuery(Query, frozen=True, kw_only=True):
    name: Text | None = None


def view(visit: Visit[WhatIfQuery]) -> Content:
    store = visit.reader.site.store
    saved = store.what_ifs.listed()
    name = visit.query.name or next(iter(saved), None)
    shown = {"saved": sections.saved_what_ifs(saved, name)}
    if not name:
        return Content("What if", "", shown)
    found = saved_what_if(store, name)
    return Content("What if", scenarios.subtitle(found), shown | {"what-if": scenarios.section(found, name)})


PAGE = Page(
    path="/whatif",
    audience=Audience.STAFF,
    parameters=WhatIfQuery,
    view=view,
    menu=Menu(80, "What if"),
    needs_jobs=False,
)
