"""A user's first page, which is of their own jobs alone."""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta

from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.paging import in_id_order
from queuewise.dashboard.parameters import Query
from queuewise.dashboard.scope import timeframe_of
from queuewise.query.access import Caller
from queuewise.views.dashboard import Content, own
from queuewise.views.dashboard.addresses import as_filter, link
from queuewise.views.dashboard.listing import Links
from queuewise.views.html.blocks import Section
from queuewise.workflows.findings import findings_of
from queuewise.workflows.tickets.asking import QueueListing
from queuewise.workflows.tickets.job_listing import ended_badly, first_of_each_array, has_jobs
from queuewise.workflows.tickets.queue import queue_of

_TITLE = "Your jobs"
_MOST_ROWS, _MOST_ADVICE, _LATELY = 8, 3, timedelta(days=13)


def view(visit: Visit[Query]) -> Content:
    username, accounts = visit.caller.username, visit.caller.accounts
    if username is None:
        return Content(_TITLE, "", {"none": own.nobody()})
    # Staff and managers may see more, but this page is of their own jobs.
    reader, timeframe = replace(visit.reader, caller=Caller(username)), timeframe_of(visit.reader)
    managed = {"accounts": own.managed(accounts)} if accounts else {}
    current = queue_of(reader)
    if not (current.rows or has_jobs(reader)):
        return Content(_TITLE, "", {"none": own.no_jobs(timeframe, reader.site.contents.is_empty())} | managed)
    last = min(timeframe.stored[1], timeframe.today) if timeframe.stored else timeframe.today
    bad = own.SomeJobs(*ended_badly(reader, last - _LATELY, _MOST_ROWS))
    everything = Links("", [("All your jobs", link("jobs", {}, user=as_filter(username)), False)])
    shown = {
        "all": Section("", blocks=[everything]),
        **managed,
        "running": own.running(_first_of(current, "running"), username, timeframe),
        "waiting": own.waiting(_first_of(current, "pending"), username, timeframe),
        "ended-badly": own.ended_badly(bad, username, (last - _LATELY, last), timeframe),
        "findings": own.advice(findings_of(reader).head(_MOST_ADVICE).collect(), username),
    }
    notes = [*(current.notes if current.rows else ()), timeframe.stored_in_words(), timeframe.zone_in_words]
    return Content(_TITLE, " ".join(notes), shown, leads_to="jobs")


def _first_of(current: QueueListing, state: str) -> own.SomeJobs:
    some = current.jobs.filter(state=state).sort("submit_time", *in_id_order("job_id"), descending=True)
    return own.SomeJobs(first_of_each_array(some).head(_MOST_ROWS), int(some["waiting_tasks"].sum()))


PAGE = Page(
    path="/mine",
    audience=Audience.USERS,
    parameters=Query,
    view=view,
    menu=Menu(0, "My jobs", needs_login=True),
    needs_jobs=False,
    follows_queue=True,
)
