"""Why a command could not be read, written or accepted."""

from loopq.errors import LoopqError


class CommandError(LoopqError):
    """The base of every error about a command's form."""


class CommandDecodeError(CommandError):
    """The input is not JSON, or does not follow the wire format."""


class CommandEncodeError(CommandError):
    """A Python value has no form on the wire."""


class CommandLimitError(CommandError):
    """The command is too large."""


class UnknownCommandTypeError(CommandError):
    """`type` is missing, or names none of the 11 commands."""


class CommandValidationError(CommandError):
    """A well-formed command breaks a rule. `rule` is `must be set` or `is invalid`."""

    def __init__(self, command: str, field: str, rule: str) -> None:
        super().__init__(command, field, rule)
        self.command = command
        self.field = field
        self.rule = rule

    def __str__(self) -> str:
        return f"{self.command}: {self.field} {self.rule}"


class ProcessLifecycleValidationError(CommandValidationError):
    """The `notification` of a ProcessNotification breaks a rule."""
