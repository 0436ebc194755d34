"""Wire times: RFC 3339 with nanoseconds and the writer's offset."""

import re
from datetime import UTC, datetime

_TIME = r"(\d{4}-\d\d-\d\dT(?:[01]\d|2[0-3]):\d\d:\d\d)(?:(\.\d{1,9})\d*)?(Z|[+-]\d\d:[0-5]\d)"
_ZERO = datetime.min.replace(tzinfo=UTC)


def canonical_time(text: str) -> str | None:
    """Give the wire's spelling of a time, or None for the zero time. Raises ValueError."""
    match = re.fullmatch(_TIME, text, re.ASCII)
    if match is None:
        raise ValueError("expected a time with a zone, such as 2030-01-31T12:00:00Z or 2030-01-31T12:00:00.5+02:00")
    clock, fraction, zone = match.groups("")
    fraction = fraction.rstrip("0").rstrip(".")
    if datetime.fromisoformat(clock + zone) == _ZERO and not fraction:
        return None
    return clock + fraction + ("Z" if zone[1:] == "00:00" else zone)
