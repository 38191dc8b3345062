"""The command line: parse a request, call a workflow, print. Each command imports only what it uses."""

from __future__ import annotations

import gc
import os

import click

from queuewise.cli.commands import (
    behavior,
    efficiency,
    io,
    prediction,
    queries,
    reports,
    service,
    shell,
    simulation,
    store,
)

TASKS = {
    "See it all": (reports.demo, reports.report),
    "Keep a history": (store.collect, store.ingest, store.reprocess, store.repair),
    "See where the hours go": (efficiency.efficiency, efficiency.findings, efficiency.job, efficiency.usage),
    "Watch the file system": (io.io,),
    "See how users react": (behavior.behavior,),
    "Predict": (prediction.train, prediction.predict, prediction.evaluate),
    "Try other policies and machines": (simulation.simulate, simulation.whatif, simulation.tune, simulation.machine),
    "Reach your users": (service.serve, service.plugin, service.restore, service.digest, efficiency.dismiss),
    "Ask your own questions": (queries.sql, queries.columns, queries.export),
    "Set up your shell": (shell.completion,),
}


class _GroupedByTask(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for task, commands in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(f"{command.name:10}", command.get_short_help_str(200)) for command in commands])


@click.group(
    cls=_GroupedByTask,
    commands=[command for commands in TASKS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="queuewise", message="queuewise %(version)s")
def app() -> None:
    """Find waste in a cluster's accounting log, predict its jobs, and replay it. Try `queuewise demo`."""


def main() -> None:
    # Importing Polars makes many objects and no garbage; looking for it costs a tenth of a quick command.
    gc.set_threshold(200_000)
    try:
        app(prog_name="queuewise")
    except SystemExit as done:
        # All is written and flushed by now. Taking the libraries' threads down one by one would only cost time.
        os._exit(done.code if isinstance(done.code, int) else 1)
