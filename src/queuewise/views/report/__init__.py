"""The HTML report: one file that opens offline. A new section is a function and a line in SECTIONS."""

from __future__ import annotations

from collections.abc import Callable
from importlib import metadata, resources

import jinja2

from queuewise.views.report import coverage, findings, headline, history, rankings, scheduling, usage_maps
from queuewise.views.report.blocks import Section
from queuewise.views.report.facts import Facts

SECTIONS: dict[str, Callable[[Facts], Section | None]] = {
    "summary": headline.summary,
    "history": history.core_hours,
    "gpus": history.gpu_hours,
    "users": rankings.users,
    "accounts": rankings.accounts,
    "findings": findings.findings,
    "cpu-memory": usage_maps.cpu_against_memory,
    "time-limits": usage_maps.requested_against_used_time,
    "outcomes": history.outcomes,
    "scheduling": scheduling.scheduling,
    "coverage": coverage.coverage,
}


def render_report(facts: Facts, title: str | None = None) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    own = resources.files(__name__)
    return templates.get_template("page.html").render(
        title=title or headline.title(facts),
        subtitle=headline.subtitle(facts),
        sections={anchor: section for anchor, build in SECTIONS.items() if (section := build(facts))},
        style=own.joinpath("page.css").read_text(encoding="utf-8"),
        script=own.joinpath("page.js").read_text(encoding="utf-8"),
        plotly=resources.files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8"),
        version=metadata.version("queuewise"),
    )
