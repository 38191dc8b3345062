"""The routes of the dashboard, and of the same results as JSON."""

from __future__ import annotations

import asyncio
import gzip
from collections.abc import Awaitable, Callable
from functools import cache

from fastapi import FastAPI, Request, Response

from queuewise.errors import NotFoundError, QueuewiseError
from queuewise.query.access import require_staff
from queuewise.server import description, responses
from queuewise.server.answers import Answers
from queuewise.views import dashboard
from queuewise.views.dashboard import forms
from queuewise.views.dashboard.metrics import gauges
from queuewise.workflows.daemon.serving import Service
from queuewise.workflows.dashboard import asks
from queuewise.workflows.prediction.asking import Question

OPEN_PATHS = {f"/static/{name}" for name in dashboard.ASSETS}
PAGES: dict[str, type[asks.Query]] = {
    **{"overview": asks.Filtered, "efficiency": asks.Efficiency, "findings": asks.Listed, "usage": asks.Usage},
    **{"io": asks.Io, "behavior": asks.Filtered, "job": asks.Job, "whatif": asks.WhatIf, "rule": asks.Rule},
}
_API = {name: f"/api/v1/{name}" for name in ("efficiency", "findings", "usage", "io", "behavior")} | {
    "job": "/api/v1/jobs/{job_id}"
}


def add_result_routes(app: FastAPI, service: Service) -> None:
    answers = Answers(service.site)

    def endpoint(name: str, is_page: bool) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            if name in dashboard.FOR_STAFF:
                require_staff(request.state.caller)
            query = asks.parse(PAGES[name], [*request.query_params.multi_items(), *request.path_params.items()])
            return responses.from_gzipped(
                request, await answers.gzipped(request.state.caller, name, query, is_page=is_page)
            )

        return respond

    for name in PAGES:
        app.get("/" if name == "overview" else f"/{name}", include_in_schema=False)(endpoint(name, is_page=True))
    for name, path in _API.items():
        described = description.of_result(name, PAGES[name])
        app.get(path, operation_id=name, summary=f"The JSON of `queuewise {name}`", openapi_extra=described)(
            endpoint(name, is_page=False)
        )

    @app.get("/predict", include_in_schema=False)
    async def predict(request: Request) -> Response:
        caller, given = (
            request.state.caller,
            asks.given(asks.parse(asks.Prediction, request.query_params.multi_items())),
        )
        options = {name.replace("_", "-"): value for name, value in given.items() if name != "user"}
        try:
            question = Question.of(options, username=given.get("user"), explain=True)
            reply = (await asyncio.to_thread(service.predict, caller, question)).as_json() if given else None
        except QueuewiseError as error:
            return responses.as_page(
                request, "predict", forms.prediction(given, caller.is_staff, str(error)), responses.status_of(error)
            )
        return responses.as_page(request, "predict", forms.prediction(given, caller.is_staff, reply), 200)

    @app.get("/metrics", operation_id="metrics", openapi_extra=description.METRICS)
    async def metrics(request: Request) -> Response:
        """For Prometheus. Staff only."""
        require_staff(request.state.caller)
        stored = await answers.gzipped(request.state.caller, "metrics", asks.Query(), is_page=False)
        context = service.outlook.context() if service.outlook else {}
        own = {
            "predicting": ("1 if the daemon can predict.", service.status == "ok"),
            "model_version": ("The model in use.", context.get("model_version")),
            "queue_age_seconds": ("The age of what is known of the queue.", context.get("queue_age_seconds")),
        }
        return Response(gzip.decompress(stored.body) + gauges(own), 200, responses.HEADERS, stored.media_type)

    @app.get("/static/{name}", include_in_schema=False)
    async def static(request: Request, name: str) -> Response:
        if name not in dashboard.ASSETS:
            raise NotFoundError("There is no such file.")
        body = await asyncio.to_thread(_gzipped_asset, name)
        return responses.from_gzipped(
            request, asks.Answer(body, dashboard.ASSETS[name], {"Cache-Control": "max-age=86400"})
        )


@cache
def _gzipped_asset(name: str) -> bytes:
    return gzip.compress(dashboard.asset(name).encode(), 5)
