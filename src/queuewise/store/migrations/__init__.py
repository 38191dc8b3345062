"""Bring a store of an older format up to date. A new format is a numbered module, and a line in MIGRATIONS.

A migration changes the jobs in one commit, and `format.json` is raised only after it. There is no lock, so a migration
must be safe to run again, and beside itself: it has to leave alone what is already in the new format.
"""

from __future__ import annotations

import logging
import os
import pwd
import shlex
from collections.abc import Callable
from functools import cache

from queuewise.errors import DamagedStoreError, StoreError
from queuewise.store import FORMAT_VERSION, Store
from queuewise.store.migrations import v2_corrected_figures
from queuewise.store.upsert import Rate

log = logging.getLogger(__name__)

MIGRATIONS: dict[int, Callable[[Store, Rate], None]] = {2: v2_corrected_figures.migrate}
"""Each is listed under the format that it leads to."""


def migrate(store: Store, rate: Rate) -> None:
    """Run the migrations that the store still needs. `rate` is given the jobs whose figures they correct."""
    while (version := store.version() or FORMAT_VERSION) < FORMAT_VERSION:
        if not _may_write(store):
            raise StoreError(_who_must_migrate(store))
        MIGRATIONS[version + 1](store, rate)
        store.raise_version(version + 1)
        log.info("The store in %s now has format %d, which older releases cannot open.", store.path, version + 1)


def migrate_if_possible(store: Store, rate: Rate) -> None:
    """Do as `migrate` does, for a command that can also answer from the old format."""
    try:
        if (store.version() or FORMAT_VERSION) == FORMAT_VERSION or not os.access(store.jobs.path, os.R_OK):
            return
    except StoreError:
        # A command that needs the store will say what is wrong with it.
        return
    try:
        migrate(store, rate)
    except DamagedStoreError:
        return
    except StoreError as error:
        _warn_once(f"Some stored figures may be wrong until the store is migrated. {error}")


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _may_write(store: Store) -> bool:
    return all(os.access(path, os.W_OK) or not path.exists() for path in (store.path, store.jobs.path))


def _who_must_migrate(store: Store) -> str:
    uid = store.path.stat().st_uid
    try:
        owner = pwd.getpwuid(uid).pw_name
    except KeyError:
        owner = f"user {uid}"
    return (
        f"{store.path} has format {store.version()}, and you cannot write to it. "
        f"Ask its owner, {owner}, to run `queuewise repair --store {shlex.quote(str(store.path))}`."
    )
