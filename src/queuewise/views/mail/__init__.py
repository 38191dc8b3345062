"""Mails from templates. Names from a log stay text: none can add a header, or a line to the body."""

from __future__ import annotations

from email.message import EmailMessage
from email.utils import formatdate, make_msgid, parseaddr
from importlib import resources
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from queuewise.efficiency.findings.kinds import FINDING_TITLES
from queuewise.errors import MailError
from queuewise.views.columns import describe_advice, describe_name, describe_waste
from queuewise.views.escapes import printable

TEMPLATES = ("user.txt", "staff.txt", "budget.txt")
_LONGEST_LINE = 998


def default_template(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def in_words(finding: dict[str, Any]) -> dict[str, Any]:
    return {
        "title": FINDING_TITLES[finding["finding"]],
        "waste": describe_waste(finding),
        "name": describe_name(finding),
        "example_job_id": finding["example_job_id"],
        "evidence": finding["evidence"],
        "advice": describe_advice(finding),
        "directive_lines": (finding["directive"] or "").splitlines(),
    }


def compose(template: str, origin: str, sender: str, address: str, values: dict[str, Any]) -> EmailMessage:
    environment = SandboxedEnvironment(
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: " ".join(printable(str(value)).splitlines()),
    )
    try:
        heading, _, body = environment.from_string(template).render(values).lstrip().partition("\n")
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
        raise MailError(f"{origin}: the template cannot be filled in: {error}.") from error
    if not heading.lower().startswith("subject:"):
        raise MailError(f"{origin}: the first line must begin with Subject:")
    return message(heading.partition(":")[2], sender, address, body.strip() + "\n")


def as_subject(text: str) -> str:
    # A mail program would decode what follows =?, line breaks and all.
    return " ".join(printable(text).splitlines()).strip().replace("=?", "= ?")


def message(subject: str, sender: str, address: str, body: str, html: str = "") -> EmailMessage:
    mail = EmailMessage()
    mail["Subject"] = as_subject(subject)
    mail["From"], mail["To"] = sender, address
    mail["Date"], mail["Auto-Submitted"] = formatdate(localtime=True), "auto-generated"
    mail["Message-ID"] = make_msgid(domain=parseaddr(sender)[1].partition("@")[2] or "localhost")
    mail.set_content(body, cte="quoted-printable")
    if html:
        mail.add_alternative(html, subtype="html", cte="quoted-printable")
    if subject.isascii():
        # A folded subject may begin on the next line, where people's filters miss it.
        mail.policy = mail.policy.clone(max_line_length=_LONGEST_LINE)
    return mail
