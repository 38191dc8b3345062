"""From paths to text: files, folders, standard input, compression and tar archives."""

from __future__ import annotations

import io
import itertools
import logging
import sys
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import webencodings
from xopen import xopen

from queuewise.errors import LogError, UnknownFormatError
from queuewise.readers.parsing.reading import Log
from queuewise.readers.parsing.workbooks import is_workbook, sheets_as_csv

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
# A cut archive loses the chunk that is being read, so chunks are small.
_CHUNK_BYTES = 64 * 1024
_HEAD_BYTES = 256 * 1024
_MOST_NESTED_ARCHIVES = 4

_Part = TypeVar("_Part")


def files_of(path: str) -> list[str]:
    """The path itself, or the files below a folder, without hidden ones."""
    folder = Path(path)
    if path == STANDARD_INPUT or not folder.is_dir():
        return [path]
    below = (file for file in folder.rglob("*") if file.is_file())
    return sorted(str(file) for file in below if not any(part[0] == "." for part in file.relative_to(folder).parts))


def byte_counter(files: Iterable[str], progress: Callable[[int, int | None], None]) -> Callable[[int], None]:
    """It tells `progress` the bytes read so far, and their total if that is known."""
    sizes = [Path(file).stat().st_size if Path(file).is_file() else None for file in files]
    size, done = None if None in sizes else sum(filter(None, sizes)), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, size)

    return advance


def read_each(
    file: str, was_named: bool, read: Callable[[Log], Iterable[_Part]], on_bytes: Callable[[int], None]
) -> Iterator[_Part]:
    """Each log in the file. One of no known format is an error, unless it lies in a folder or an archive."""
    for opened in open_logs(file, on_bytes):
        try:
            if not opened.head.strip() and opened.cut_short:
                raise LogError(f"{opened.name}: it breaks off before its first row. Copy or export it again.")
            if not opened.head.strip():
                raise UnknownFormatError(f"{opened.name}: the file is empty. Check the command that wrote it.")
            yield from read(opened)
        except UnknownFormatError as error:
            if was_named and opened.name == ("standard input" if file == STANDARD_INPUT else file):
                raise
            log.warning("Skipped %s", error)


def unknown_format(opened: Log, kind: str, formats: Iterable[str], hint: str = "") -> UnknownFormatError:
    seen = opened.head.strip().partition("\n")[0][:80]
    return UnknownFormatError(
        f"{opened.name}: not a known {kind}. It begins {seen!r}. The formats are: {'; '.join(formats)}.{hint}"
    )


def open_logs(path: str, on_bytes: Callable[[int], None]) -> Iterator[Log]:
    """The logs in a file: one, or several in a tar archive. Each must be read before the next is taken."""
    try:
        if path == STANDARD_INPUT:
            yield from logs_in("standard input", sys.stdin.buffer, on_bytes)
        else:
            with Path(path).open("rb") as file:
                yield from logs_in(path, file, on_bytes)
    except OSError as error:
        raise LogError(f"{path}: cannot be read: {error.strerror or error}.") from error


class _Nameless(io.RawIOBase):
    """A stream without a name, so that xopen goes by its content."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def logs_in(
    name: str, file: IO[bytes], on_bytes: Callable[[int], None] = lambda _: None, depth: int = 0
) -> Iterator[Log]:
    def read_counted(size: int) -> bytes:
        data = file.read(size)
        on_bytes(len(data))
        return data

    opened = Log(name, "", iter(()))
    chunks = _chunks(xopen(io.BufferedReader(_Nameless(read_counted), _CHUNK_BYTES), "rb", threads=0), opened)
    head = _head(chunks)
    chunks = itertools.chain(head, chunks)
    if head and head[0].strip(b"\0") and tarfile.is_tarfile(io.BytesIO(b"".join(head))):
        if depth == _MOST_NESTED_ARCHIVES:
            raise LogError(f"{name}: archives are nested more than {depth} deep. Unpack it first.")
        yield from _members(name, chunks, depth)
    elif head and is_workbook(head[0]):
        for title, text in sheets_as_csv(name, chunks):
            yield _as_text(Log(title, "", iter(()), is_text=False), text)
    else:
        yield _as_text(opened, chunks)


def _head(chunks: Iterator[bytes]) -> list[bytes]:
    head: list[bytes] = []
    while sum(map(len, head)) < _HEAD_BYTES and (chunk := next(chunks, None)):
        head.append(chunk)
    return head


def _as_text(opened: Log, chunks: Iterator[bytes]) -> Log:
    head = _head(chunks)
    opened.head = "".join(_decode(iter(head)))[:_HEAD_BYTES]
    opened.chunks = _decode(itertools.chain(head, chunks))
    return opened


def _members(name: str, chunks: Iterator[bytes], depth: int) -> Iterator[Log]:
    stream = io.BufferedReader(_Nameless(lambda _: next(chunks, b"")), _CHUNK_BYTES)
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    yield from logs_in(f"{name}/{member.name}", content, depth=depth + 1)
    except tarfile.TarError as error:
        log.warning("%s: the archive breaks off (%s). What came before was read.", name, error)


def _chunks(stream: Any, opened: Log) -> Iterator[bytes]:
    try:
        while chunk := stream.read1(_CHUNK_BYTES):
            yield chunk
    except (EOFError, tarfile.ReadError):
        opened.cut_short = True
        log.warning("%s: the compressed data breaks off. What came before was read.", opened.name)
    except Exception as error:  # Each compression library has its own error class.
        raise LogError(f"{opened.name}: cannot be read: {error}. Copy or export it again.") from error


def _decode(chunks: Iterator[bytes]) -> Iterator[str]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for text in webencodings.iter_decode(chunks, "utf-8")[0]:
        # Concatenated files keep a byte-order mark in the middle.
        yield newlines.decode(text.replace("\ufeff", ""))
    yield newlines.decode("", final=True)
