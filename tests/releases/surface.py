"""All that programs may rely on, a line for each thing. To add what is new to surface.txt, run this file."""

import dataclasses
import inspect
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from types import UnionType
from typing import get_args
from unittest.mock import patch

sys.path += [str(Path(__file__).parent.parent / name) for name in ("", "tools")]

import click
import msgspec
from click.testing import CliRunner
from daemons import Daemon
from prometheus_client.parser import text_string_to_metric_families
from reacting_users import reacting_users
from support import ROOT, run, run_json

import queuewise
from queuewise.behavior.model import ThinkTimeModel
from queuewise.cli import app
from queuewise.config import Settings
from queuewise.config.scenario import Scenario, ScenarioFile
from queuewise.dashboard.pages import PAGES
from queuewise.efficiency.findings.kinds import FINDING_TITLES
from queuewise.efficiency.rule import VARIABLES
from queuewise.jobs.schema import BOOKKEEPING, REJECTED, STATES
from queuewise.prediction.forecast import LITTLE_HISTORY, MODEL, NEW_USER
from queuewise.prediction.study import CLASSIFIERS, PER_JOB, PER_USER, REGRESSORS
from queuewise.readers import series
from queuewise.readers.logs import READERS
from queuewise.series.samples import METRICS, Oddity
from queuewise.server.callers import SECRET_HEADER
from queuewise.simulation.policies import POLICIES
from queuewise.synthetic import example_files, synthetic_files
from queuewise.views.scores import TARGET_TITLES
from queuewise.workflows.digest.letters import STATUSES
from queuewise.workflows.simulation.options import SimulationOptions

RELEASED = Path(__file__).with_name("surface.txt")
SCENARIOS = """runs = 2
machine = "slurm.conf"
scenarios.more.nodes.g.add = 1
scenarios.fewer.nodes.c.add = -1
"""
ASKED = (
    *(
        "ingest log",
        "reprocess --dry-run",
        "io ingest io",
        "train",
        "predict -t60 --user=user01",
        "evaluate",
        "columns",
        "io limits",
    ),
    *(f"efficiency --by {by}" for by in ("user", "account", "queue", "array", "job")),
    *(f"usage --by {by}" for by in ("month", "account", "user", "queue")),
    *(f"io assess --by {by}" for by in ("job", "user", "segment", "node", "metric")),
    *(
        "findings",
        "budget --config budgets.toml",
        "job 100500",
        "behavior users.csv",
        "behavior log",
        "digest --since 2025-01",
        "simulate --policy easy",
        "whatif --scenario s.toml",
        "tune --machine slurm.conf",
        "tune",
    ),
)


def commands(group=app, path="queuewise"):
    yield path, group
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, f"{path} {name}")


def invoked(*arguments):
    return CliRunner().invoke(app, arguments)


def command_line():
    for path, command in commands():
        yield f"command {path}"
        yield from (
            f"flag {path} {name}" for name in ("-h", "--help") if "Usage:" in invoked(*path.split()[1:], name).stdout
        )
        for parameter in command.params:
            names = parameter.opts if isinstance(parameter, click.Option) else [parameter.name.upper()]
            required = " (required)" * parameter.required
            yield from (f"flag {path} {name}{required}" for name in names)
            if isinstance(parameter, click.Option):
                kinds = {"is a switch": parameter.is_flag, "may be repeated": parameter.multiple}
                kinds[f"is {parameter.default} unless given"] = type(parameter.default) in (str, int)
                yield from (f"flag {path} {names[0]} {kind}" for kind, holds in kinds.items() if holds)
            yield from (f"choice {path} {names[0]} {choice}" for choice in getattr(parameter.type, "choices", ()))


def attributes(kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [name for name in {*fields, *vars(kind)} if not name.startswith("_")]


def python():
    for name in queuewise.__all__:
        yield f"python {name}"
        if (found := getattr(queuewise, name)) is queuewise.WaitingJobs:
            yield from (f"python {name}.{attribute}" for attribute in attributes(found))
        if found in (queuewise.WaitingJobs, queuewise.QueuewiseError):
            continue
        signature = inspect.signature(found)
        for place, parameter in enumerate(signature.parameters.values()):
            default = "=..." if callable(parameter.default) else f"={parameter.default!r}"
            default *= parameter.default is not parameter.empty
            if parameter.kind is parameter.VAR_KEYWORD:
                options = SimulationOptions.__annotations__.keys() - {"front" if name == "whatif" else None}
                yield from (f"python {name}({option}=None)" for option in options)
            else:
                where = f" at {place}" * (parameter.kind is parameter.POSITIONAL_OR_KEYWORD)
                yield f"python {name}({parameter.name}{default}){where}"
        result = inspect.get_annotations(found, eval_str=True).get("return")
        for kind in get_args(result) if isinstance(result, UnionType) else [result]:
            if getattr(kind, "__module__", "").startswith("queuewise"):
                yield from (f"python {name}().{attribute}" for attribute in attributes(kind))
    yield f"python study_behavior().models[].draw({', '.join(inspect.signature(ThinkTimeModel.draw).parameters)})"


def keys_of(kind, path):
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            yield f"{path}.{field.name}"
            yield from keys_of(field.type, f"{path}.{field.name}")
    elif isinstance(kind, msgspec.inspect.LiteralType):
        yield from (f"{path} = {value}" for value in kind.values)
    elif isinstance(kind, msgspec.inspect.DictType):
        yield from keys_of(kind.value_type, f"{path}.*")
    elif parts := getattr(kind, "types", [kind.item_type] if hasattr(kind, "item_type") else []):
        for part in parts:
            yield from keys_of(part, path + "[]" * hasattr(kind, "item_type"))
    else:
        yield f"{path}: {type(kind).__name__.removesuffix('Type').lower()}"


def files():
    for name, kind in (("settings", Settings), ("scenarios", ScenarioFile), ("scenario or machine", Scenario)):
        yield from keys_of(msgspec.inspect.type_info(kind), f"key {name}")
    text = "".join(path.read_text() for path in ROOT.glob("src/queuewise/**/*.*") if path.suffix in (".py", ".lua"))
    yield from (f"variable {name}" for name in re.findall(r'"(QUEUEWISE_\w+)"', text))


def names():
    columns = queuewise.describe_columns().rows()
    yield from (f"column jobs.{name} {kind}" for name, kind, _ in columns if name not in BOOKKEEPING)
    for kind, some in {
        **{"column rejected.": REJECTED, "state ": STATES, "finding ": FINDING_TITLES, "policy ": POLICIES},
        **{"log format ": READERS, "series format ": series.READERS, "name in a rule ": VARIABLES},
        **{"I/O metric ": METRICS, "oddity ": get_args(Oddity), "basis ": (MODEL, NEW_USER, LITTLE_HISTORY)},
        **{"target ": TARGET_TITLES, "method ": (*REGRESSORS, *CLASSIFIERS), "features ": (PER_JOB, PER_USER)},
        **{"status of a mail ": STATUSES, "header ": [SECRET_HEADER]},
    }.items():
        yield from (kind + name for name in some)


def json_keys(value, path=""):
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{key}"
        yield from json_keys(inner, f"{path}.{key}")
    if value == []:
        yield f"{path} is empty"
    elif isinstance(value, list):
        yield f"{path}[]"
    for item in value[:200] if isinstance(value, list) else ():
        yield from json_keys(item, f"{path}[]")


def results(folder):
    """It runs each command, and the daemon, in this folder, which must be the current one."""
    for name, lines in zip(("log", "io"), synthetic_files(days=5, seed=1), strict=True):
        (folder / name).write_text("".join(lines))
    reacting_users(1).write_csv(folder / "users.csv")
    (folder / "slurm.conf").write_text(example_files("")[0])
    (folder / "s.toml").write_text(SCENARIOS)
    (folder / "budgets.toml").write_text("budgets.vision = { gpu_hours = 9000, start = 2025-01-06 }")
    found = {asked: run_json(*asked.split(), "--store", "store") for asked in ASKED}
    (folder / "waiting").write_text("JobID|Partition|State|Submit\n1|batch|PENDING|2025-01-08T09:00:00\n")
    run("ingest", "waiting", "--store", "queued")
    with patch.dict(os.environ, PATH="/nowhere"):
        found |= {asked: run_json(*asked.split(), "--store", "queued") for asked in ("queue", "queue --by cause")}
    keys = {
        f"json {re.split(' log| users.csv| --machine| --config', asked)[0]}: {key}"
        for asked in found
        for key in json_keys(found[asked])
    }
    empty = {key for key in keys if key.endswith(" is empty")}
    assert not (unseen := {key.replace(" is empty", "[]") for key in empty} - keys), f"{unseen} would be unguarded"
    yield from keys - empty
    yield from (f"score {row['target']}: {row['method']}, {row['metric']}" for row in found["evaluate"])
    for time in ("2025-01", "2025-01-08", "2025-01-08T09:00", "12h", "30d", "4w"):
        run("usage", "--until", time, "--store", "store")
        yield f"time {time}"
    for flag, asked in (("--schedule", "simulate --policy easy"), ("--predictions", "evaluate")):
        run(*asked.split(), flag, "written.csv", "--store", "store")
        yield from (f"csv {flag}: {name}" for name in (folder / "written.csv").read_text().split("\n")[0].split(","))
    with Daemon(folder, "--store", "store", PATH="/nowhere") as daemon:
        described = json.loads(daemon.call("/openapi.json").text)
        for path, methods in described["paths"].items():
            for method, route in methods.items():
                yield f"route {method.upper()} {path}"
                asked = (one["name"] for one in route.get("parameters", ()) if one["in"] == "query")
                yield from (f"route {method.upper()} {path}?{name}" for name in asked)
        for name, schema in described["components"]["schemas"].items():
            yield from (f"body {name}.{key}" for key in schema["properties"])
        for family in text_string_to_metric_families(daemon.call("/metrics").text):
            yield f"metric {family.name}"
            yield from (f"metric {family.name} by {label}" for one in family.samples for label in one.labels)
        headers = daemon.call("/api/v1/efficiency?limit=1").headers
        yield from (f"header {name}" for name in ("X-Total-Count", "Link") if name in headers)
    for name, query in ((name, page.parameters) for name, page in PAGES.items()):
        yield from (f"page {name}?{field}" for field in query.__struct_fields__)


def surface(folder):
    return {*command_line(), *python(), *files(), *names(), *results(folder)}


if __name__ == "__main__":
    from contextlib import chdir

    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        lines = surface(Path(scratch)) | set(RELEASED.read_text().splitlines())
    RELEASED.write_text("".join(f"{line}\n" for line in sorted(lines)))
