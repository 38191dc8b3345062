"""Fuzz the HTTP API against its OpenAPI description with schemathesis, on a daemon of our own.

python tests/fuzz/routes.py [SCHEMATHESIS' FLAG...]
"""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

sys.path += [str(Path(__file__).parent.parent / name) for name in ("", "tools")]

from daemons import STAFF, Daemon

import queuewise
from queuewise.synthetic import synthetic_files

# No schema can say which texts are times, columns or clusters, so a refusal of those is right.
SETTINGS = """
[checks]
positive_data_acceptance.expected-statuses = ["2xx", "404", "422"]

[dictionaries]
times.values = ["2025-01", "2025-01-08T09:00", "30d", "0001-01-02", "9999-12-30", "2025-01-09T00:00+14:00"]
names.values = ["user08", "physics,genomics", "gpu", "synthetic"]
columns.values = ["jobs", "-core_hours", "username", "-intensity", "-job_id"]
jobs.values = ["100120", "100420.1", "slurm-100540.out", "100032", "100032_34"]

[parameters]
since = {dictionary = "times", probability = 0.8}
until = {dictionary = "times", probability = 0.8}
sort = {dictionary = "columns", probability = 0.8}
job_id = {dictionary = "jobs", probability = 0.7}
user = {dictionary = "names", probability = 0.6}
account = {dictionary = "names", probability = 0.6}
queue = {dictionary = "names", probability = 0.6}
cluster = {dictionary = "names", probability = 0.6}
"""
# Mixed in one run, few requests are valid and reach an analysis. /metrics has no parameter to spoil.
MODES = (["--mode=positive"], ["--mode=negative", "--exclude-path=/metrics"])

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for file, lines in zip(("log", "io"), synthetic_files(days=6, seed=1), strict=True):
        (folder / file).write_text("".join(lines))
    (folder / "schemathesis.toml").write_text(SETTINGS)
    queuewise.ingest(queuewise.Source(folder / "log", store=folder / "store", timezone="UTC"))
    queuewise.ingest_io(queuewise.Source(store=folder / "store"), folder / "io")
    queuewise.train(queuewise.Source(store=folder / "store"))
    with Daemon(folder, "--store", folder / "store", PATH="/nowhere") as daemon:
        for job in tomllib.loads(SETTINGS)["dictionaries"]["jobs"]["values"]:
            assert daemon.call(f"/api/v1/jobs/{job}").status == 200, f"The synthetic log has no job {job}."
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"http://127.0.0.1:{daemon.port}/openapi.json",
        ]
        flags = ["--checks=all", "--header", f"Authorization: {STAFF['Authorization']}", "--continue-on-failure"]
        flags += sys.argv[1:] or ["--max-examples=500"]
        runs = [subprocess.run([*command, *flags, *mode], cwd=folder) for mode in MODES]
        print(daemon.log)
        sys.exit(any(run.returncode for run in runs) or "Traceback" in daemon.log)
