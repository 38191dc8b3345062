"""Efficiency, from the centre down to an account, a user and a job."""

from __future__ import annotations

from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.paging import Rows
from queuewise.dashboard.parameters import Listed
from queuewise.dashboard.scope import why_empty
from queuewise.efficiency.distributions import CELLS
from queuewise.efficiency.measuring import WORST_FIRST, WORST_JOBS_KEPT
from queuewise.query.choices import EfficiencyBy
from queuewise.views.dashboard import Content, sections
from queuewise.views.html import headline, usage_maps
from queuewise.workflows.efficiency.waste import WasteOf


class EfficiencyQuery(Listed, frozen=True, kw_only=True):
    by: EfficiencyBy | None = None


def rows(visit: Visit[EfficiencyQuery]) -> Rows:
    found, by = _found(visit)
    query = visit.query
    if by != "job":
        return Rows(visit.keep(by, lambda: found.grouped(by)).lazy())
    if not query.sort and query.format != "csv" and visit.last_row <= WORST_JOBS_KEPT:
        return Rows(visit.keep(by, found.worst_jobs).lazy(), total=found.count)
    return Rows(found.jobs(), WORST_FIRST, found.count)


def view(visit: Visit[EfficiencyQuery]) -> Content:
    found, by = _found(visit)
    if not found.count:
        return why_empty(visit.reader, visit.parameters)
    waste, cells = found.waste, found.distributions()
    shown = {
        "ranking": sections.efficiency(visit.page_of(rows(visit)), by, waste, visit.parameters),
        "cpu-memory": usage_maps.cpu_against_memory(waste, cells),
        "time-limits": usage_maps.requested_against_used_time(waste, cells),
    }
    return Content("Efficiency", headline.counts(waste), shown)


def _found(visit: Visit[EfficiencyQuery]) -> tuple[WasteOf, str]:
    found = visit.keep(("waste", visit.is_page), lambda: WasteOf(visit.reader, *([CELLS] if visit.is_page else [])))
    return found, visit.query.by or (found.first_grouping() if visit.is_page else "user")


PAGE = Page(
    path="/efficiency",
    audience=Audience.USERS,
    parameters=EfficiencyQuery,
    view=view,
    rows=rows,
    api_path="/api/v1/efficiency",
    menu=Menu(20, "Efficiency"),
)
