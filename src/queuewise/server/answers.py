"""Cached answers. Workers compute them, so that no page can delay a prediction or swell the daemon."""

from __future__ import annotations

import asyncio
import gzip
import time
from contextlib import suppress
from dataclasses import fields

from queuewise import dashboard
from queuewise.dashboard import Answer, PageRequest
from queuewise.dashboard.parameters import Query
from queuewise.errors import ServiceError, StoreError
from queuewise.query.access import Caller, Restricted
from queuewise.query.site import Site
from queuewise.workflows.daemon.worker import Worker

_MOST_CACHED_BYTES = 64_000_000
_IDLE_SECONDS, _LONGEST_SECONDS = 900, 300
# After this an answer is made anew even if the store is the same, since a filter such as 30d moves on.
_FRESH_SECONDS = 3600


class _Lane:
    """A worker and the requests that wait for it. It ends when it has been idle for a while."""

    def __init__(self) -> None:
        self.turn, self._worker = asyncio.Lock(), Worker()
        self._timer: asyncio.TimerHandle | None = None

    async def answer(self, source: Restricted, ask: PageRequest) -> Answer:
        self._stop_in(_LONGEST_SECONDS)
        began = time.monotonic()
        try:
            return await asyncio.to_thread(self._worker.call, _packed_answer, source, ask)
        except ServiceError as error:
            if time.monotonic() < began + _LONGEST_SECONDS:
                raise
            raise ServiceError(f"This took over {_LONGEST_SECONDS} s. Narrow the filters.") from error
        finally:
            self._stop_in(_IDLE_SECONDS)

    def _stop_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._worker.stop)


def _packed_answer(source: Restricted, ask: PageRequest) -> Answer:
    found = dashboard.answer(source, ask)
    return found._replace(body=gzip.compress(found.body, 3))


class Answers:
    def __init__(self, site: Site) -> None:
        self._site, self._lanes = site, {is_slow: _Lane() for is_slow in (False, True)}
        self._cached: dict[tuple[Caller, PageRequest], Answer] = {}

    async def gzipped(self, caller: Caller, name: str, query: Query, *, is_page: bool) -> Answer:
        # The store may be on a file system that hangs.
        key = caller, PageRequest(name, is_page, query, await asyncio.to_thread(self._state))
        if key not in self._cached:
            async with (lane := self._lanes[dashboard.is_slow(name)]).turn:
                # Those who asked at once need only one answer.
                if key not in self._cached:
                    given = {field.name: getattr(self._site.source, field.name) for field in fields(self._site.source)}
                    found = await lane.answer(Restricted(**given, caller=caller), key[1])
                    self._make_room(len(found.body))
                    self._cached[key] = found
        self._cached[key] = self._cached.pop(key)
        return self._cached[key]

    def _state(self) -> object:
        store, saved, dismissed = self._site.store, {}, frozenset[str]()
        with suppress(OSError, StoreError):
            saved, dismissed = store.what_ifs.listed(), store.dismissals.ids()
        return (
            store.jobs.log.last_flushed(),
            store.io.log.last_flushed(),
            tuple(saved.items()),
            dismissed,
            time.time() // _FRESH_SECONDS,
        )

    def _make_room(self, size: int) -> None:
        """The least recently used go. Each counts 16 kB more, for its key."""
        used = sum(len(answer.body) + 16_000 for answer in self._cached.values())
        while self._cached and used + size > _MOST_CACHED_BYTES:
            used -= len(self._cached.pop(next(iter(self._cached))).body) + 16_000
