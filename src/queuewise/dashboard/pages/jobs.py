"""The jobs, the newest first, to search by name, id and state."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta
from polars import col

from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.paging import Rows, in_id_order
from queuewise.dashboard.parameters import Listed, States
from queuewise.dashboard.scope import why_empty
from queuewise.jobs import units
from queuewise.query.reader import Reader
from queuewise.views.dashboard import Content, job_tables
from queuewise.workflows.tickets.job_listing import listed_jobs, searched

_NEWEST_FIRST = (col("submit_time"), *in_id_order("job_id"), col("attempt"))


class JobsQuery(Listed, frozen=True, kw_only=True):
    search: Annotated[str, Meta(max_length=256, description="A part of a name, or a whole id.")] | None = None
    state: States | None = None


def rows(visit: Visit[JobsQuery]) -> Rows:
    reader, query = _reader(visit), visit.query
    jobs, total = listed_jobs(reader, None if query.sort or query.format == "csv" else visit.last_row)
    return Rows(jobs, _NEWEST_FIRST, total)


def view(visit: Visit[JobsQuery]) -> Content:
    if not (page := visit.page_of(rows(visit))).total:
        return why_empty(_reader(visit), visit.parameters)
    has_several_clusters = len(visit.reader.origin.clusters) > 1
    section = job_tables.jobs(page, visit.reader.zone, has_several_clusters, visit.parameters)
    subtitle = units.counted(page.total, "job") + ("" if page.sort else ", the newest first")
    return Content("Jobs", subtitle, {"jobs": section}, leads_to="jobs")


def _reader(visit: Visit[JobsQuery]) -> Reader:
    return searched(visit.reader, visit.query.search, visit.query.state)


PAGE = Page(
    path="/jobs",
    audience=Audience.USERS,
    parameters=JobsQuery,
    view=view,
    rows=rows,
    api_path="/api/v1/jobs",
    api_summary="The jobs, the newest first",
    menu=Menu(15, "Jobs"),
    fields=job_tables.search_fields,
    follows_queue=True,
)
