"""Running the application on uvicorn."""

import logging
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from loopq.errors import InvalidRequestError
from loopq_worker.http.api import ARRIVED, Api
from loopq_worker.http.app import create_app

# How long a request may go on trying the store before it is a 503, and how long a stop waits for such requests.
RETRY_FOR, GRACE_SECONDS = 2.0, 3
# Longer than the 60 s for which proxies commonly keep a connection, so that we never close one that they are reusing.
KEEP_ALIVE_SECONDS = 75
BACKLOG = 2048
MAX_HEAD_BYTES = 1 << 16


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes any that is free."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        raise InvalidRequestError(f"cannot listen on {host}, port {port}: {error}") from None


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Protocol(HttpToolsProtocol):
    """httptools gathers a request's head, and its trailers, without limit and before any token is checked."""

    _gathered = 0

    def data_received(self, data: bytes) -> None:
        self._gathered += len(data)
        super().data_received(data)
        if self._gathered > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's head is over the limit of {MAX_HEAD_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._gathered = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.scope["state"][ARRIVED] = True
        super().on_message_complete()


class _Server(uvicorn.Server):
    api: Api

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.api.stop()
        await super().shutdown(sockets)


async def serve(api: Api, listener: socket.socket, ready: Callable[[], None] = lambda: None) -> None:
    """Serve until SIGTERM or SIGINT, then close the producer. `ready` is called once those signals stop it cleanly."""
    with suppress(ValueError, OSError):  # each client takes a descriptor, and the usual soft limit is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    config = uvicorn.Config(
        create_app(api),
        http=_Protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.CRITICAL,  # the application logs its own failures, without the request
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    server = _Server(config)
    server.api = api
    # uvicorn raises the signal again once it has stopped, to whichever handler it found.
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, server.handle_exit)
    ready()
    async with api.producer:
        await server.serve([listener])
