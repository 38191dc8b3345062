"""The dashboard's pages: the report's sections in a frame with navigation and filters.

Every page is at the same depth and every link is relative, so that it works under any path of a proxy.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata, resources
from typing import NamedTuple

import jinja2

from queuewise.errors import AccessError, NotFoundError, ServiceError, StoreError
from queuewise.views import html as report
from queuewise.views.dashboard.listing import FILTERS, filters_in, link
from queuewise.views.html.blocks import Chart, Charts, Folded, Prose, Section

_STATUSES = {AccessError: 403, NotFoundError: 404, ServiceError: 503, StoreError: 503, OSError: 503}
_PERIODS = {"7 days": "7d", "30 days": "30d", "A year": "365d", "All": None}
ASSETS = {"dashboard.css": "text/css", "dashboard.js": "text/javascript", "plotly.min.js": "text/javascript"}


class Content(NamedTuple):
    title: str
    subtitle: str
    sections: Mapping[str, Section]
    status: int = 200


NO_JOBS = Content(
    "No jobs", "", {"none": Section("", blocks=[Prose(["No job that you may see matches these filters."], "gap")])}
)


class MenuEntry(NamedTuple):
    label: str
    path: str
    has_filters: bool
    is_current: bool


class Viewer(NamedTuple):
    username: str | None
    is_staff: bool


def empty_store() -> Content:
    lines = [
        "queuewise collect        # on a Slurm login node",
        "queuewise ingest LOG     # or from any scheduler's log",
    ]
    lead = (
        "The store has no jobs yet. Fill it as the user who runs this daemon, with its --store, and reload this page."
    )
    return Content("No jobs yet", "", {"empty": Section("", lead, [Prose(lines, "code")])})


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)


def refusal(cause: str) -> Content:
    return Content("That cannot be shown", "", {"fault": Section("", blocks=[Prose([cause], "gap")])})


def asset(name: str) -> str:
    if name.startswith("plotly"):
        return report.asset(name)
    own = resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
    return report.asset(name.replace("dashboard", "page")) + own


@cache
def _template() -> jinja2.Template:
    return report.templates(__name__).get_template("dashboard.html")


def render(
    content: Content,
    viewer: Viewer | None,
    menu: Sequence[MenuEntry],
    parameters: Mapping[str, str],
    root: str,
    *,
    has_filters: bool,
) -> str:
    """`root` leads from the request's path back to the pages."""
    filters = filters_in(parameters) if has_filters else {}
    navigation = [
        (entry.label, root + link(entry.path[1:] or "./", filters if entry.has_filters else {}), entry.is_current)
        for entry in menu
    ]
    kept = {key: value for key, value in parameters.items() if key not in ("page", "format")}
    periods = [
        (label, link("", kept, since=since, until=None), (filters.get("since"), filters.get("until")) == (since, None))
        for label, since in _PERIODS.items()
    ]
    blocks = (block for section in content.sections.values() for block in section.blocks)
    return _template().render(
        **content._asdict(),
        **{"viewer": viewer, "navigation": navigation, "periods": periods, "root": root},
        fields={key: filters.get(key, "") for key in FILTERS} if has_filters else None,
        hidden={key: value for key, value in kept.items() if key not in FILTERS},
        has_charts=any(isinstance(block, Chart | Charts | Folded) for block in blocks),
        version=metadata.version("queuewise"),
    )
