"""Copy the store into one file."""

from __future__ import annotations

from pathlib import Path

from queuewise.errors import StoreError, UsageError
from queuewise.query.site import store_path
from queuewise.query.source import AnyPath, Source, refuse_filters
from queuewise.store import Store
from queuewise.store.backup import write_backup


def backup(source: Source, output: AnyPath) -> None:
    """Write a consistent copy of the store to a private tar archive. Others may write to the store meanwhile."""
    refuse_filters(source, "backup")
    if source.paths or source.cluster:
        raise UsageError("backup copies the whole store, so its Source may have no logs and no cluster.")
    # Not through Site, which would migrate the store: a backup from before an upgrade must keep the old format.
    if not (store := Store(store_path(source))).exists():
        raise StoreError(f"There is no store at {store.path}. Name yours with --store.")
    path = Path(output).resolve()
    if str(output) == "-" or (path.exists() and not path.is_file()) or path.suffix.lower() in (".zip", ".zst"):
        raise UsageError(
            f"-o {output}: a backup is a tar archive in a file. Name one, such as store.tar or store.tar.gz."
        )
    if path.is_relative_to(store.path):
        raise UsageError(f"-o {output}: a backup inside the store would be lost with it. Name a file somewhere else.")
    write_backup(store, path)
