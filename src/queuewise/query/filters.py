"""--since, --until, --cluster, --user, --account and --queue, as conditions on the job table."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl
from polars import col

from queuewise.errors import UsageError
from queuewise.jobs.dating import Period
from queuewise.query.source import Source, listed

_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


def period_of(source: Source, zone: str) -> Period:
    since, until = moment(source.since, "--since", zone), moment(source.until, "--until", zone)
    if since and until and since >= until:
        raise UsageError("--since must come before --until, which is the first moment that is left out.")
    return Period(since, until)


def name_conditions(source: Source) -> dict[str, pl.Expr]:
    """Return each filter on a name that was given, by its flag."""
    found = {"--cluster": col("cluster") == source.cluster} if source.cluster else {}
    for flag, column, given in (
        ("--user", "username", source.user),
        ("--account", "account", source.account),
        ("--queue", "queue", source.queue),
    ):
        if names := listed(given):
            found[flag] = is_one_of(column, names)
    return found


def is_one_of(column: str, names: list[str] | list[str | None]) -> pl.Expr:
    # A plain comparison is the quickest to look for in the store's files.
    if len(names) == 1 and names[0] is not None:
        return col(column) == names[0]
    return col(column).is_in(pl.Series(names, dtype=pl.String).implode(), nulls_equal=True)


def in_words(source: Source) -> list[str]:
    chosen = {"Users": source.user, "Accounts": source.account, "Queues": source.queue}
    return [f"{label}: {', '.join(listed(names))}" for label, names in chosen.items() if listed(names)]


def moment(given: str | date | None, flag: str, zone: str) -> datetime | None:
    """Return a time in UTC, from 2025-03, 2025-03-04, 2025-03-04T09:00 (in this zone) or 30d (ago)."""
    if given is None:
        return None
    try:
        if isinstance(given, str):
            if ago := re.fullmatch(r"(\d+)([hdw])", given):
                return datetime.now(UTC).replace(microsecond=0) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
            given = datetime.fromisoformat(f"{given}-01" if re.fullmatch(r"\d{4}-\d\d", given) else given)
        found = given if isinstance(given, datetime) else datetime.combine(given, time())
        found = found if found.tzinfo else found.replace(tzinfo=ZoneInfo(zone))
        return found.astimezone(UTC)
    except (ValueError, TypeError, OverflowError) as error:
        raise UsageError(
            f"{flag}: {given!r} is not a time. Write 2025-03-04, 2025-03-04T09:00, or 30d for 30 days ago."
        ) from error
