"""Which jobs an edited rule would rate differently."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta

from queuewise.dashboard.page import Audience, Menu, Page, Visit
from queuewise.dashboard.paging import Rows
from queuewise.dashboard.parameters import Listed
from queuewise.dashboard.scope import why_empty
from queuewise.efficiency.rule import MOST_RULE_BYTES, Rule
from queuewise.errors import RuleError, UsageError
from queuewise.views.dashboard import Content, sections
from queuewise.views.dashboard.addresses import Parameters
from queuewise.views.html.blocks import Section, lacking
from queuewise.workflows.storing.reprocessing import MOST_PREVIEWED, Preview, preview

_TITLE = "Rule preview"


class RuleQuery(Listed, frozen=True, kw_only=True):
    rule: Annotated[str, Meta(max_length=MOST_RULE_BYTES)] | None = None


def rows(visit: Visit[RuleQuery]) -> Rows:
    return Rows(_preview(visit).changed.lazy())


def view(visit: Visit[RuleQuery]) -> Content:
    form = sections.rule_form(visit.query.rule or visit.reader.site.rule.text, visit.parameters)
    if not visit.query.rule:
        return Content(_TITLE, "", {"rule": form})
    try:
        moves, _, is_inverted = _preview(visit)
    except RuleError as error:
        return Content(_TITLE, "", {"rule": form, "fault": lacking("", str(error))}, status=422)
    if moves.is_empty():
        return Content(_TITLE, "", {"rule": form, **why_empty(visit.reader, visit.parameters).sections})
    changes = sections.rule_changes(visit.page_of(rows(visit)), moves, is_inverted, MOST_PREVIEWED, visit.parameters)
    return Content(_TITLE, "", {"rule": form, "changes": changes})


def draft(parameters: Parameters) -> dict[str, Section]:
    return {"rule": sections.rule_form(text, parameters)} if (text := parameters.get("rule")) else {}


def _preview(visit: Visit[RuleQuery]) -> Preview:
    if not (text := visit.query.rule):
        raise UsageError("rule: give the text of a rule.")
    return visit.keep(("rule", text), lambda: preview(visit.reader, Rule(text, "rule")))


PAGE = Page(
    path="/rule",
    audience=Audience.STAFF,
    parameters=RuleQuery,
    view=view,
    rows=rows,
    menu=Menu(90, "Rule"),
    is_slow=True,
    draft=draft,
)
