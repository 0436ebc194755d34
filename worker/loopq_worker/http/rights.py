"""The scopes that a wire command needs. What is not listed as less needs `admin`."""

from loopq.commands import MACHINE, ApproveToolCall, Command, DenyToolCall, ProvideUserInput, UserInput
from loopq.requests import first_attempt
from loopq_worker.http.tokens import ADMIN, APPROVE, SUBMIT, Scope

# A person's message starts work, and can also deny the gate at which its loop waits.
SPEAK: tuple[Scope, ...] = (SUBMIT, APPROVE)


def needed_for(command: Command) -> tuple[tuple[Scope, ...], str]:
    """The scopes, and what to call the command in a refusal."""
    if isinstance(command, ApproveToolCall | DenyToolCall | ProvideUserInput):
        return (APPROVE,), type(command).__name__
    if not isinstance(command, UserInput):
        return (ADMIN,), type(command).__name__
    if command.background_hand_back:  # it ends in a SubagentResult to a loop of the sender's choice
        return (ADMIN,), "a UserInput with background_hand_back"
    if first_attempt(command) != command.command_id:  # its steps would carry another command's idempotency keys
        return (ADMIN,), "a resubmission"
    if command.agency != MACHINE:
        return SPEAK, "a UserInput with user agency"
    return (SUBMIT,), "UserInput"
