"""--since, --until, --cluster, --user, --account and --queue, as conditions on the job table."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl
from polars import col

from queuewise.errors import UsageError
from queuewise.jobs.measures import ENDED
from queuewise.query.site import Site
from queuewise.query.source import Source, listed

_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


def conditions(site: Site, dated_by: pl.Expr = ENDED) -> dict[str, pl.Expr]:
    """Each filter that was given, by its flag."""
    source = site.source
    found = {}
    since, until = moment(source.since, "--since", site), moment(source.until, "--until", site)
    if since and until and since >= until:
        raise UsageError("--since must come before --until, which is the first moment that is left out.")
    if since:
        found["--since"] = dated_by.ge(since)
    if until:
        found["--until"] = dated_by.lt(until)
    if source.cluster:
        found["--cluster"] = col("cluster") == source.cluster
    for flag, column, given in (
        ("--user", "username", source.user),
        ("--account", "account", source.account),
        ("--queue", "queue", source.queue),
    ):
        if names := listed(given):
            found[flag] = col(column).is_in(names)
    return found


def in_words(source: Source) -> list[str]:
    chosen = {"Users": source.user, "Accounts": source.account, "Queues": source.queue}
    return [f"{label}: {', '.join(listed(names))}" for label, names in chosen.items() if listed(names)]


def moment(given: str | date | None, flag: str, site: Site) -> datetime | None:
    """A time in UTC, from 2025-03, 2025-03-04, 2025-03-04T09:00 (in the cluster's zone) or 30d (ago)."""
    if given is None:
        return None
    try:
        if isinstance(given, str):
            if ago := re.fullmatch(r"(\d+)([hdw])", given):
                return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
            given = datetime.fromisoformat(given + "-01" * bool(re.fullmatch(r"\d{4}-\d\d", given)))
        found = given if isinstance(given, datetime) else datetime.combine(given, time())
        found = found if found.tzinfo else found.replace(tzinfo=ZoneInfo(site.zone_of(None)[0]))
        return found.astimezone(UTC)
    except (ValueError, TypeError, OverflowError) as error:
        raise UsageError(
            f"{flag}: {given!r} is not a time. Write 2025-03-04, 2025-03-04T09:00, or 30d for 30 days ago."
        ) from error
