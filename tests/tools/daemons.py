"""Start `queuewise serve`, and call it."""

import http.client
import json
import os
import pwd
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

TOKEN, PROXY_SECRET = "test-token", "test-secret"
STAFF = {"Authorization": f"Bearer {TOKEN}"}


def as_user(name):
    """The start of a command that Slurm takes for this user's. It can still read a Python that lies in root's home."""
    files = ("--inh-caps=+dac_override", "--ambient-caps=+dac_override")
    return ["setpriv", f"--reuid={name}", f"--regid={pwd.getpwnam(name).pw_gid}", "--clear-groups", *files]


class Daemon:
    """With its socket and its log in this folder. It runs as `user`, and with at most `files` open, if given."""

    def __init__(self, folder, *flags, user=None, files=None, **environment):
        self.socket, self._log = folder / "daemon.sock", folder / "daemon.log"
        secrets = {"QUEUEWISE_TOKEN": TOKEN, "QUEUEWISE_PROXY_SECRET": PROXY_SECRET}
        command = [sys.executable, "-m", "queuewise", "serve", "--port=0", "--socket", self.socket, *map(str, flags)]
        if user:
            command = [*as_user(user), *command]
        if files:
            command = ["/bin/sh", "-c", f'ulimit -n {files} && exec "$@"', "sh", *command]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | secrets | environment)

    def __enter__(self):
        try:
            self.port = int(self._wait_for(lambda: re.search(r"Listening on http://127.0.0.1:(\d+)", self.log))[1])
            self._wait_for(lambda: self.health()["status"] != "starting")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(30)

    def kill(self, with_guard):
        """End it with SIGKILL, and first the guard that it has started if that is asked for."""
        if with_guard:
            (guard,) = self._guards()
            os.kill(guard, signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def _guards(self):
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_child = f"\nPPid:\t{self.process.pid}\n" in (folder / "status").read_text()
                if is_child and b"queuewise-guard" in (folder / "cmdline").read_bytes():
                    yield int(folder.name)

    def _wait_for(self, condition):
        end = time.monotonic() + 180
        while not (value := condition()):
            assert self.process.poll() is None and time.monotonic() < end, self.log
            time.sleep(0.05)
        return value

    @property
    def log(self):
        return self._log.read_text()

    def connect(self, over_socket=False, seconds=60):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=seconds)
        if over_socket:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self.socket))
        return connection

    def call(self, path, body=None, headers=STAFF, over_socket=False, seconds=60):
        """The response, with its `text`. A body makes it a POST."""
        with closing(self.connect(over_socket, seconds)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, content, headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    def health(self):
        return json.loads(self.call("/health").text)

    def predict(self, **question):
        response = self.call("/api/v1/predict", question)
        assert response.status == 200, response.text
        return json.loads(response.text)
