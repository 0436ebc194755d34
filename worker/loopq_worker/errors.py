"""The reasons for which a worker does not start."""

from loopq.errors import LoopqError


class ConfigError(LoopqError):
    """A bindings file, a protocol document or `loopq.toml` is refused. The message names the file and the member."""


class NoLocalExecutor(LoopqError):
    """A protocol declares an action that its bindings file does not bind."""


class CommandUnconfined(LoopqError):
    """This host cannot sandbox actions, and nobody opted in to running them unconfined."""
