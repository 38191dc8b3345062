"""Where every group of jobs stands now, kept so that one more job can be described without the history."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from queuewise.compiling import Integers, Numbers
from queuewise.prediction.features import Known, features
from queuewise.prediction.peers import Keys
from queuewise.prediction.sweep import ALWAYS, OCCUPANCY, SweptPeriod, blank_states, places_of

# Of each kind of group, those with the latest submissions are kept. This bounds the memory where every name differs.
MOST_GROUPS = 100_000
_OCCUPANCY = places_of(OCCUPANCY)
(_LAST_SUBMIT,) = places_of(["last_submit"])
_NO_ROWS = np.empty(0, np.int64)


class _States(NamedTuple):
    keys: Keys
    """Ascending."""
    values: Numbers

    def overwrite(self, keys: Keys, states: Numbers) -> Numbers:
        if len(self.keys):
            places = self.keys.searchsorted(keys)
            found = self.keys.take(places, mode="clip") == keys
            states[found] = self.values[places[found]]
        return states


class _Gathered(list[_States]):
    def keep(self, keys: Keys, values: Numbers) -> None:
        kept = np.argsort(-values[:, _LAST_SUBMIT])[:MOST_GROUPS]
        self.append(_States(keys[kept], values[kept]))

    def joined(self) -> _States:
        """Of two states of one group, the first counts."""
        keys, firsts = np.unique(np.concatenate([part.keys for part in self]), return_index=True)
        return _States(keys, np.concatenate([part.values for part in self])[firsts])


@dataclass(frozen=True)
class Standing:
    _stored: _States
    _changed: _States
    """The few groups that the live queue has touched since."""
    until: int
    """All that happened before this second is remembered."""

    @classmethod
    def after(cls, history: pl.DataFrame, last_event: int, now: int, rows: Integers) -> tuple[Standing, Known]:
        """With the features of the jobs at these rows, since they take the same sweep."""
        gathered = _Gathered()
        known = features(history, rows, SweptPeriod(ALWAYS.since, now), keep=gathered.keep)
        nothing = _States(np.empty(0, np.uint64), blank_states(()))
        return cls(gathered.joined(), nothing, last_event + 1), known

    def states(self, keys: Keys) -> Numbers:
        return self._changed.overwrite(keys, self._stored.overwrite(keys, blank_states(keys)))

    def advanced(self, queue: pl.DataFrame, now: int) -> Standing:
        """`queue` is a history of all jobs that wait or run at this second, and of those that have lately ended."""

        def vacated(keys: Keys) -> Numbers:
            states = self.states(keys)
            states[:, _OCCUPANCY] = 0
            return states

        gathered = _Gathered()
        features(queue, _NO_ROWS, SweptPeriod(self.until, now), vacated, gathered.keep)
        for keys in (self._changed.keys, self._stored.keys[self._stored.values[:, _OCCUPANCY].any(axis=1)]):
            gathered.append(_States(keys, vacated(keys)))
        return replace(self, _changed=gathered.joined(), until=max(self.until, now))
