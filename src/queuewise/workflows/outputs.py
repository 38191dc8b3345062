"""Guard the files that commands write."""

from __future__ import annotations

from pathlib import Path

from queuewise.errors import QueuewiseError
from queuewise.workflows.source import Source


def refuse_overwriting_logs(source: Source, output: Path) -> None:
    if any(output.resolve() == Path(path).resolve() for _, path in source.named_paths):
        raise QueuewiseError(f"{output}: that would overwrite this log. Choose another name with -o.")
