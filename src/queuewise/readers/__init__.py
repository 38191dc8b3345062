"""Files in, job table out. A new format is one module and one line in READERS."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from queuewise.errors import LogError, UnknownFormatError
from queuewise.readers.reading import Batch, Log, Reader, ReadOptions
from queuewise.readers.slurm import completion_log, sacct_json, sacct_text
from queuewise.readers.sources import files_of, open_logs

log = logging.getLogger(__name__)

READERS = {
    "slurm-json": Reader("sacct --json", sacct_json.recognizes, sacct_json.read),
    "slurm-jobcomp": Reader("Slurm's completion log", completion_log.recognizes, completion_log.read),
    "slurm": Reader("sacct's text", sacct_text.recognizes, sacct_text.read),
}


def read_logs(
    paths: Sequence[str], options: ReadOptions, progress: Callable[[int, int | None], None] = lambda *_: None
) -> Batch:
    """Every row of these files, folders and archives. `progress` gets the bytes read, and their total if known.

    A file of no known format is an error, unless it lies in a folder or an archive.
    """
    if options.input_format not in (None, *READERS):
        raise LogError(f"Unknown input format {options.input_format!r}. The formats are {', '.join(READERS)}.")
    files = [file for path in paths for file in files_of(path)]
    sizes = [Path(file).stat().st_size if Path(file).is_file() else None for file in files]
    size, done = None if None in sizes else sum(filter(None, sizes)), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, size)

    batches: list[Batch] = []
    for file in files:
        for opened in open_logs(file, advance):
            try:
                batches.extend(_read(opened, options))
            except UnknownFormatError as error:
                if opened.name in paths or opened.name == "standard input":
                    raise
                log.warning("Skipped %s", error)
    return Batch.joined(batches)


def _read(opened: Log, options: ReadOptions) -> Iterator[Batch]:
    if not opened.head.strip() and opened.cut_short:
        raise LogError(f"{opened.name}: it breaks off before its first row. Copy or export it again.")
    if not opened.head.strip():
        raise UnknownFormatError(f"{opened.name}: the file is empty. Check the command that wrote it.")
    opened.date_order = options.date_order
    if options.input_format:
        return READERS[options.input_format].read(opened, options)
    for reader in READERS.values():
        if reader.recognizes(opened.head, options):
            return reader.read(opened, options)
    seen = opened.head.strip().partition("\n")[0][:80]
    formats = ", ".join(reader.description for reader in READERS.values())
    raise UnknownFormatError(
        f"{opened.name}: not a known log format ({formats}). It begins {seen!r}. "
        "If it is sacct's text without a header, name its fields with --columns JobID,User,..."
    )
