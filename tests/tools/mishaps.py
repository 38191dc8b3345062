"""What can happen to a process that writes to a store: it is killed, its disk is full, or it is another user's."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from support import COMMAND, require


def killed_at_flush(nth, *arguments):
    """Run a command, and kill it at that flush. Return False if it ended before."""
    require(shutil.which("strace"), "needs strace, to kill a process at a chosen system call")
    kill = ["strace", "-o", os.devnull, "-e", "trace=fsync", "-e", f"inject=fsync:signal=KILL:when={nth}"]
    done = subprocess.run([*kill, *COMMAND, *arguments], capture_output=True, text=True)
    assert done.returncode in (0, -9), done.stderr
    return done.returncode != 0


@contextmanager
def small_disk(folder):
    folder.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True)
    require(mounted.returncode == 0, "needs root, to mount a small disk")
    try:
        yield folder
    finally:
        subprocess.run(["umount", folder], check=True)


def fill(disk, free):
    """Leave so many bytes free."""
    (disk / "filler").write_bytes(b"")
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free))


def start(*arguments):
    return subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def as_reader(*arguments):
    """Run a command as a user who may read every file, Python's included, and write none of the test's."""
    require(os.geteuid() == 0 and shutil.which("setpriv"), "needs root and setpriv, to act as another user")
    user = ["--reuid=65534", "--regid=65534", "--clear-groups"]
    rights = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    command = ["setpriv", *user, *rights, sys.executable, "-m", "queuewise", *arguments]
    return subprocess.run(command, capture_output=True, text=True)
