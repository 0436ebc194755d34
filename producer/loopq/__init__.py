"""A Redis queue for side effects: in order, behind approvals, never twice."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loopq.actions import Context, Refuse, action, progress
    from loopq.errors import (
        AmbiguousIdError,
        CommandRouteMismatchError,
        CursorExpiredError,
        DeliveryTransitionError,
        IdempotencyCollisionError,
        InvalidRequestError,
        LoopFullError,
        LoopqError,
        NotFoundError,
        StoreError,
        StoreFullError,
        TransportError,
        WaitTimeoutError,
    )
    from loopq.handles import Loop, Session
    from loopq.producer import AsyncProducer, Producer
    from loopq.records import Event, Gate, Grant, LogLine, LoopInfo, Message, Outcome, Schedule, Status, Step
    from loopq.scheduling import ScheduledReceipt
    from loopq.sending import Receipt

__version__ = "0.2.0"

__all__ = [
    "AmbiguousIdError",
    "AsyncProducer",
    "CommandRouteMismatchError",
    "Context",
    "CursorExpiredError",
    "DeliveryTransitionError",
    "Event",
    "Gate",
    "Grant",
    "IdempotencyCollisionError",
    "InvalidRequestError",
    "LogLine",
    "Loop",
    "LoopFullError",
    "LoopInfo",
    "LoopqError",
    "Message",
    "NotFoundError",
    "Outcome",
    "Producer",
    "Receipt",
    "Refuse",
    "Schedule",
    "ScheduledReceipt",
    "Session",
    "Status",
    "Step",
    "StoreError",
    "StoreFullError",
    "TransportError",
    "WaitTimeoutError",
    "action",
    "progress",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Names load on first use, cheapest module first, so that an action's process never imports redis.
        if name in __all__:
            for module in ("errors", "actions", "records", "producer", "scheduling"):
                if hasattr(found := import_module(f"loopq.{module}"), name):
                    return globals().setdefault(name, getattr(found, name))
        raise AttributeError(f"module 'loopq' has no attribute {name!r}")
