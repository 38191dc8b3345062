"""What-if results in the store."""

from __future__ import annotations

from logging import WARNING
from typing import Any

import msgspec
import polars as pl

from queuewise.errors import StoreError
from queuewise.simulation.calibration.judging import Calibration
from queuewise.simulation.studies.answers import doubts_of_fit
from queuewise.simulation.studies.scenarios import WhatIf
from queuewise.store import Store
from queuewise.views.scenario_verdict import Row, direction_of

_OLDER = "An earlier release saved this result, without a calibration. Run `queuewise whatif --save` again for one."
# A table without rows has no columns in JSON.
_CHANGES = pl.Schema(
    {
        **dict.fromkeys(("scenario", "by", "name"), pl.String()),
        "jobs": pl.Int64(),
        **dict.fromkeys(("baseline_mean_wait_seconds", "mean_wait_seconds", "hours_gained"), pl.Float64()),
        "clear": pl.Boolean(),
    }
)


class _Saved(msgspec.Struct):
    summary: list[Row]
    fit: list[Row]
    changes: list[Row]
    runs: int
    notes: list[tuple[int, str]]
    calibration: dict[str, Any] | None = None
    """The fields of a Calibration, with each table as a list of rows."""


def save_what_if(store: Store, name: str, found: WhatIf) -> None:
    saved = _Saved(found.summary.to_dicts(), found.fit.to_dicts(), found.changes.to_dicts(), found.runs, [*found.notes])
    if found.calibration:
        fields = found.calibration._asdict().items()
        saved.calibration = {key: one.to_dicts() if isinstance(one, pl.DataFrame) else one for key, one in fields}
    store.what_ifs.write(name, msgspec.json.encode(saved))


def saved_what_if(store: Store, name: str) -> WhatIf:
    try:
        saved = msgspec.json.decode(store.what_ifs.read(name), type=_Saved)
    except msgspec.DecodeError as error:
        raise StoreError(f"The saved result {name} is damaged. Run `queuewise whatif --save {name}` again.") from error
    if "wait_change" not in saved.summary[0]:
        of_fit = doubts_of_fit(saved.fit[0]["ratio"] if saved.fit else None, None)
        saved.summary = [row | _answer(saved.summary[0], row, of_fit) for row in saved.summary]
        saved.notes.insert(0, (WARNING, _OLDER))
    calibration = None
    if saved.calibration:
        tables: Row = {key: _frame(saved.calibration[key]) for key in ("causes", "stages", "averages")}
        calibration = Calibration(**saved.calibration | tables)
    changes = pl.DataFrame(saved.changes, _CHANGES)
    return WhatIf(_frame(saved.summary), _frame(saved.fit), changes, saved.runs, saved.notes, calibration)


def _frame(rows: list[Row]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None)


def _answer(baseline: Row, row: Row, of_fit: list[str]) -> Row:
    """Work out what release 1.0.0 did not save, from the figures that it did."""
    answer = {"wait_change": None, "is_choice": False, "cost": None, "wait_hours_saved": None}
    if row is baseline:
        return answer
    before, after = (one["ranges"]["mean_wait_seconds"] for one in (baseline, row))
    more_jobs = row["jobs"] + row["jobs_left_out"] - baseline["jobs"] - baseline["jobs_left_out"]
    holds = {
        "smaller_machine": row["cpus"] < baseline["cpus"],
        "more_load": more_jobs > 0,
        "jobs_left_out": row["jobs_left_out"] > baseline["jobs_left_out"],
    }
    doubts = [*of_fit, *(doubt for doubt, is_so in holds.items() if is_so)]
    change = {
        "low": after["low"] / before["high"] - 1 if before["low"] else None,
        "high": after["high"] / before["low"] - 1 if before["low"] else None,
        "direction": direction_of(baseline, row, "mean_wait_seconds"),
        "reliable": not doubts,
        "doubts": doubts,
    }
    return answer | {"wait_change": change, "is_choice": row["feedback"] == baseline["feedback"] and not more_jobs}
