"""What-if results in the store."""

from __future__ import annotations

from typing import Any

import msgspec
import polars as pl

from queuewise.errors import StoreError
from queuewise.simulation.studies.scenarios import WhatIf
from queuewise.store import Store


class _Saved(msgspec.Struct):
    summary: list[dict[str, Any]]
    fit: list[dict[str, Any]]
    changes: list[dict[str, Any]]
    runs: int
    notes: list[tuple[int, str]]


def save_what_if(store: Store, name: str, found: WhatIf) -> None:
    saved = _Saved(found.summary.to_dicts(), found.fit.to_dicts(), found.changes.to_dicts(), found.runs, [*found.notes])
    store.what_ifs.write(name, msgspec.json.encode(saved))


def saved_what_if(store: Store, name: str) -> WhatIf:
    try:
        saved = msgspec.json.decode(store.what_ifs.read(name), type=_Saved)
    except msgspec.DecodeError as error:
        raise StoreError(f"The saved result {name} is damaged. Run `queuewise whatif --save {name}` again.") from error
    summary, fit, changes = (
        pl.DataFrame(rows, infer_schema_length=None) for rows in (saved.summary, saved.fit, saved.changes)
    )
    return WhatIf(summary, fit, changes, saved.runs, saved.notes)
