"""The ASGI application: every route, behind the headers that every reply carries."""

from collections.abc import Awaitable
from functools import cache

import msgspec
from starlette import types
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from loopq_worker.http import control, monitoring, openapi, reading, sending, streams
from loopq_worker.http.api import Api, Call
from loopq_worker.http.endpoints import Endpoint, declared, endpoint
from loopq_worker.http.problems import plain_problem, problem_response
from loopq_worker.runtime.logs import log

POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEADERS = [
    (b"content-security-policy", POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


def create_app(api: Api) -> types.ASGIApp:
    routes: list[BaseRoute] = [*declared(sending, reading, control, streams, monitoring)]

    @cache
    def description() -> bytes:
        return msgspec.json.encode(openapi.document([route for route in routes if isinstance(route, Endpoint)]))

    @endpoint("GET", "/openapi.json")
    async def describe(call: Call) -> msgspec.Raw:
        """This document."""
        return msgspec.Raw(description())

    routes.append(describe)

    async def unrouted(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        response = problem_response(plain_problem(error.status_code, "/openapi.json lists the routes"))
        if error.status_code == 405:  # Starlette names the methods of only the first route with this path
            same = [each for each in routes if isinstance(each, Route) and each.path_regex.match(request.scope["path"])]
            response.headers["allow"] = ", ".join(sorted({name for each in same for name in each.methods or ()}))
        return response

    app = Starlette(routes=routes, exception_handlers={HTTPException: unrouted, Exception: _crashed})
    app.state.api, app.router.redirect_slashes = api, False

    async def guarded(scope: types.Scope, receive: types.Receive, send: types.Send) -> None:
        def send_guarded(message: types.Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            return send(message)

        # Route on the path as it was sent, so that a name may hold an escaped slash. Endpoints unescape their parts.
        scope["path"] = scope["raw_path"].decode("latin-1")
        await app(scope, receive, send_guarded)

    return guarded


async def _crashed(request: Request, error: Exception) -> Response:
    log.error("request_failed", route=getattr(request.scope.get("endpoint"), "__name__", None), exc_info=error)
    return problem_response(plain_problem(500, "the server's log has the cause"))
