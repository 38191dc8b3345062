"""Text that knows which users, accounts and jobs it names, so that the dashboard can make links of them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

OWNERS = {"username": "user", "account": "account", "queue": "queue", "cluster": "cluster"}
"""The filter that chooses the jobs with a value of each column."""
IDS = ("job_id", "array_id", "example_job_id")
_JOB_IN_WORDS = re.compile(r"\b((?:[Jj]ob|[Aa]rray) )([0-9]+(?:[_+.][0-9]+|\[[0-9]+\])?)(?!\w)")


class Mention(NamedTuple):
    text: str
    kind: str
    """It is job, or one of the filters in OWNERS."""
    name: str | None
    cluster: str | None = None
    """For a job, it is empty if the job's log names no cluster, and None if we cannot tell."""


class Phrase(str):
    """It is the plain text of its parts."""

    parts: list[str | Mention]

    def __new__(cls, *given: str | Mention) -> Phrase:
        parts = [part for one in given for part in (one.parts if isinstance(one, Phrase) else [one])]
        phrase = super().__new__(cls, "".join(part if isinstance(part, str) else part.text for part in parts))
        phrase.parts = parts
        return phrase


def joined(separator: str, parts: Iterable[str]) -> str:
    """Join the parts that are not empty."""
    return Phrase(*[piece for part in parts if part for piece in (separator, part)][1:])


def mention(row: Mapping[str, Any], column: str, text: str | None = None) -> str:
    """Return the text, which stands for this value of the row. By default it is the value itself."""
    text = str(row[column]) if text is None else text
    if column in OWNERS:
        return Phrase(Mention(text, OWNERS[column], row[column]))
    if column in IDS and row[column]:
        return Phrase(Mention(text, "job", row[column], (row["cluster"] or "") if "cluster" in row else None))
    return text


def with_jobs_mentioned(text: str, cluster: str | None) -> Phrase:
    """Find each "job 123" and "array 123" in a text about a job of this cluster."""
    pieces = _JOB_IN_WORDS.split(text)
    return Phrase(
        *(
            Mention(piece, "job", piece, cluster or "") if place % 3 == 2 else piece
            for place, piece in enumerate(pieces)
        )
    )
