"""The one retry policy, and the line between a transport failure and every other kind."""

from __future__ import annotations

import time
from collections.abc import Callable

from redis import exceptions

from loopq.errors import LoopqError, StoreError, StoreFullError, TransportError
from loopq.store.flow import Flow, NotSent, Sleep, T

FIRST_PAUSE = 0.02
LONGEST_PAUSE = 0.5

_NOT_RUN = (
    exceptions.BusyLoadingError,
    exceptions.ReadOnlyError,
    exceptions.ClusterDownError,
    exceptions.TryAgainError,
    exceptions.AskError,
)
_NOT_RUN_CODES = ("BUSY", "NOREPLICAS", "UNBLOCKED")


class Transient(Exception):
    """A transport failure. `delivered` is false when the server certainly did not run the command."""

    def __init__(self, message: str, delivered: bool = False) -> None:
        super().__init__(message)
        self.delivered = delivered


def classify(error: Exception, label: str) -> Transient | LoopqError:
    cause = error.__cause__ if isinstance(error, NotSent) else error
    if isinstance(cause, exceptions.AuthenticationError | exceptions.AuthorizationError):
        return StoreError(f"{label} refused the user name or password")
    if isinstance(cause, exceptions.OutOfMemoryError):
        return StoreFullError(f"{label} is at maxmemory")
    code = getattr(cause, "status_code", None)
    if isinstance(cause, _NOT_RUN) or code in _NOT_RUN_CODES:
        return Transient(str(cause))
    if "CERTIFICATE_VERIFY_FAILED" in str(cause):
        return StoreError(f"the certificate of {label} is not trusted; name its authority with ssl_ca_certs: {cause}")
    if isinstance(cause, exceptions.ConnectionError | exceptions.TimeoutError | OSError):
        return Transient(str(cause) or "timed out", delivered=cause is error)
    if code == "FORMAT":
        return newer_format(label, str(cause).split()[1])
    return StoreError(f"{label} answered: {cause}")


def newer_format(label: str, version: object) -> StoreError:
    return StoreError(f"{label} holds data in format {version}, which is newer than this loopq reads: upgrade loopq")


def retrying(attempt: Callable[[], Flow[T]], patience: float, label: str, on_retry: Callable[[], None]) -> Flow[T]:
    """Run `attempt` until it meets no transport failure, for at most about `patience` seconds."""
    began = time.monotonic()
    try:
        return (yield from attempt())
    except Transient as error:
        failure = error

    import tenacity  # only a failure pays for it

    pauses: list[float] = []
    policy = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Transient),
        wait=tenacity.wait_random_exponential(FIRST_PAUSE, LONGEST_PAUSE),
        stop=tenacity.stop_before_delay(patience - (time.monotonic() - began)),
        sleep=pauses.append,  # the runner does the sleeping
        reraise=True,
    )
    try:
        for trial in policy:
            with trial:
                if not pauses:
                    raise failure
                yield Sleep(pauses.pop())
                on_retry()
                return (yield from attempt())
    except Transient as error:
        failure = error
    raise TransportError(f"cannot reach {label}: {failure}") from None
