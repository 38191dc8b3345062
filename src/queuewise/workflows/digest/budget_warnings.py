"""Which managers to warn of which budgets."""

from __future__ import annotations

import logging
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

from polars import col

from queuewise.jobs import units
from queuewise.query.reader import Reader
from queuewise.query.source import listed
from queuewise.store.summaries import digest
from queuewise.views.budgets import balance_in_words, title_of
from queuewise.workflows.budgets import budgets_of

log = logging.getLogger(__name__)


def budget_warnings(reader: Reader, will_send: bool) -> list[dict[str, Any]]:
    """Give the values of a mail for each manager of a budget that is nearly used up, or soon will be."""
    settings, managers = reader.site.settings.digest, reader.site.settings.access.managers
    if not (settings.budget_warnings and managers):
        return []
    # Here --user chooses who gets mail.
    found, chosen = budgets_of(reader.with_filters(user=())), listed(reader.source.user)
    for fault in found.faults:
        log.warning("%s", fault)
    days_left = (col("run_out_date") - col("as_of")).dt.total_days()
    # A budget that will last to its end is meant to be nearly spent by then.
    is_nearly_spent = (col("used_share") >= settings.budget_warning_share) & (col("status") != "lasts")
    low = found.rows.filter(
        is_nearly_spent | (days_left <= settings.budget_warning_days),
        ~col("status").is_in(["ended", "not_begun"]),
        ~col("account").is_in(settings.exempt.accounts),
        (col("source") == "settings") | settings.slurm_budget_warnings,
        # A project that is over needs no reminder.
        (col("status") != "used_up") | col("burn_hours_per_day").ne_missing(0),
    )
    if will_send:
        low = low.filter(col("as_of") >= (datetime.now(UTC) - timedelta(days=settings.days + 1)).date())
    of_manager = defaultdict[str, list[dict[str, Any]]](list)
    for row in low.iter_rows(named=True):
        for username in dict.fromkeys(managers.get(row["account"], ())):
            if username not in settings.exempt.users and (not chosen or username in chosen):
                of_manager[username].append(row)
    return [_values(username, rows) for username, rows in sorted(of_manager.items())]


def _values(username: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "username": username,
        "accounts": units.listed(list(dict.fromkeys(row["account"] for row in rows))),
        "news": [_news_of(row) for row in rows],
        "is_used_up": all(row["status"] == "used_up" for row in rows),
        "budgets": [
            {"title": title_of(row), "balance": balance_in_words(row), "explanation": row["explanation"]}
            for row in rows
        ],
    }


def _news_of(row: dict[str, Any]) -> str:
    """Return a key for what a mail tells of this budget. It names no account, since the record outlives `forget`."""
    budget = (row[name] for name in ("account", "cluster", "resource", "source", "start", "granted_hours"))
    return digest(*budget, row["status"] == "used_up")
