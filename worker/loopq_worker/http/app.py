"""The ASGI application: every route, behind the headers that every reply carries."""

from collections.abc import Awaitable
from functools import cache

import msgspec
from starlette import types
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, Router

from loopq_worker.http import control, dashboard, monitoring, openapi, reading, sending, streams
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
    routes: list[BaseRoute] = [*declared(sending, reading, control, streams, monitoring), *dashboard.routes(api)]

    @cache
    def description() -> bytes:
        return msgspec.json.encode(openapi.document([route for route in routes if isinstance(route, Endpoint)]))

    @endpoint("GET", "/openapi.json")
    async def describe(call: Call) -> msgspec.Raw:
        """This document."""
        return msgspec.Raw(description())

    routes.append(describe)

    router = Router(routes, redirect_slashes=False)

    def unrouted(scope: types.Scope, status: int) -> Response:
        response = problem_response(plain_problem(status, "/openapi.json lists the routes"))
        if status == 405:  # Starlette names the methods of only the first route with this path
            same = [each for each in routes if isinstance(each, Route) and each.path_regex.match(scope["path"])]
            same = [each for each in same if each.path == same[0].path]
            response.headers["allow"] = ", ".join(sorted({name for each in same for name in each.methods or ()}))
        return response

    async def app(scope: types.Scope, receive: types.Receive, send: types.Send) -> None:
        started = False

        def send_guarded(message: types.Message) -> Awaitable[None]:
            nonlocal started
            if not started:
                started, message["headers"] = True, [*message["headers"], *HEADERS]
            return send(message)

        # Route on the path as it was sent, so that a name may hold an escaped slash. Endpoints unescape their parts.
        scope["app"], scope["path"] = api, scope["raw_path"].decode("latin-1")
        try:
            await router.app(scope, receive, send_guarded)
        except HTTPException as error:
            await unrouted(scope, error.status_code)(scope, receive, send_guarded)
        except Exception:
            log.exception("request_failed", route=getattr(scope.get("endpoint"), "__name__", None))
            if not started:
                failed = problem_response(plain_problem(500, "the server's log has the cause"))
                await failed(scope, receive, send_guarded)

    return app
