"""Each reader against the time that Polars needs merely to split the same file into strings, and its memory."""

import json
import subprocess
import sys

from measuring import judged, row
from writers import FORMATS, ordinary_jobs

JOBS, TILE = 500_000, 50_000
_MEASURE = """
import json, resource, sys, time
import polars as pl
from queuewise.readers.logs import read_logs
from queuewise.readers.parsing.reading import ReadOptions

path, separator, width = sys.argv[1], sys.argv[2], int(sys.argv[3])
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before, began = peak(), time.perf_counter()
options = ReadOptions(lambda _: "UTC")
jobs, rejected = pl.concat(read_logs([(None, path)], options), rechunk=False), options.rejects.kept
result = {"ours": time.perf_counter() - began, "jobs": len(jobs), "rejected": len(rejected), "bytes": peak() - before}
del jobs
splits = []
for _ in range(3):
    began = time.perf_counter()
    pl.read_csv(
        path, has_header=False, separator=separator, quote_char=None, truncate_ragged_lines=True,
        schema={str(index): pl.String for index in range(width)}, missing_columns="insert", extra_columns="ignore",
    )
    splits.append(time.perf_counter() - began)
print(json.dumps(result | {"split": sorted(splits)[1]}))
"""


def measure(form, jobs, path):
    """The same 50,000 synthetic jobs again and again: a reader does not look for repeats."""
    records = "".join(map(form.record, ordinary_jobs(TILE)))
    with path.open("w") as file:
        file.writelines([form.header, *[records] * (jobs // TILE - 1)])
        file.write((records.removesuffix(",\n") if form.footer else records) + form.footer)
    width = max(line.count(form.separator) for line in records[:100_000].split("\n")) + 1
    output = subprocess.run(
        [sys.executable, "-c", _MEASURE, path, form.separator, str(width)], check=True, stdout=subprocess.PIPE
    )
    result = json.loads(output.stdout)
    assert (result["jobs"], result["rejected"]) == (jobs, 0)
    return result


def each_format(folder):
    for name, form in FORMATS.items():
        half, whole = (measure(form, jobs, folder / "log") for jobs in (JOBS // 2, JOBS))
        row(
            {
                "format": name,
                "MB": round((folder / "log").stat().st_size / 1e6),
                "seconds": f"{whole['ours']:.1f}",
                "times the split, at most 5": judged(whole["ours"] / whole["split"], most=5),
                "peak MB": round(whole["bytes"] / 1e6),
                "bytes for each further job": round((whole["bytes"] - half["bytes"]) / (JOBS // 2)),
            }
        )


BENCHMARKS = {"formats": each_format}
