"""A question about one job, and how to put it to the daemon."""

from __future__ import annotations

import http.client
import socket
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import msgspec
import polars as pl
from msgspec import Meta

from queuewise.errors import PredictionError, ServiceError
from queuewise.readers.slurm import sbatch

ROUTE = "/api/v1/predict"
SIMILAR_JOBS = pl.Schema(
    dict.fromkeys(("job_id", "name", "state"), pl.String())
    | dict.fromkeys(("cpus", "limit_seconds", "run_seconds", "queued_seconds"), pl.Int64())
)
_TIMEOUT_SECONDS = 10
_Text = Annotated[str, Meta(max_length=1024)]


class Question(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A job, in the job table's terms. A missing queue, limit or memory is assumed."""

    name: _Text | None = None
    account: _Text | None = None
    queue: _Text | None = None
    limit_seconds: Annotated[int, Meta(ge=0, le=10**11)] | None = None
    cpus_requested: Annotated[int, Meta(ge=1, le=10**8)] = 1
    gpus: Annotated[int, Meta(ge=0, le=10**8)] = 0
    memory_bytes: Annotated[int, Meta(ge=0, le=2**62, description="For the whole job.")] | None = None
    nodes: Annotated[int, Meta(ge=1, le=10**8, description="Exactly so many.")] | None = None
    exclusive: Annotated[bool, Meta(description="It shares its nodes with no other job.")] = False
    least_seconds: Annotated[int, Meta(ge=0, le=10**11, description="As --time-min.")] | None = None
    deferred: Annotated[bool, Meta(description="It has a begin time or a dependency.")] = False
    qos: _Text | None = None
    reservation: _Text | None = None
    cluster: _Text | None = None
    username: Annotated[_Text, Meta(description="Only staff may name someone else.")] | None = None
    explain: Annotated[bool, Meta(description="Add reasons and similar_jobs, which takes longer.")] = False

    @classmethod
    def of(cls, options: sbatch.Options, **others: Any) -> Question:
        """From sbatch's options, by their long names."""
        if "," in options.get("clusters", ""):
            raise PredictionError("--clusters names several. Ask for one at a time.")
        request = sbatch.as_request(options)._asdict()
        texts = {
            name: text.encode(errors="replace").decode() for name, text in request.items() if isinstance(text, str)
        }
        return cls(**request, cluster=options.get("clusters"), **others).but(**texts)

    def but(self, **changes: Any) -> Question:
        return msgspec.structs.replace(self, **changes)


def ask_daemon(path: Path, question: Question) -> dict[str, Any]:
    reply = call_daemon(path, ROUTE, msgspec.json.encode(question), _TIMEOUT_SECONDS)
    if not isinstance(reply, dict) or "warnings" not in reply:
        raise ServiceError(f"{path}: this is not queuewise's daemon.")
    return reply


def call_daemon(path: Path, route: str, body: bytes | None, timeout_seconds: float) -> Any:
    """Send a GET, or with a body a POST, over the daemon's socket, and return the decoded answer."""
    try:
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(timeout_seconds)
            connection.sock.connect(str(path))
            connection.request("GET" if body is None else "POST", route, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            reply = msgspec.json.decode(response.read())
    except (OSError, http.client.HTTPException, msgspec.DecodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ServiceError(f"{path}: the daemon does not answer: {cause}. Is `queuewise serve` running?") from error
    if response.status != http.HTTPStatus.OK:
        detail = reply.get("detail") if isinstance(reply, dict) else None
        raise ServiceError(str(detail or f"{path}: this is not queuewise's daemon."))
    return reply
