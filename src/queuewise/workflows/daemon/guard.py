"""A shell that outlives a daemon which is killed, and then gives all lowered time limits back."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

# The daemon holds the pipe open. A line dismisses the guard, and the end of the pipe without one wakes it.
_SCRIPT = 'read -r _ && exit; for try in 1 2 3 4; do "$@" && exit; sleep 15; done'


def restore_command(store: Path) -> list[str]:
    return [sys.executable, "-P", "-m", "queuewise", "restore", f"--store={store}"]


class Guard:
    def __init__(self, store: Path) -> None:
        command = ["/bin/sh", "-c", _SCRIPT, "queuewise-guard", *restore_command(store)]
        # In a session of its own, it is spared by a signal to the daemon's process group or terminal.
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def dismiss(self) -> None:
        self._process.communicate(b"\n")
