"""Guard and write the files that commands make."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from queuewise.errors import QueuewiseError
from queuewise.query.source import Source


def refuse_overwriting(source: Source, output: Path, flag: str = "-o", other_inputs: Sequence[str] = ()) -> None:
    for kind, paths in (("log", [path for _, path in source.named_paths]), ("input", other_inputs)):
        if any(output.resolve() == Path(path).resolve() for path in paths):
            raise QueuewiseError(f"{output}: that would overwrite this {kind}. Choose another name with {flag}.")


def require_csv(path: Path, flag: str) -> None:
    if str(path) == "-" or path.suffix.lower() in (".parquet", ".xlsx", ".json", ".gz", ".bz2", ".xz", ".zst"):
        raise QueuewiseError(f"{flag} {path}: this is written as a plain CSV file. End its name in .csv.")


def write_text(path: Path, parts: Iterable[str]) -> None:
    try:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(parts)
    except OSError as error:
        raise QueuewiseError(f"{path}: cannot be written: {error.strerror}.") from error
