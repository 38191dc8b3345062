"""The sessions of staff who have signed in with the token. Each lasts until it expires or is signed out of."""

from __future__ import annotations

import hmac
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from queuewise.errors import StoreError
from queuewise.store import SESSIONS, Store
from queuewise.store.durable import flush, make_folder, remove_stale, replace_file

SESSION_SECONDS = 12 * 3600


class StaffSessions:
    """An open session is an empty file in the store, so it holds across restarts and on every login node.

    Where the store cannot be written, a session is known only to this process, and ends with it.
    """

    def __init__(self, store: Store, token: str) -> None:
        self._store, self._folder, self._key = store, store.path / SESSIONS, os.fsencode(token)
        self._unrecorded: set[str] = set()
        self._ended: set[str] = set()

    def begin(self) -> str:
        """Return the cookie. It is not the token: a browser sends its cookies to every port of a host."""
        cookie = self._signed(f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(16)}")
        with suppress(OSError, StoreError):
            if self._store.exists():
                make_folder(self._folder)
                remove_stale(self._folder.iterdir(), SESSION_SECONDS)
                replace_file(self._file_of(cookie), b"")
                return cookie
        self._unrecorded = {cookie, *filter(self.is_genuine, list(self._unrecorded))}
        return cookie

    def is_genuine(self, cookie: str) -> bool:
        """Whether this cookie was made with the token and has not expired. This touches no file."""
        text = cookie.rpartition(".")[0]
        is_signed = cookie.isascii() and hmac.compare_digest(cookie, self._signed(text))
        return is_signed and int(text.partition(".")[0]) > time.time()

    def is_open(self, cookie: str) -> bool:
        if not self.is_genuine(cookie) or cookie in self._ended:
            return False
        return cookie in self._unrecorded or os.access(self._file_of(cookie), os.F_OK)

    def end(self, cookie: str) -> None:
        if not self.is_genuine(cookie):
            return
        self._ended = {cookie, *filter(self.is_genuine, list(self._ended))}
        try:
            if cookie not in self._unrecorded:
                self._file_of(cookie).unlink()
                flush(self._folder)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise StoreError(
                f"You are signed out only until the daemon restarts, since {self._folder} cannot be written: "
                f"{error.strerror}. To end every session for good, change QUEUEWISE_TOKEN."
            ) from error

    def _signed(self, text: str) -> str:
        return f"{text}.{hmac.digest(self._key, text.encode(), 'sha256').hex()}"

    def _file_of(self, cookie: str) -> Path:
        """The name has the cookie's random part, and not its signature."""
        return self._folder / cookie.rpartition(".")[0]
