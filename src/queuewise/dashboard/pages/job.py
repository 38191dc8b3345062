"""One job or array, with advice."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from queuewise.dashboard.page import Audience, Page, Visit
from queuewise.dashboard.paging import Rows
from queuewise.dashboard.parameters import Listed
from queuewise.views.dashboard import Content
from queuewise.views.dashboard.job import job_sections
from queuewise.views.terminal.job_card import with_advice
from queuewise.workflows.tickets.job_lookup import JobDetails, look_up_job


class JobQuery(Listed, frozen=True, kw_only=True):
    job_id: Annotated[str, Meta(max_length=256)]


def rows(visit: Visit[JobQuery]) -> Rows:
    found = _details(visit)
    return Rows(with_advice(found.jobs, found.findings).lazy())


def view(visit: Visit[JobQuery]) -> Content:
    page, one = visit.page_of(rows(visit)), _details(visit)
    shown = job_sections(page, one.jobs, one.findings, one.too_short, one.has_io, one.timezone, visit.parameters)
    return Content(f"Job {visit.query.job_id}", "", shown)


def _details(visit: Visit[JobQuery]) -> JobDetails:
    job_id = visit.query.job_id
    return visit.keep(("job", job_id), lambda: look_up_job(visit.reader.source, job_id))


PAGE = Page(
    path="/job", audience=Audience.USERS, parameters=JobQuery, view=view, rows=rows, api_path="/api/v1/jobs/{job_id}"
)
