"""Notice damage to the store before a request runs into it."""

from __future__ import annotations

import time
from pathlib import Path

from queuewise.errors import StoreError
from queuewise.store import Store

# A disk can spoil a file without changing its size or time.
_READ_AGAIN_SECONDS = 3600


class StoreCheck:
    """Each call reads the tables' logs, and checks the files that are new or changed against their checksums."""

    def __init__(self, store: Store) -> None:
        self._store, self._has_existed = store, False
        self._sound: dict[Path, object] = {}

    def __call__(self) -> None:
        store = self._store
        if not store.exists():
            if self._has_existed:
                raise StoreError(f"{store.path}: the store has gone. Check that its file system is mounted.")
            return
        self._has_existed = True
        store.dismissals.entries()
        store.recall_all("timezone")
        tables = [store.jobs, *(table for table in (store.io, store.rejected, store.journal) if table.path.exists())]
        files = {path: table for table in tables for path in table.snapshot().files.values()}
        self._sound = {path: stamp for path, stamp in self._sound.items() if path in files}
        for path, table in files.items():
            status = path.stat()
            stamp = status.st_size, status.st_ctime_ns, time.monotonic() // _READ_AGAIN_SECONDS
            if self._sound.get(path) != stamp:
                table.verified(path)
                self._sound[path] = stamp
