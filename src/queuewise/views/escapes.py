"""Keep users' text from acting on a terminal, or from filling a page."""

from __future__ import annotations

import re

# Escape sequences could repaint the screen, and direction marks reorder it.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, most: int = 64) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
