"""Find logins in free text, such as a rejected row or a reason, for `forget`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable

import polars as pl

IsPerson = Callable[[str | None, str | None], bool]
"""Tells whether a login on a cluster is being forgotten."""


class Mentions:
    """A name counts where no letter or digit touches it: ada is in /home/ada and in ada_run, but not in adam.

    It does not count as a part of another of the `logins`, such as ada_k.
    """

    def __init__(self, names: Collection[str], logins: Iterable[str] = ()) -> None:
        self._names = set(names)
        longer = [login for login in logins if login not in names and _pattern(names).search(login)]
        self._pattern = _pattern([*names, *longer])

    def in_column(self, text: pl.Expr) -> pl.Expr:
        return text.map_elements(self.in_value, pl.Boolean).fill_null(False) if self._names else pl.lit(False)

    def in_value(self, value: object) -> bool:
        """Look in a text, or in all the texts of decoded JSON but its keys."""
        if isinstance(value, dict | list):
            return any(map(self.in_value, value.values() if isinstance(value, dict) else value))
        return isinstance(value, str) and not self._names.isdisjoint(self._pattern.findall(value))

    def blanked(self, text: str) -> str:
        return self._pattern.sub(lambda found: "[forgotten]" if found[0] in self._names else found[0], text)


def _pattern(names: Collection[str]) -> re.Pattern[str]:
    longest_first = sorted(names, key=len, reverse=True)
    return re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, longest_first))})(?![^\W_])")
