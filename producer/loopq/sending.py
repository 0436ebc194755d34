"""Sending requests, and the receipts that they get."""

import getpass
import os
import time
from collections.abc import Callable, Iterable
from typing import Generic
from uuid import UUID

from loopq.commands import Command
from loopq.errors import InvalidRequestError, LoopqError, StoreFullError, TransportError
from loopq.operations import Bound, R, listing, operation
from loopq.records import LogLine, Outcome
from loopq.requests import Request, Route, routed_request
from loopq.store import admission, feed, queries
from loopq.store.admission import Admitted
from loopq.store.flow import Flow

# A chunk is sent when it has this many items or bytes, or when an item arrives and the first is this old.
CHUNK, CHUNK_BYTES, CHUNK_SECONDS = 1000, 4 << 20, 0.1


class Receipt(Bound[R]):
    """Proof that a command was admitted.

    `duplicate` is true when an earlier call admitted it. `served` is false when no worker serves its protocol, so
    that it waits until one does.
    """

    __slots__ = ("_runner", "command_id", "duplicate", "loop_id", "protocol", "sequence", "served", "session_id")

    def __init__(self, runner: R, admitted: Admitted) -> None:
        request = admitted.request
        assert request.session_id
        self._runner = runner
        self.command_id: UUID = request.command_id
        self.session_id: UUID = request.session_id
        self.loop_id: UUID | None = request.loop_id
        self.protocol: str | None = admitted.protocol
        self.sequence: int = admitted.sequence
        self.duplicate: bool = admitted.duplicate
        self.served: bool = admitted.served

    def __repr__(self) -> str:
        return f"Receipt({self.command_id}, duplicate={self.duplicate}, served={self.served})"

    @operation
    def wait(self, timeout: float | None = None) -> Flow[Outcome]:
        """The command's outcome, whatever its status. Raises WaitTimeoutError after `timeout` seconds."""
        return queries.wait(self._runner.store, self.command_id, self.session_id, timeout)

    @listing(LogLine)
    def logs(self, *, after: str = feed.START) -> Flow[None]:
        """The lines that the command's actions write to stderr, as they come, until it ends."""
        store = self._runner.store
        view = yield from queries.find_command(store, self.command_id, self.session_id)
        yield from feed.command_logs(store, after, view, True)


class Sender(Generic[R]):
    """What a producer and its handles share."""

    def __init__(self, runner: R, max_backlog: int) -> None:
        self.runner: R = runner
        self.store = runner.store
        self._max_backlog = max_backlog

    def send(self, request: Request | LoopqError) -> Flow[Receipt[R]]:
        (verdict,) = yield from admission.admit(self.store, (request,), self._max_backlog)
        if isinstance(verdict, LoopqError):
            raise verdict
        return Receipt(self.runner, verdict)

    def control(self, command: Command, route: Route, by: str | None) -> Flow[Receipt[R]]:
        return self.send(routed_request(command, route, who(by)))

    def send_chunks(
        self, requests: Iterable[Request | LoopqError], take: Callable[[list[Receipt[R] | LoopqError]], Flow[None]]
    ) -> Flow[None]:
        """Send in order. Once the store has failed nothing more is sent, so that nothing overtakes an unsent item."""
        failure: LoopqError | None = None

        def flush(chunk: list[Request | LoopqError]) -> Flow[None]:
            nonlocal failure
            if failure:
                return (yield from take([admission.unsent(r, failure) if isinstance(r, Request) else r for r in chunk]))
            verdicts = yield from admission.admit(self.store, chunk, self._max_backlog)
            failure = next((v for v in verdicts if isinstance(v, TransportError | StoreFullError)), None)
            yield from take([Receipt(self.runner, v) if isinstance(v, Admitted) else v for v in verdicts])

        chunk: list[Request | LoopqError] = []
        size, due, items = 0, 0.0, iter(requests)
        while True:
            try:
                request = next(items)
            except StopIteration:
                return (yield from flush(chunk))
            except Exception:
                yield from flush(chunk)  # what was taken before the iterable failed is not dropped
                raise
            if isinstance(request, Request):
                size += len(request.payload)
            elif not isinstance(request, LoopqError):
                request = InvalidRequestError(f"expected what request() gives, not {type(request).__name__}")
            now = time.monotonic()
            due = due if chunk else now + CHUNK_SECONDS
            chunk.append(request)
            if len(chunk) >= CHUNK or size >= CHUNK_BYTES or now > due:
                yield from flush(chunk)
                chunk, size = [], 0


def who(by: str | None) -> str:
    """Who a decision is recorded under: the given name, else this process's user and host."""
    if by is not None:
        if not isinstance(by, str) or not 0 < len(by) <= 200 or not by.isprintable():
            raise InvalidRequestError("`by` is a name of 1 to 200 printable characters")
        return by
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())  # containers often run as a user with no name
    return f"{user}@{os.uname().nodename}"
