"""Small files beside the tables: saved what-if results, and the record of sent mail."""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO

import msgspec

from queuewise.errors import MailError, NotFoundError, UsageError
from queuewise.store.durable import create_file, make_folder, remove, replace_file, writing
from queuewise.store.mentions import IsPerson, Mentions

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,79}", re.ASCII)


def _decoded(content: bytes) -> object:
    """Read JSON, or else the text of a file or a line that a crash has torn."""
    try:
        return msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return content.decode(errors="replace")


class Documents:
    """JSON files, by name."""

    def __init__(self, store: Path, folder: Path) -> None:
        self._store, self._folder = store, folder

    def listed(self) -> dict[str, float]:
        """With when each was written, the newest first."""
        times = {path.stem: path.stat().st_mtime for path in self._folder.glob("*.json") if _NAME.fullmatch(path.stem)}
        return dict(sorted(times.items(), key=lambda entry: -entry[1]))

    def read(self, name: str) -> bytes:
        if name not in self.listed():
            raise NotFoundError(f"Nothing is saved under the name {name[:80]}.")
        return self.path_of(name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        with writing(self._store):
            make_folder(self._folder)
            replace_file(self.path_of(name), content)

    def forget(self, mentions: Mentions, *, dry_run: bool) -> int:
        """Remove the documents that hold one of these names, and count them."""
        names = [name for name in self.listed() if mentions.in_value([name, _decoded(self.read(name))])]
        with writing(self._store):
            for name in () if dry_run else names:
                remove(self.path_of(name))
        return len(names)

    def path_of(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise UsageError(f"{name[:80]!r} cannot be a name. Use up to 80 letters, digits, dots and dashes.")
        return self._folder / f"{name}.json"


class Sent(msgspec.Struct, frozen=True):
    time: datetime
    username: str | None
    """None for the staff's summary."""
    address: str
    subject: str
    cluster: str | None = None
    """If the digest was of only one."""
    kind: str = "findings"
    """Or "budget", for a warning to a manager."""
    news: tuple[str, ...] = ()
    """A key for each thing that a warning told, so that it is not told again soon."""


class SentMail:
    """A line of JSON for each mail, on the disk before the next is sent."""

    def __init__(self, store: Path, path: Path) -> None:
        self._store, self._path = store, path

    def entries(self) -> list[Sent]:
        found = []
        for line in self._lines():
            # A crash can leave half a line.
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                found.append(msgspec.json.decode(line, type=Sent))
        return found

    @contextmanager
    def recording(self) -> Iterator[Callable[[Sent], None]]:
        """For one process at a time."""

        def record(line: bytes) -> None:
            with writing(self._store):
                file.write(line + b"\n")
                file.flush()
                os.fsync(file.fileno())

        with self._locked() as file:
            # This ends a torn line, and shows a full disk before any mail goes out.
            record(b"")
            yield lambda sent: record(msgspec.json.encode(sent))

    def forget(self, is_person: IsPerson, mentions: Mentions, *, dry_run: bool) -> int:
        """Remove the lines of the mail to these people, also as staff, and count them."""

        def is_theirs(line: bytes) -> bool:
            sent = _decoded(line)
            if not isinstance(sent, dict):
                return mentions.in_value(sent)
            if sent.get("username") is None:
                return mentions.in_value(sent.get("address"))
            return is_person(sent["username"], sent.get("cluster"))

        count = sum(map(is_theirs, self._lines()))
        if count and not dry_run:
            with self._locked(), writing(self._store):
                replace_file(self._path, b"".join(line + b"\n" for line in self._lines() if not is_theirs(line)))
        return count

    def _lines(self) -> list[bytes]:
        return self._path.read_bytes().splitlines() if self._path.exists() else []

    @contextmanager
    def _locked(self) -> Iterator[IO[bytes]]:
        while True:
            with writing(self._store):
                if not self._path.exists():
                    create_file(self._path, b"")
                file = self._path.open("ab")
            with file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError as error:
                    raise MailError(
                        "Another `queuewise digest --send` is running on this store. Try again when it has ended."
                    ) from error
                # `forget` may have replaced the file between the opening and the lock.
                if os.path.samestat(os.fstat(file.fileno()), self._path.stat()):
                    yield file
                    return
