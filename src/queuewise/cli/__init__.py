"""The command line: parse a request, call a workflow, print. Each command imports only what it uses."""

from __future__ import annotations

import gc
import os
import sys
from typing import Annotated

import typer

from queuewise.cli import analysis_commands, store_commands
from queuewise.cli.options import command

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)

COMMANDS = {
    "Find waste": (
        analysis_commands.demo,
        analysis_commands.report,
        analysis_commands.efficiency,
        analysis_commands.findings,
        analysis_commands.job,
    ),
    "Keep a history": (store_commands.collect, store_commands.ingest, store_commands.reprocess, store_commands.repair),
    "Ask your own questions": (analysis_commands.sql, analysis_commands.columns),
}
for _panel, _functions in COMMANDS.items():
    for _function in _functions:
        app.command(rich_help_panel=_panel)(command(_function))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"queuewise {version('queuewise')}")
        raise typer.Exit


@app.callback()
def _queuewise(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find wasted core-hours and GPU-hours in a cluster's accounting log. Try `queuewise demo`."""


def main() -> None:
    # Importing Polars makes many objects and no garbage; looking for it costs a tenth of a quick command.
    gc.set_threshold(200_000)
    try:
        app(prog_name="queuewise")
    except SystemExit as done:
        # All is written by now. Taking Polars' and deltalake's threads down one by one would only cost time.
        sys.stderr.flush()
        sys.stdout.flush()
        os._exit(done.code if isinstance(done.code, int) else 0)
