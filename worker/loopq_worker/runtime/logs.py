"""The worker's own log: readable on a terminal, JSON elsewhere."""

import logging
import sys
from typing import Any

import structlog

log: Any = structlog.get_logger()


def configure(level: str, as_json: bool) -> None:
    # The console renderer quotes values, so that an action's output cannot drive the terminal.
    render: list[Any] = (
        [structlog.processors.format_exc_info, structlog.processors.JSONRenderer(default=str)]
        if as_json or not sys.stderr.isatty()
        else [structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=structlog.dev.plain_traceback)]
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso"), *render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
