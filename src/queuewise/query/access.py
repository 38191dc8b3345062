"""Who may see which jobs."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.config import AccessSettings
from queuewise.errors import AccessError
from queuewise.query.source import Source


class Caller(NamedTuple):
    username: str | None = None
    """None for the staff's token, which is nobody's in particular."""
    is_staff: bool = False
    accounts: tuple[str, ...] = ()
    """Those that the caller manages."""

    @classmethod
    def named(cls, username: str, settings: AccessSettings) -> Caller:
        accounts = tuple(account for account, managers in settings.managers.items() if username in managers)
        return cls(username, username in settings.staff, accounts)


def visible(caller: Caller) -> pl.Expr:
    """The one rule for every query: which rows of the job table the caller may see. Null refuses a row too."""
    if caller.is_staff:
        return pl.lit(True)
    is_own = col("username") == pl.lit(caller.username, pl.String)
    return is_own | col("account").is_in(list(caller.accounts)) if caller.accounts else is_own


@dataclass(frozen=True)
class Restricted(Source):
    """A source of which a workflow sees only the caller's jobs."""

    caller: Caller = field(default_factory=Caller)


def restricted_to(source: Source) -> Caller | None:
    """None if all jobs may be seen."""
    return source.caller if isinstance(source, Restricted) and not source.caller.is_staff else None


@lru_cache(4096)
def require_whole_history(caller: Caller, username: str) -> None:
    """A prediction draws on all of a user's jobs, so to manage one of their accounts is not enough."""
    any_job = pl.DataFrame({"username": [username], "account": pl.Series([None], dtype=pl.String)})
    if any_job.filter(visible(caller)).is_empty():
        raise AccessError(f"You are {caller.username}, and only staff may ask about another user's jobs.")
