"""The routes of the dashboard, and of the same results as JSON."""

from __future__ import annotations

import asyncio
import gzip
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any

from fastapi import FastAPI, Request, Response

from queuewise.dashboard import METRICS, Answer
from queuewise.dashboard.page import Audience, LivePage, Page
from queuewise.dashboard.pages import PAGES
from queuewise.dashboard.parameters import Query, parse
from queuewise.errors import NotFoundError
from queuewise.query.access import Caller
from queuewise.server import description, responses
from queuewise.server.answers import Answers
from queuewise.server.turns import Turns
from queuewise.views import dashboard
from queuewise.views.dashboard.metrics import gauges
from queuewise.workflows.daemon.serving import Service
from queuewise.workflows.prediction.asking import Question

OPEN_PATHS = {f"/static/{name}" for name in dashboard.ASSETS}


def add_result_routes(app: FastAPI, service: Service, explaining: Turns) -> None:
    answers = Answers(service.site)

    def predict(caller: Caller, question: Question) -> dict[str, Any]:
        return service.predict(caller, question).as_json()

    def endpoint(name: str, is_page: bool) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            page, caller = PAGES[name], request.state.caller
            page.audience.require(caller)
            query = parse(page.parameters, [*request.query_params.multi_items(), *request.path_params.items()])
            if isinstance(page, LivePage):
                async with explaining.taken_by(caller):
                    content = await asyncio.to_thread(page.view, query, caller, partial(predict, caller))
                return responses.as_page(request, name, content, content.status)
            return responses.from_gzipped(request, await answers.gzipped(caller, name, query, is_page=is_page))

        return respond

    @app.get("/", include_in_schema=False)
    async def root(request: Request) -> Response:
        return await endpoint(responses.page_at(request), is_page=True)(request)

    for name, page in PAGES.items():
        app.get(page.path, include_in_schema=False)(endpoint(name, is_page=True))
        if isinstance(page, Page) and page.api_path:
            summary, described = page.api_summary or f"The JSON of `queuewise {name}`", description.of_result(page)
            app.get(page.api_path, operation_id=name, summary=summary, openapi_extra=described)(
                endpoint(name, is_page=False)
            )

    @app.get("/metrics", operation_id="metrics", openapi_extra=description.METRICS)
    async def metrics(request: Request) -> Response:
        """For Prometheus. Staff only."""
        Audience.STAFF.require(request.state.caller)
        stored = await answers.gzipped(request.state.caller, METRICS, Query(), is_page=False)
        context = service.state.context() if service.state else {}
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
        return responses.from_gzipped(request, Answer(body, dashboard.ASSETS[name], {"Cache-Control": "max-age=86400"}))


@cache
def _gzipped_asset(name: str) -> bytes:
    return gzip.compress(dashboard.asset(name).encode(), 5)
