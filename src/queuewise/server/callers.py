"""Tell who is calling. Everyone on a login node can reach loopback, so a name in a request is never believed."""

from __future__ import annotations

import asyncio
import hmac
import os
import pwd
import socket
import struct
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from queuewise.config import AccessSettings
from queuewise.query.access import Caller
from queuewise.server.responses import unknown_caller

COOKIE, COOKIE_SECONDS = "queuewise", 12 * 3600
SECRET_HEADER = "X-Queuewise-Proxy-Secret"
_STAFF = Caller(is_staff=True)
_PEER = struct.Struct("iII")
_LOGIN_KEPT_SECONDS = 60


class PeerProtocol(H11Protocol):
    """ASGI has no word for a Unix socket's peer, so its uid goes into each request's state."""

    def connection_made(self, transport: Any) -> None:
        connection = transport.get_extra_info("socket")
        if connection.family == socket.AF_UNIX:
            _, uid, _ = _PEER.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size))
            self.app_state = {"peer_uid": uid}
        super().connection_made(transport)


@dataclass(frozen=True)
class Credentials:
    token: str
    proxy_secret: str | None
    settings: AccessSettings

    def is_token(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and _matches(token.strip(), self.token)

    def is_typed_token(self, token: str) -> bool:
        return _matches(token.strip(), self.token)

    def cookie(self, expires: str) -> str:
        """Not the token itself: a browser sends its cookies to every port of a host, whoever listens there."""
        return f"{expires}.{hmac.digest(os.fsencode(self.token), expires.encode(), 'sha256').hex()}"

    def is_cookie(self, cookie: str) -> bool:
        expires = cookie.partition(".")[0]
        return _matches(cookie, self.cookie(expires)) and int(expires) > time.time()


def _matches(given: str, secret: str | None) -> bool:
    return bool(secret) and hmac.compare_digest(given.encode("latin-1", "replace"), os.fsencode(secret or ""))


class Gate:
    """Answers 401 to an unknown caller on every path but the open ones, so that no new route can forget to."""

    def __init__(self, app: ASGIApp, credentials: Credentials, open_paths: Collection[str]) -> None:
        self._app, self._credentials, self._open_paths = app, credentials, open_paths
        self._peers: dict[int, tuple[Caller, float]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["path"] not in self._open_paths:
            scope["state"]["caller"] = caller = await self._caller(Request(scope))
            if caller is None:
                app = unknown_caller(Request(scope))
        await app(scope, receive, send)

    async def _caller(self, request: Request) -> Caller | None:
        credentials, headers = self._credentials, request.headers
        if credentials.is_token(request) or (
            COOKIE in request.cookies and credentials.is_cookie(request.cookies[COOKIE])
        ):
            return _STAFF
        if SECRET_HEADER in headers:
            # A proxy that only adds its header would leave the client's own before it.
            names = headers.getlist(credentials.settings.user_header)
            is_believed = _matches(headers[SECRET_HEADER], credentials.proxy_secret) and len(names) == 1 and names[0]
            return Caller.named(names[0], credentials.settings) if is_believed else None
        uid = request.scope["state"].get("peer_uid")
        return None if uid is None else await self._peer(uid)

    async def _peer(self, uid: int) -> Caller:
        if uid not in self._peers or self._peers[uid][1] < time.monotonic():
            # The name may have to come from a slow directory server.
            caller = Caller.named(await asyncio.to_thread(_login, uid), self._credentials.settings)
            # These two can read the store anyway.
            caller = caller._replace(is_staff=caller.is_staff or uid in (0, os.geteuid()))
            self._peers[uid] = (caller, time.monotonic() + _LOGIN_KEPT_SECONDS)
        return self._peers[uid][0]


def _login(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"
