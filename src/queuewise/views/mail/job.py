"""A job's card as the text of a mail, and as HTML in which its bars line up."""

from __future__ import annotations

from collections.abc import Iterable
from io import StringIO
from typing import NamedTuple

import jinja2
from rich.console import Console, RenderableType

from queuewise.views.mail import default_template

WIDTH = 100


class Body(NamedTuple):
    text: str = ""
    html: str = ""


def job_body(card: Iterable[RenderableType], url: str) -> Body:
    console = Console(file=(drawn := StringIO()), width=WIDTH, color_system=None, markup=False, emoji=False)
    for part in card:
        console.print(part)
    text = "\n".join(line.rstrip() for line in drawn.getvalue().splitlines()).strip()
    html = jinja2.Template(default_template("job.html"), autoescape=True, trim_blocks=True).render(card=text, url=url)
    return Body(f"{text}\n\nThe job's page: {url}\n" if url else f"{text}\n", html)
