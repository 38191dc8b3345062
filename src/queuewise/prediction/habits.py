"""What the user's own latest runs say against a request. Such cases are too rare at most sites for trees to learn."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from queuewise.compiling import Flags
from queuewise.prediction.features import Known, Values
from queuewise.prediction.history import NO_LIMIT

# The decayed share of kills after three in a row.
_MOSTLY = 0.6
# The same after one among about the last six jobs.
LATELY = 0.05
_LEAST_RUNS, _LONGEST_STREAK = 3, 6
# That a job of a known name does its usual work, although it asks for less than that takes. It may be a test.
_USUAL_WORK = 0.6
# A run that timed out would have gone on, by a part that the log does not tell.
_BEYOND_A_TIMEOUT = 1.25
# So a limit that is only a little longer saves some jobs, and not most.
_STILL_TOO_SHORT = 0.65
# A request that differs by less than this factor is the same one.
_ROUNDING = 1.05
_SIMILAR_WIDTH = 0.75


class Habits(NamedTuple):
    """Each chance is a floor, and 0 where the latest runs say nothing against the request."""

    timeouts_again: Values
    """The chance of a timeout, since the latest runs timed out with no less time."""
    too_little_time: Values
    """The same, since they took longer than this limit."""
    kills_again: Values
    """The chance of running out of memory, since the latest runs did with no less."""
    too_little_memory: Values
    """The same, since they used more than this request."""
    uncut_seconds: Values
    """How long the latest runs would probably have taken at least, if they timed out. Otherwise NaN."""
    usual_seconds: Values
    longest_seconds: Values
    usual_bytes: Values
    lately_ran_out: Flags
    """What a killed job was seen to use is less than it needed."""
    has_more_memory: Flags
    """Than the latest run had."""

    @property
    def timeout(self) -> Values:
        return np.maximum(self.timeouts_again, self.too_little_time)

    @property
    def out_of_memory(self) -> Values:
        return np.maximum(self.kills_again, self.too_little_memory)


def is_a_name(name: str | None) -> bool:
    """A bare number, as in SWF, may stand for any work."""
    return bool(name) and not str(name).isdecimal()


def habits(known: Known, limit: Values, is_named: Flags) -> Habits:
    """Only jobs of one name are taken to do the same work."""
    is_known = known["same.ended"] > 0
    # On more cores, a job may well need less time.
    is_alike = is_named & (known["named.usual_size"] >= _SIMILAR_WIDTH * known["request.size"])

    def fact(name: str) -> Values:
        """Of the jobs with this very request, or else of those of its name."""
        return np.where(is_known, known[f"same.{name}"], np.where(is_alike, known[f"named.{name}"], np.nan))

    def seconds(name: str) -> Values:
        return np.exp(fact(name), dtype=np.float64) * known["request.limit"]

    def again(kills: str) -> Values:
        runs = np.minimum(fact("ended"), _LONGEST_STREAK)
        return np.where((runs > 1) & (fact(kills) > _MOSTLY), fact(kills) * runs / (runs + 1), 0)

    shortest, usual, longest = (seconds(f"{name}_run") for name in ("shortest", "median", "longest"))
    is_new = (~is_known | (known["request.limit"] == NO_LIMIT)) & (fact("ended") >= _LEAST_RUNS)
    longer = (shortest > limit) / 2 + (usual > limit) / 2
    width = np.where(is_known, known["request.size"], known["named.usual_size"])
    used, asked = fact("last_memory") * width, known["request.memory"] * known["request.size"]
    had = used / fact("last_memory_use")
    is_cut = is_named & (fact("ended") >= _LEAST_RUNS) & (used > asked) & ~(had <= _ROUNDING * asked)
    censored = np.where((fact("timeouts") > _MOSTLY) & (fact("ended") > 1), np.fmax(seconds("last_run"), usual), np.nan)
    shortness = np.where(is_known | (censored >= limit), 1, _STILL_TOO_SHORT * (_BEYOND_A_TIMEOUT * censored >= limit))
    return Habits(
        timeouts_again=shortness * again("timeouts"),
        too_little_time=_USUAL_WORK * longer * is_new,
        kills_again=np.where(asked <= _ROUNDING * had, again("memory_failures"), 0),
        too_little_memory=_USUAL_WORK * is_cut,
        uncut_seconds=np.where(limit == NO_LIMIT, 1, _BEYOND_A_TIMEOUT) * censored,
        usual_seconds=usual,
        longest_seconds=longest,
        usual_bytes=np.fmax(used, fact("most_memory") * width),
        lately_ran_out=fact("memory_failures") >= LATELY,
        has_more_memory=asked > _ROUNDING * had,
    )


def least_safe_limit(known: Known, is_named: Flags) -> Values:
    """Twice what the latest jobs of its kind have run, also those that still run. A line for less is out of date."""
    same, timed = (
        np.fmax(known[f"{group}.longest_run"], known[f"{group}.oldest_running"]) for group in ("same", "timed")
    )
    least: Values = 2 * np.nan_to_num(np.exp(np.where(is_named, same, timed))) * known["request.limit"]
    return least
