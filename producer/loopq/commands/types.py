"""The 11 commands. A class's name is its wire type, and an id that is zero or absent is None."""

from datetime import datetime
from typing import Final, TypeAlias
from uuid import UUID

from msgspec import Struct, field

from loopq.commands.blocks import Block

MACHINE: Final = 0
USER: Final = 1

APPROVE_ONCE: Final = "Approve"
APPROVE_ALWAYS: Final = "Approve always for this workspace"


class Cause(Struct, kw_only=True):
    """What led to a command. The fields are in wire order."""

    session_id: UUID | None = None
    loop_id: UUID | None = None
    turn_id: UUID | None = None
    step_id: UUID | None = None
    command_id: UUID | None = None
    event_id: UUID | None = None
    tool_execution_id: UUID | None = None
    agency: int = MACHINE


class Notification(Struct, kw_only=True):
    """How a background process ended. The fields are in wire order."""

    command_id: UUID | None = None
    session_id: UUID | None = None
    loop_id: UUID | None = None
    process_handle: str = ""
    state: int = 0
    reason: int = 0


class _Header(Struct, kw_only=True):
    command_id: UUID | None = None
    cause: Cause | None = None
    agency: int = MACHINE
    # Decoded as RFC 3339 text, since a datetime cannot hold nanoseconds.
    created_at: datetime | str | None = None


class _Coordinates(_Header, kw_only=True):
    session_id: UUID | None = None
    loop_id: UUID | None = None
    turn_id: UUID | None = None
    step_id: UUID | None = None


class _GateRoute(_Coordinates, kw_only=True):
    gate_id: UUID | None = None
    tool_execution_id: UUID | None = None


class UserInput(_Header, kw_only=True):
    """Work for a loop: steps to run, or content for its driver."""

    blocks: list[Block] = field(default_factory=list)
    no_fold: bool = False
    target_loop_id: UUID | None = None
    background_hand_back: bool = False
    delegate_delivery_phase: str = ""


class SubagentResult(_Coordinates, kw_only=True):
    """A child loop's result. The coordinates are the parent's; the child is `cause.loop_id`."""

    blocks: list[Block] = field(default_factory=list)


class CancelQueuedInput(_Coordinates, kw_only=True):
    """Cancel an input that has not started."""

    target_command_id: UUID | None = None


class CancelDelegateRequest(_Coordinates, kw_only=True):
    """Cancel an input, queued or running."""

    target_command_id: UUID | None = None


class Compact(_Coordinates, kw_only=True):
    """Shorten a loop's transcript."""


class ApproveToolCall(_GateRoute, kw_only=True):
    """Let a waiting step run. `action` is APPROVE_ONCE or APPROVE_ALWAYS."""

    action: str = ""


class DenyToolCall(_GateRoute, kw_only=True):
    """Refuse a waiting step."""


class ProvideUserInput(_GateRoute, kw_only=True):
    """Answer a waiting step's question."""

    answer: str = ""


class Interrupt(_Header, kw_only=True):
    """Cancel the running turn and the queued machine inputs."""


class Shutdown(_Header, kw_only=True):
    """Cancel everything and close the loop."""


class ProcessNotification(_Header, kw_only=True):
    """Record that a background action ended."""

    notification: Notification = field(default_factory=Notification)


Command: TypeAlias = (
    UserInput
    | SubagentResult
    | CancelQueuedInput
    | CancelDelegateRequest
    | Compact
    | ApproveToolCall
    | DenyToolCall
    | ProvideUserInput
    | Interrupt
    | Shutdown
    | ProcessNotification
)
