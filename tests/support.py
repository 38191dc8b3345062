"""What many tests share: paths, and ways to run the command line."""

import json
import os
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from queuewise.cli import app

ROOT = Path(__file__).parent.parent
SANDBOX = ROOT / "tests/data/sandbox"
COMMAND = [sys.executable, "-m", "queuewise"]


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def run(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--format", "json", **options).stdout)


def counts(added=0, updated=0, unchanged=0, rejected=0):
    return {"added": added, "updated": updated, "unchanged": unchanged, "rejected": rejected}


def picked(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]
