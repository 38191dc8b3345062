"""Let staff take a finding out of every list, page and mail."""

from __future__ import annotations

import os
import pwd
from datetime import UTC, datetime

import msgspec
import polars as pl

from queuewise.errors import NotFoundError, UsageError
from queuewise.jobs.schema import TEXT, TIME
from queuewise.query.reader import Reader
from queuewise.query.source import Source
from queuewise.store.dismissals import Dismissal
from queuewise.workflows.findings import findings_of

_MOST_REASON_CHARACTERS = 1000
_ROWS = pl.Schema(dict.fromkeys(Dismissal.__struct_fields__, TEXT) | {"time": TIME})


def dismiss(
    source: Source, finding_id: str | None = None, *, reason: str | None = None, undo: bool = False
) -> pl.DataFrame:
    """Dismiss a finding with a reason, or `undo` that, and return its row. Without an id, list the dismissed ones."""
    site = (reader := Reader.of(source)).site
    dismissals = site.store.dismissals
    if finding_id is None:
        if reason is not None or undo:
            raise UsageError("Name the finding by its id, which `queuewise findings` shows.")
        return _as_rows(dismissals.entries())
    finding_id = finding_id.strip().lower()
    if undo:
        if reason is not None:
            raise UsageError("--undo takes no --reason.")
        return _as_rows([dismissals.remove(finding_id)])
    if not reason or not reason.strip() or len(reason) > _MOST_REASON_CHARACTERS:
        raise UsageError(f"Say why with --reason, in up to {_MOST_REASON_CHARACTERS:,} characters.")
    found = findings_of(reader).filter(finding_id=finding_id).collect()
    if found.is_empty():
        found = findings_of(reader, dismissed=(), outdated=True).filter(finding_id=finding_id).collect()
    if found.is_empty():
        raise NotFoundError(
            f"There is no finding {finding_id[:40]}. Give the log and the filters with which `findings` showed it."
        )
    facts = found.select("finding_id", "finding", "cluster", "username", "name").row(0, named=True)
    entry = Dismissal(**facts, reason=reason.strip(), dismissed_by=_login(), time=datetime.now(UTC))
    site.store.create()
    dismissals.add(entry)
    return _as_rows([entry])


def _login() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def _as_rows(entries: list[Dismissal]) -> pl.DataFrame:
    return pl.DataFrame(map(msgspec.structs.asdict, entries), _ROWS)
