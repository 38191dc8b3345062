"""What the dashboard and the API answer. It runs in a worker, which the daemon asks only for what it has not cached."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

import msgspec

from queuewise.dashboard.page import Page, Visit
from queuewise.dashboard.pages import PAGES
from queuewise.dashboard.paging import all_rows
from queuewise.dashboard.parameters import Filtered, given
from queuewise.errors import NotFoundError
from queuewise.query.access import Caller, Restricted
from queuewise.query.reader import Reader
from queuewise.views import dashboard as views
from queuewise.views.dashboard.listing import FILTERS, link
from queuewise.views.dashboard.metrics import as_metrics
from queuewise.views.json_csv import to_csv, to_json
from queuewise.workflows.efficiency.waste import gauges_of

METRICS = "metrics"


class PageRequest(NamedTuple):
    name: str
    """That of a page, or METRICS."""
    is_page: bool
    query: Any
    state: object
    """It changes whenever the answer may have."""


class Answer(NamedTuple):
    body: bytes
    media_type: str = "application/json"
    headers: Mapping[str, str] = {}
    status: int = 200


def is_slow(name: str) -> bool:
    return isinstance(page := PAGES.get(name), Page) and page.is_slow


def answer(source: Restricted, request: PageRequest) -> Answer:
    name, is_page, query, state = request
    filters = {key: value for key in FILTERS if (value := getattr(query, key, None))}
    reader = Reader.of(replace(source, **filters))
    has_jobs = not reader.site.contents.is_empty()
    if name == METRICS:
        return Answer(as_metrics(gauges_of(reader)) if has_jobs else b"", "text/plain; version=0.0.4")
    page, visit = cast("Page[Any]", PAGES[name]), Visit(reader, query, is_page, state)
    page.audience.require(source.caller)
    is_download = getattr(query, "format", None) == "csv"
    if is_page and not is_download:
        content = page.view(visit) if has_jobs or not page.needs_jobs else views.empty_store()
        html = render(name, content, source.caller, given(query))
        return Answer(html.encode(), "text/html", status=content.status)
    if not has_jobs:
        raise NotFoundError("The store has no jobs yet. Fill it with `queuewise collect` or `queuewise ingest LOG`.")
    if page.as_object:
        return Answer(msgspec.json.encode(page.as_object(visit)))
    assert page.rows
    if is_download:
        text = to_csv(all_rows(page.rows(visit), query))
        return Answer(text.encode(), "text/csv", {"Content-Disposition": f'attachment; filename="{name}.csv"'})
    found = visit.page_of(page.rows(visit))
    headers = {"X-Total-Count": str(found.total)}
    if found.has_more:
        headers["Link"] = f'<{link("", given(query), page=found.number + 1)}>; rel="next"'
    return Answer(to_json(found.rows).encode(), headers=headers)


def render(
    name: str, content: views.Content, caller: Caller | None, parameters: Mapping[str, str], root: str = ""
) -> str:
    """Put content into the frame of the page of this name, if there is one. `root` leads back to the pages."""
    offered = sorted(
        (page.menu, key) for key, page in PAGES.items() if page.menu and caller and page.audience.includes(caller)
    )
    menu = [views.MenuEntry(entry.label, PAGES[key].path, _has_filters(key), key == name) for entry, key in offered]
    viewer = caller and views.Viewer(caller.username, caller.is_staff)
    return views.render(content, viewer, menu, parameters, root, has_filters=_has_filters(name))


def _has_filters(name: str) -> bool:
    """A page outside the menu is of one thing, which needs no filters."""
    return name in PAGES and bool(PAGES[name].menu) and issubclass(PAGES[name].parameters, Filtered)
