"""What the dashboard and the API answer. It runs in a worker, which the daemon asks only for what it has not cached."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec

from queuewise.errors import NotFoundError
from queuewise.query.access import Restricted
from queuewise.query.site import Site
from queuewise.views import dashboard
from queuewise.views.json_csv import to_csv, to_json
from queuewise.workflows.dashboard import pages, results
from queuewise.workflows.dashboard.asks import Answer, Ask, given
from queuewise.workflows.dashboard.paging import all_rows, page_of

_PAGES: dict[str, Callable[[results.Results, Any], dashboard.Content]] = {
    "overview": pages.overview,
    "efficiency": pages.efficiency,
    "findings": pages.findings,
    "usage": pages.usage,
    "io": pages.io,
    "behavior": pages.behavior,
    "job": pages.job,
    "whatif": pages.what_if,
    "rule": pages.rule,
}
_API_ROWS = 1000


def answer(source: Restricted, ask: Ask) -> Answer:
    # A notice is about one caller's question, and nothing for the daemon's log.
    logging.disable(logging.WARNING)
    query = ask.query
    filters = {name: value for name in dashboard.FILTERS if (value := getattr(query, name, None))}
    found = results.Results(Site(replace(source, **filters)), ask.state)
    if ask.name == "metrics":
        return Answer(found.metrics(), "text/plain; version=0.0.4")
    if getattr(query, "format", None) == "csv":
        _require_jobs(found)
        text = to_csv(all_rows(found.listing(query, ask.is_page), query))
        return Answer(text.encode(), "text/csv", {"Content-Disposition": f'attachment; filename="{ask.name}.csv"'})
    if ask.is_page:
        content = (
            dashboard.empty_store() if found.is_empty_store and ask.name != "whatif" else _PAGES[ask.name](found, query)
        )
        html = dashboard.render(
            ask.name, content, dashboard.Viewer(source.caller.username, source.caller.is_staff), given(query)
        )
        return Answer(html.encode(), "text/html", status=422 if content.is_refusal else 200)
    _require_jobs(found)
    if ask.name == "behavior":
        return Answer(msgspec.json.encode(found.behavior_json()))
    page = page_of(found.listing(query, is_page=False), query, _API_ROWS)
    headers = {"X-Total-Count": str(page.total)}
    if page.has_more:
        headers["Link"] = f'<{dashboard.link("", given(query), page=page.number + 1)}>; rel="next"'
    return Answer(to_json(page.rows).encode(), headers=headers)


def _require_jobs(found: results.Results) -> None:
    if found.is_empty_store:
        raise NotFoundError("The store has no jobs yet. Fill it with `queuewise collect` or `queuewise ingest LOG`.")
