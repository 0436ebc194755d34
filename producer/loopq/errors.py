"""The errors that loopq raises."""


class LoopqError(Exception):
    """The base of every error that loopq raises."""
