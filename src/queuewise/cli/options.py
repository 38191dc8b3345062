"""The flags that commands share."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, get_args

import click

from queuewise.formats import LOG_FORMATS
from queuewise.simulation.policies import POLICIES


def _flag(name: str, metavar: str, text: str, **options: Any) -> click.Option:
    return click.Option([name], metavar=metavar, help=text, **options)


def _switch(name: str, text: str) -> click.Option:
    return click.Option([name], is_flag=True, help=text)


def choice(name: str, choices: object, text: str = "What a row stands for.") -> click.Option:
    """One of a Literal's values. The first is the default."""
    return click.Option(
        [name], type=click.Choice(get_args(choices)), default=get_args(choices)[0], show_default=True, help=text
    )


class Choices(click.Choice[str]):
    """Several of a Literal's values, with commas between them."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return ",".join(click.Choice.convert(self, one.strip().lower(), param, ctx) for one in value.split(","))


def _one_of(names: Collection[str]) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Complete the last name of a list with commas."""

    def complete(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
        before, comma, last = typed.rpartition(",")
        return [before + comma + name for name in names if name.startswith(last)]

    return complete


def input_format(lead: str, formats: Collection[str]) -> click.Option:
    names = sorted(formats)
    return _flag("--input-format", "NAME", f"{lead} {', '.join(names)}.", shell_complete=_one_of(names))


LOGS = click.Argument(["logs"], nargs=-1, metavar="[LOG]...")
FORMAT = click.Option(
    ["--format", "chosen"],
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="How to print the result.",
)
LIMIT = _flag(
    "--limit", "N", "Print the first N rows; 0 for all. Without it a table stops at 200.", type=click.IntRange(0)
)
TIMEZONE = _flag("--timezone", "ZONE", "The zone of times that name none, such as Europe/Oslo.")
STRICT = _switch("--strict", "Stop if any row cannot be read.")
READING = (
    input_format("One of", LOG_FORMATS),
    _flag("--columns", "A,B,...", "The fields of a log without a header."),
    TIMEZONE,
    click.Option(["--date-order"], type=click.Choice(["dmy", "mdy"]), help="How to read a date such as 03/04/2025."),
    _flag(
        "--map", "COLUMN=TITLE[:UNIT],...", "What a table's own titles stand for: run_seconds=Dauer:min.", multiple=True
    ),
    click.Option(["--decimal-mark"], type=click.Choice([".", ","]), help="How to read a table's number such as 1.234."),
    STRICT,
)
PERIOD = (
    _flag("--since", "TIME", "From this time on: 2025-03-04, 2025-03-04T09:00, or 30d for 30 days ago."),
    _flag("--until", "TIME", "Up to, and not including, this time."),
)
CLUSTER = _flag("--cluster", "NAME", "This cluster. Rows of a log that name no cluster take this name.")
STORED_CLUSTER = _flag("--cluster", "NAME", "This cluster, if the store has several.")
FILTERS = (
    *PERIOD,
    CLUSTER,
    _flag("--user", "A,B,...", "Only these users.", multiple=True),
    _flag("--account", "A,B,...", "Only these accounts.", multiple=True),
    _flag("--queue", "A,B,...", "Only these queues (partitions).", multiple=True),
)
RULE = _flag("--rule", "FILE", "Rate jobs by this file of SQL, not by the site's rule.")
DASK = _flag("--dask", "ADDRESS", "Work on the Dask cluster at this address, or of this scheduler file.")
CALIBRATE = click.Option(
    ["--calibrate/--no-calibrate"],
    default=True,
    help="Whether to learn outages, caps, the queue's order and holds from the log, or to replay plainly.",
)
THREADS = _flag("--threads", "N", "Use this many threads. Without it: at most 4.", type=click.IntRange(1))
QUIET = _switch("--quiet", "Print no progress and no notices, only warnings and errors.")
SITE = (
    _flag("--store", "DIR", "The store. Without it: QUEUEWISE_STORE, else your data folder."),
    _flag("--config", "FILE", "The settings. Without it: queuewise.toml in the store."),
    THREADS,
    QUIET,
)
ANALYSIS = (LOGS, *READING, *FILTERS, *SITE)
SIMULATION = (
    _flag(
        "--cpus", "N", "The machine's size. Without it: the log's own, else what its use shows.", type=click.IntRange(1)
    ),
    _flag(
        "--machine",
        "FILE",
        "Nodes, queues and weights: slurm.conf, saved `scontrol show` output, or TOML.",
        multiple=True,
    ),
    click.Option(
        ["--feedback"],
        type=click.Choice(["none", "gaps", "model"]),
        help="Let users wait for their jobs before they submit more, after the logged gaps or drawn think times.",
    ),
    _flag(
        "--estimates",
        "WHICH",
        "What policies believe of run times: limit (the default), true, last-2, predicted, or a file of job_id and "
        "run_seconds_predicted.",
    ),
    _flag("--utility", "FILE.csv", "Users' own utility functions: job_id, seconds and value, a row for each point."),
    _flag("--front", "A,B,...", "Put these jobs or arrays at the front of the queue when they arrive.", multiple=True),
    _flag("--seed", "N", "For generated utility functions, and for genetic.", type=click.IntRange(0)),
    click.Option(
        ["--utility-shape"],
        type=click.Choice(["mixed", "linear", "exponential", "steps"]),
        help="How generated utility functions decay.",
    ),
    click.Option(
        ["--utility-deadline"],
        type=click.Choice(["wait", "limit"]),
        help="What their deadline follows from: the job's logged wait, or its limit alone.",
    ),
    _flag("--depth", "N", "How many waiting jobs a policy sees.", type=click.IntRange(1)),
    _flag("--search-seconds", "SECONDS", "How long optimal may search.", type=click.FloatRange(0, min_open=True)),
)


def simulation_options(*names: str) -> list[click.Option]:
    return [option for option in SIMULATION if option.name in names]


def policy_option(default: str) -> click.Option:
    text = f"Any of {', '.join(POLICIES)}. Without it: {default}."
    return _flag("--policy", "P,Q,...", text, multiple=True, shell_complete=_one_of(POLICIES))


def output_file(default: str) -> click.Option:
    return click.Option(["--output", "-o"], metavar="FILE.html", default=default, show_default=True, help="The report.")
