"""The dashboard's pages: the report's sections in a frame with navigation and filters.

Every page is at the same depth and every link is relative, so that it works under any path of a proxy.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib import metadata, resources
from typing import NamedTuple

import jinja2

from queuewise.views import html as report
from queuewise.views.dashboard.listing import FILTERS, filters_in, link
from queuewise.views.html.blocks import Chart, Charts, Folded, Prose, Section

__all__ = ["FILTERS", "link"]

_NAVIGATION = {
    **{"overview": "Overview", "efficiency": "Efficiency", "findings": "Findings", "usage": "Usage", "io": "I/O"},
    **{"behavior": "Behavior", "predict": "Predict", "whatif": "What if", "rule": "Rule"},
}
FOR_STAFF = ("whatif", "rule")
_UNFILTERED = ("predict", "whatif", "job", "sign-in", "")
_PERIODS = {"7 days": "7d", "30 days": "30d", "A year": "365d", "All": None}
ASSETS = {"dashboard.css": "text/css", "dashboard.js": "text/javascript", "plotly.min.js": "text/javascript"}


class Content(NamedTuple):
    title: str
    subtitle: str
    sections: Mapping[str, Section]
    is_refusal: bool = False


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


def render(name: str, content: Content, viewer: Viewer | None, parameters: Mapping[str, str], root: str = "") -> str:
    """`root` leads from the request's path back to the pages."""
    filters = {} if name in _UNFILTERED else filters_in(parameters)
    navigation = [
        (label, root + link("./" if page == "overview" else page, {} if page in _UNFILTERED else filters), page == name)
        for page, label in _NAVIGATION.items()
        if viewer and (viewer.is_staff or page not in FOR_STAFF)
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
        fields=None if name in _UNFILTERED else {key: filters.get(key, "") for key in FILTERS},
        hidden={key: value for key, value in kept.items() if key not in FILTERS},
        has_charts=any(isinstance(block, Chart | Charts | Folded) for block in blocks),
        version=metadata.version("queuewise"),
    )
