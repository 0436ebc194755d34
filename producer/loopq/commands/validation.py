"""The rules that a well-formed command must also follow."""

import re
from uuid import UUID

from loopq.commands import types
from loopq.commands.errors import CommandEncodeError, CommandValidationError, ProcessLifecycleValidationError
from loopq.commands.types import APPROVE_ALWAYS, APPROVE_ONCE, MACHINE, USER, Command

_REQUIRED = "must be set"
_INVALID = "is invalid"

_COMMAND = ("command_id", "CommandID")
_SESSION = ("session_id", "SessionID")
_LOOP = ("loop_id", "LoopID")
_TARGET = ("target_command_id", "TargetCommandID")
_EXECUTION = ("tool_execution_id", "ToolExecutionID")

_REQUIRED_IDS = {
    types.UserInput: [_COMMAND],
    types.SubagentResult: [_COMMAND, _LOOP],
    types.CancelQueuedInput: [_COMMAND, _SESSION, _LOOP, _TARGET],
    types.CancelDelegateRequest: [_COMMAND, _SESSION, _LOOP, _TARGET],
    types.Compact: [_COMMAND, _SESSION, _LOOP],
    types.ApproveToolCall: [_COMMAND, _LOOP, _EXECUTION],
    types.DenyToolCall: [_COMMAND, _LOOP, _EXECUTION],
    types.ProvideUserInput: [_COMMAND, _LOOP, _EXECUTION],
    types.Interrupt: [_COMMAND],
    types.Shutdown: [_COMMAND],
    types.ProcessNotification: [_COMMAND],
}

# (state, reason). Reasons 6 and 8 are runner shutdown and output limit.
_ENDINGS = (
    (3, 1),  # exited
    (4, 7),  # failed
    (5, 2),  # timed out
    (6, 3),  # interrupted
    *((7, reason) for reason in (4, 6, 8)),  # terminated
    *((8, reason) for reason in (5, 6, 8)),  # killed
    (9, 9),  # lost on restore
)


def validate_command(command: Command) -> None:
    """Raise CommandValidationError for the first rule that `command` breaks."""
    required = _REQUIRED_IDS.get(type(command))
    if required is None:
        raise CommandEncodeError(f"expected one of the 11 commands, got {type(command).__name__}")
    for attribute, field in required:
        if not _is_set(getattr(command, attribute)):
            raise CommandValidationError(type(command).__name__, field, _REQUIRED)
    if isinstance(command, types.UserInput):
        _validate_delivery(command)
    elif isinstance(command, types.Compact) and command.agency not in (MACHINE, USER):
        raise CommandValidationError("Compact", "Agency", _INVALID)
    elif isinstance(command, types.ApproveToolCall) and command.action not in (APPROVE_ONCE, APPROVE_ALWAYS):
        raise CommandValidationError("ApproveToolCall", "Action", _INVALID)
    elif isinstance(command, types.ProcessNotification):
        _validate_notification(command)


def _is_set(value: object) -> bool:
    return isinstance(value, UUID) and value.int != 0


def _validate_delivery(command: types.UserInput) -> None:
    phase, hand_back = command.delegate_delivery_phase, command.background_hand_back
    by_machine = command.agency == MACHINE
    if hand_back and not by_machine:
        raise CommandValidationError("UserInput", "BackgroundHandBack", _INVALID)
    if phase and not (phase in ("intent", "fallback_queued") and by_machine):
        raise CommandValidationError("UserInput", "DelegateDeliveryPhase", _INVALID)
    if ((command.no_fold and by_machine) or hand_back or phase) and not _is_set(command.target_loop_id):
        raise CommandValidationError("UserInput", "TargetLoopID", _REQUIRED)
    if hand_back and not (command.no_fold or phase):
        raise CommandValidationError("UserInput", "BackgroundHandBack", _INVALID)


def _validate_notification(command: types.ProcessNotification) -> None:
    notification, name = command.notification, "ProcessNotification"
    if not isinstance(notification, types.Notification) or notification.command_id != command.command_id:
        raise CommandValidationError(name, "Notification", _INVALID)
    for field in ("session_id", "loop_id"):
        if not _is_set(getattr(notification, field)):
            raise ProcessLifecycleValidationError(name, field, _REQUIRED)
    handle = notification.process_handle
    if not (isinstance(handle, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,128}", handle)):
        raise ProcessLifecycleValidationError(name, "process_handle", _INVALID)
    if (notification.state, notification.reason) not in _ENDINGS:
        raise ProcessLifecycleValidationError(name, "state_reason", _INVALID)
