"""How users react to the queue."""

from __future__ import annotations

from typing import Any

from queuewise.behavior.study import Behavior
from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.parameters import Filtered
from queuewise.dashboard.scope import why_empty
from queuewise.errors import NotFoundError
from queuewise.jobs.known import KNOWN, known_of
from queuewise.views import behavior_tables
from queuewise.views.dashboard import Content
from queuewise.views.html import behavior
from queuewise.workflows.behavior import behavior_for_report


def view(visit: Visit[Filtered]) -> Content:
    found = _studied(visit)
    return (
        why_empty(visit.reader, visit.parameters)
        if found is None
        else Content("Behavior", "", {"behavior": behavior.section(found)})
    )


def as_object(visit: Visit[Filtered]) -> dict[str, Any]:
    if not isinstance(found := _studied(visit), Behavior):
        raise NotFoundError(found or "No job that you may see matches the filters.")
    return behavior_tables.as_object(found)


def _studied(visit: Visit[Filtered]) -> Behavior | str | None:
    has_jobs = known_of(*visit.reader.summaries(KNOWN))["is_job"]
    return visit.keep("behavior", lambda: behavior_for_report(visit.reader)) if has_jobs else None


PAGE = Page(
    path="/behavior",
    audience=Audience.USERS,
    parameters=Filtered,
    view=view,
    as_object=as_object,
    api_path="/api/v1/behavior",
    menu=Menu(60, "Behavior"),
    is_slow=True,
)
