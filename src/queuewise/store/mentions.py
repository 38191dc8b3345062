"""Find logins in free text, such as a rejected row or a reason, for `forget`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

import polars as pl

IsPerson = Callable[[str | None, str | None], bool]
"""Tells whether a login on a cluster is being forgotten."""


class Mentions:
    """A name counts where no letter or digit touches it: ada is in /home/ada and in ada_run, but not in adam."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = sorted(names, key=len, reverse=True)
        self._pattern = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, self._names))})(?![^\W_])")

    def in_column(self, text: pl.Expr) -> pl.Expr:
        if not self._names:
            return pl.lit(False)
        names = "|".join(map(pl.escape_regex, self._names))
        return text.str.contains(rf"(?:^|[\W_])(?:{names})(?:$|[\W_])").fill_null(False)

    def in_value(self, value: object) -> bool:
        """Look in a text, or in all the texts of decoded JSON but its keys."""
        if isinstance(value, dict | list):
            return any(map(self.in_value, value.values() if isinstance(value, dict) else value))
        return bool(self._names) and isinstance(value, str) and self._pattern.search(value) is not None

    def blanked(self, text: str) -> str:
        return self._pattern.sub("[forgotten]", text) if self._names else text
