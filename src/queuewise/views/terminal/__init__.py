"""Results as Rich tables and text. Every value is wrapped in Text, so that [red] in a name is no markup."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import polars as pl
from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from queuewise.efficiency.findings.kinds import FINDING_TITLES
from queuewise.jobs import units
from queuewise.views.columns import (
    DISPLAYS,
    GPU_MODEL_COLUMNS,
    TOTAL_COLUMNS,
    Display,
    describe_advice,
    describe_name,
    describe_waste,
    policy_columns,
    priced_columns,
    with_clusters_shown,
    written,
)
from queuewise.views.escapes import printable
from queuewise.views.scores import score_tables

_MOST_NAME_CHARACTERS = 40
_JOB_COLUMNS = (
    *("job_id", "username", "name", "state", "category", "cost_core_hours", "core_hours"),
    *("cpu_efficiency", "memory_efficiency", "gpu_utilization"),
)
# What a narrow terminal does without, the first to go first.
_DISPENSABLE = (
    *("inefficient_jobs", "category", "state", "memory_efficiency", "gpu_hours", "jobs", "name"),
    *("rounds", "p95_wait_seconds", "utility_share", "max_wait_seconds", "expansion_factor_quartiles"),
)


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def query_table(rows: pl.DataFrame) -> Table:
    """Every column, under its own name, with its values in full."""
    return _table(rows, {name: Display(name, _as_queried, dtype.is_numeric()) for name, dtype in rows.schema.items()})


def efficiency_table(rows: pl.DataFrame, width: int) -> Table:
    if "gpu_model" in rows.columns:
        return _table(rows, {name: _with_stacked_label(DISPLAYS[name]) for name in GPU_MODEL_COLUMNS})
    keys = [name for name in ("array_id", "username", "account", "queue") if name in rows.columns]
    return fitted_table(
        rows, _JOB_COLUMNS if "job_id" in rows.columns else [*keys, *TOTAL_COLUMNS, *priced_columns(rows)], width
    )


def policy_table(rows: pl.DataFrame, width: int) -> Table:
    return fitted_table(rows, policy_columns(rows), width)


def score_list(scores: pl.DataFrame, verdict: Sequence[str]) -> Iterator[RenderableType]:
    yield from map(plain, [*verdict, ""])
    yield from (titled_table(*table) for table in score_tables(scores))


def stacked_table(rows: pl.DataFrame, displays: Mapping[str, Display]) -> Table:
    return _table(
        rows, {name: shown._replace(label=shown.label.replace(" ", "\n", 1)) for name, shown in displays.items()}
    )


def titled_table(title: str, rows: pl.DataFrame, displays: Mapping[str, Display]) -> RenderableType:
    return Group(plain(title, "bold"), Padding(stacked_table(rows, displays), (0, 0, 1, 0), expand=False))


def prediction_card(lines: list[str], reasons: list[str], similar: pl.DataFrame) -> Iterator[RenderableType]:
    yield from map(plain, lines)
    if reasons:
        yield Text("\nWhy", "bold")
        yield from (plain(f"  {reason}") for reason in reasons)
    if similar.height:
        yield Text("\nYour most similar jobs", "bold")
        yield _table(similar, {name: DISPLAYS[name] for name in similar.columns})


def fitted_table(rows: pl.DataFrame, names: Sequence[str], width: int) -> Table:
    """These columns, but for GPU columns without GPUs and those that the terminal has no room for."""
    has_gpus = "gpu_hours" not in rows.columns or bool((rows["gpu_hours"] > 0).any())
    shown = {name: DISPLAYS[name] for name in names if has_gpus or "gpu" not in name}
    if "name" in shown and width < 200:
        text = pl.col("name")
        is_long = text.str.len_chars() > _MOST_NAME_CHARACTERS
        rows = rows.with_columns(pl.when(is_long).then(text.str.head(_MOST_NAME_CHARACTERS - 1) + "…").otherwise(text))
    widths = {name: _width(rows[name], display) for name, display in shown.items()}
    for name in _DISPENSABLE:
        if name in shown and sum(widths[kept] + 2 for kept in shown) - 2 > width:
            del shown[name]
    return _table(rows, {name: _with_stacked_label(display) for name, display in shown.items()})


def _with_stacked_label(display: Display) -> Display:
    return display._replace(label=_stacked(display.label))


def _stacked(label: str) -> str:
    return label.replace(" ", "\n").replace("-", "-\n")


def _width(values: pl.Series, display: Display) -> int:
    return max(map(len, [*_stacked(display.label).split("\n"), *map(display.write, values)]))


def _table(rows: pl.DataFrame, displays: dict[str, Display]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for display in displays.values():
        header = Text("\n".join(map(printable, display.label.split("\n"))))
        table.add_column(header, justify="right" if display.numeric else "left", overflow="fold")
    for row in rows.iter_rows(named=True):
        table.add_row(*(plain(written(row, name, display)) for name, display in displays.items()))
    return table


def _as_queried(value: object) -> str:
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%d %H:%M:%S")
    return units.UNKNOWN if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)


def findings_list(findings: pl.DataFrame, *, with_owner: bool = True) -> Iterator[RenderableType]:
    for finding in with_clusters_shown(findings).iter_rows(named=True):
        title = Text.assemble((FINDING_TITLES[finding["finding"]], "bold"), f": {describe_waste(finding)}")
        if with_owner:
            owner = f"{finding['username'] or 'unknown user'}, {describe_name(finding)}"
            example = f"such as job {finding['example_job_id']}; " if finding["example_job_id"] else ""
            title = Text.assemble(
                title, "  ", plain(owner, "bold"), plain(f"  ({example}finding {finding['finding_id']})", "dim")
            )
        body = Group(
            plain(finding["evidence"]),
            plain(describe_advice(finding)),
            *(plain(line, "cyan") for line in (finding["directive"] or "").splitlines()),
        )
        yield Group(title, Padding(body, (0, 0, 1, 2), expand=False))


def dismissal_list(rows: pl.DataFrame, done: str | None) -> Iterator[RenderableType]:
    """All that are dismissed, or else what was `done` to one."""
    if done:
        row = rows.row(0, named=True)
        owner = f"{row['username'] or 'unknown user'}, {describe_name(row)}"
        yield plain(f"{done} finding {row['finding_id']}: {FINDING_TITLES[row['finding']]} ({owner}).")
    elif rows.is_empty():
        yield Text("No finding is dismissed.")
    else:
        about = {name: DISPLAYS[name] for name in ("finding", "username", "name")}
        record = {"time": Display("On", lambda time: f"{time:%Y-%m-%d}"), "dismissed_by": Display("By")}
        yield _table(rows, {"finding_id": Display("Id"), **about, **record, "reason": Display("Reason")})


def letters(rows: pl.DataFrame, were_sent: bool) -> Iterator[RenderableType]:
    """The mails of a digest, unless they were sent; and what became of each."""
    for row in rows.clear().to_dicts() if were_sent else rows.drop_nulls("body").to_dicts():
        yield plain(
            f"To: {row['address'] or (row['username'] or 'the staff') + ', for whom no address is set'}", "bold"
        )
        yield plain(f"Subject: {row['subject']}", "bold")
        yield from map(plain, ["", *row["body"].splitlines(), "", "-" * 72])
    if rows.is_empty():
        yield Text("Nobody's findings come to min_core_hours, so there is nothing to send.")
        return
    columns = {"username": DISPLAYS["username"], "address": Display("Address"), "core_hours": DISPLAYS["core_hours"]}
    shown = rows.with_columns(pl.col("username").fill_null("(staff)"), pl.col("status").str.replace("_", " "))
    yield _table(shown, columns | {"status": Display("Mail")})
    if not were_sent:
        yield Text("Nothing was sent. --send sends those that are due.")


def labelled(lines: Iterable[tuple[str, str]]) -> Table:
    table = Table.grid(padding=(0, 2))
    for label, text in lines:
        table.add_row(plain(label, "bold"), Text(printable(text)))
    return table
