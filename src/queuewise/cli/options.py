"""The flags that commands share, and what every command does before and after its own work."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from queuewise.cli.limits import limit_threads
from queuewise.cli.messages import messages, say
from queuewise.errors import QueuewiseError
from queuewise.workflows.source import Source

Output = Iterable[str]
_Command = TypeVar("_Command", bound=Callable[..., Output])


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


class DateOrder(StrEnum):
    dmy = "dmy"
    mdy = "mdy"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
LimitOption = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Print the first N rows; 0 for all. A table stops at 200 without it."),
]


def _flag(
    name: str, kind: Any, panel: str, metavar: str | None, text: str, default: object = None
) -> inspect.Parameter:
    option = typer.Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text, rich_help_panel=panel)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


_TEXT, _TEXTS, _PATH = str | None, list[str] | None, Path | None
_LOGS = typer.Argument(
    metavar="[LOG]...", help="Files, folders or archives; - is standard input. With none, the store."
)
_FLAGS = {
    flag.name: flag
    for flag in (
        inspect.Parameter("logs", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[_TEXTS, _LOGS]),
        _flag("input_format", _TEXT, "Reading", "NAME", "slurm, slurm-json or slurm-jobcomp. Detected without it."),
        _flag("columns", _TEXT, "Reading", "A,B,...", "sacct's fields, for a log without a header."),
        _flag("timezone", _TEXT, "Reading", "ZONE", "The zone of times that name none, such as Europe/Oslo."),
        _flag("date_order", DateOrder | None, "Reading", None, "Whether 03/04/2025 has the day or the month first."),
        _flag("strict", bool, "Reading", None, "Stop if any row cannot be read.", default=False),
        _flag("since", _TEXT, "Filters", "TIME", "From this time on: 2025-03-04, 2025-03-04T09:00, or 30d ago."),
        _flag("until", _TEXT, "Filters", "TIME", "Up to, and not including, this time."),
        _flag("cluster", _TEXT, "Filters", "NAME", "This cluster. Rows of a log that name none take this name."),
        _flag("user", _TEXTS, "Filters", "A,B,...", "Only these users."),
        _flag("account", _TEXTS, "Filters", "A,B,...", "Only these accounts."),
        _flag("queue", _TEXTS, "Filters", "A,B,...", "Only these queues (partitions)."),
        _flag("rule", _PATH, "Site", "FILE", "Rate jobs by this file of SQL, not by the site's rule."),
        _flag("store", _PATH, "Site", "DIR", "The store. Without it: QUEUEWISE_STORE, else your data folder."),
        _flag("config", _PATH, "Site", "FILE", "The settings. Without it: queuewise.toml in the store."),
        _flag("threads", int | None, "Site", "N", "Use this many threads. Without it: at most 4."),
        _flag(
            "quiet", bool, "Site", None, "Print no progress and no notices, only warnings and errors.", default=False
        ),
    )
}
SITE = ("store", "config", "threads", "quiet")
READING = ("logs", "input_format", "columns", "timezone", "date_order", "strict")
FILTERS = ("since", "until", "cluster", "user", "account", "queue")

_SHARED: dict[Callable[..., Output], tuple[str, ...]] = {}


def takes(*flags: str) -> Callable[[_Command], _Command]:
    """Give a command these shared flags. They reach it as its first argument, a Source."""

    def record(function: _Command) -> _Command:
        _SHARED[function] = flags
        return function

    return record


def command(function: Callable[..., Output]) -> Callable[..., None]:
    """The function as Typer runs it: what it returns is printed, and an error becomes a message and status 1."""
    shared = _SHARED[function]
    own = list(inspect.signature(function, eval_str=True).parameters.values())[1:]

    def run(**arguments: Any) -> None:
        given = {name: value for name in shared if (value := arguments.pop(name)) is not None}
        if given.get("threads", 1) < 1:
            raise typer.BadParameter("give 1 or more", param_hint="--threads")
        limit_threads(given.pop("threads", None))
        try:
            with messages(given.pop("quiet", False)) as handler:
                output = list(function(Source(**given, progress=handler.progress), **arguments))
            sys.stdout.writelines(output)
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has all that it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (QueuewiseError, OSError, MemoryError) as error:
            say(f"error: {str(error) or 'Out of memory. Choose a shorter period with --since.'}")
            raise typer.Exit(1) from error

    run.__name__, run.__doc__ = function.__name__, function.__doc__
    parameters = [*own, *(_FLAGS[name] for name in shared)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
