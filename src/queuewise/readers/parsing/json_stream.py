"""Read the elements of a huge JSON array one at a time, so that a damaged one takes no others with it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from queuewise.errors import LogError
from queuewise.readers.parsing.lines import CUT_OFF
from queuewise.readers.parsing.reading import Log
from queuewise.readers.parsing.rejects import MOST_KEPT

MOST_ELEMENT_CHARACTERS = 2**28
_READ_CHARACTERS = 2**22
_BETWEEN = re.compile(r"[\s,]*")
_NO_JSON_LINE = re.compile(r'\n[ \t]*+(?![-,:"{}\[\]\d\n]|true|false|null)')


class Element(NamedTuple):
    line: int
    text: str
    value: Any = None
    fault: str | None = None


class _Window:
    """The part of the log that has been read and not yet used."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.text, self.position, self.line = "", 0, 1

    def extend(self) -> bool:
        """Read on, at least doubling what is held. False at the end of the log."""
        parts, held = [self.text[self.position :]], len(self.text) - self.position
        if held > MOST_ELEMENT_CHARACTERS:
            raise LogError(
                f"{self._log.name}:{self.line}: a JSON value is longer than the limit of "
                f"{MOST_ELEMENT_CHARACTERS // 2**20} MiB."
            )
        wanted = max(held, _READ_CHARACTERS)
        while wanted > 0 and (chunk := next(self._log.chunks, None)) is not None:
            parts.append(chunk)
            wanted -= len(chunk)
        self.text, self.position = "".join(parts), 0
        return len(self.text) > held

    def take(self, end: int) -> str:
        taken, self.position = self.text[self.position : end], end
        self.line += taken.count("\n")
        return taken

    def find(self, pattern: re.Pattern[str], skip: int = 0) -> re.Match[str] | None:
        while not (found := pattern.search(self.text, self.position + skip)) and self.extend():
            pass
        return found or pattern.search(self.text, self.position + skip)


def array_elements(log: Log, opening: re.Pattern[str], element_start: re.Pattern[str]) -> Iterator[Element]:
    """The elements that follow each `opening`. After damage, go on at the next `element_start`."""
    window = _Window(log)
    decoder, sound_count = json.JSONDecoder(strict=False), 0
    while found := window.find(opening):
        window.take(found.end())
        while _skip_to_value(window) not in ("]", ""):
            line = window.line
            try:
                value, end = decoder.raw_decode(window.text, window.position)
            except (ValueError, RecursionError) as error:
                following = element_start.search(window.text, window.position + 1)
                _refuse_rubbish(log, window, following.start() if following else len(window.text), sound_count)
                if following is None and window.extend():
                    continue
                problem = f"not valid JSON: {getattr(error, 'msg', 'it nests too deeply')}"
                ends_whole = following or (window.text.rstrip().endswith("}") and "Unterminated" not in problem)
                text = window.take(following.start() if following else len(window.text))
                yield Element(line, text, fault=problem if ends_whole else CUT_OFF)
            else:
                sound_count += 1
                yield Element(line, window.take(end), value)


def _refuse_rubbish(log: Log, window: _Window, end: int, sound_count: int) -> None:
    """Damage up to the next element is one bad row, however long. So its lines are counted before more is held."""
    most = max(MOST_KEPT, sound_count)
    if next(islice(_NO_JSON_LINE.finditer(window.text, window.position, end), most, None), None):
        raise LogError(
            f"{log.name}:{window.line}: over {most:,} lines from here on are not JSON.\nThe file is refused, since "
            "most of it cannot be read. Export it again, or cut the damaged part out."
        )


def _skip_to_value(window: _Window) -> str:
    """The next character that is not blank or a comma; "" at the end."""
    while True:
        if between := _BETWEEN.match(window.text, window.position):
            window.take(between.end())
        if window.position < len(window.text) or not window.extend():
            return window.text[window.position : window.position + 1]
