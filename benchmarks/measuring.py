"""Time a command, and hold a figure against its target."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

BIN = Path(sys.executable).parent
# The peak memory of a process includes its parent's at the fork, so a small process stands between.
_MEASURE = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024)
sys.exit(bool(status))
"""
missed = []


def measure(*command, **environment):
    """Seconds and peak bytes."""
    arguments = [sys.executable, "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(arguments, env=os.environ | environment, check=True, stdout=subprocess.PIPE)
    return tuple(map(float, done.stdout.split()))


def target(name, value, relation, bound, detail):
    met = value >= bound if relation == ">=" else value <= bound
    print(f"{'met   ' if met else 'MISSED'} {name}: {value:.2f} (target {relation} {bound}); {detail}", flush=True)
    missed.extend([] if met else [name])


def run_chosen(benchmarks):
    """Those that the command line names, or all; each in a folder of its own."""
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(scratch))
    sys.exit(bool(missed))
