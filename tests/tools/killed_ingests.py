"""Run the ingest that the arguments give, once for each number on stdin, and kill it at that flush.

It prints each run's exit status. The runs are forks, since importing under strace takes longer than a small ingest.
"""

import gc
import os
import subprocess
import sys
from importlib import import_module

from queuewise.cli import main
from queuewise.cli.limits import limit_threads


def run_once_traced(gate):
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.read(gate, 1)
    main()


def status_if_killed_at(nth):
    gate, opener = os.pipe()
    if not (child := os.fork()):
        os.close(opener)
        run_once_traced(gate)
    kill = ["strace", "-o", os.devnull, "-e", "trace=fsync", "-e", f"inject=fsync:signal=KILL:when={nth}"]
    with subprocess.Popen([*kill, "-p", str(child)], stderr=subprocess.PIPE, text=True) as tracer:
        said = tracer.stderr.readline()
        os.close(opener)
        os.close(gate)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert said.endswith(" attached\n"), said
    return status


if __name__ == "__main__":
    limit_threads(None)
    for module in ("workflows.storing.ingesting", "workflows.summarizing", "cli.commands.store"):
        import_module(f"queuewise.{module}")
    gc.freeze()
    for line in sys.stdin:
        print(status_if_killed_at(int(line)), flush=True)
