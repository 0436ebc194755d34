"""Durations as people write them, in settings and on the command line."""

import re

from loopq_worker.errors import ConfigError

UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
DURATION = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?) ?([smhd]?)")
DURATION_FORMS = 'a number of seconds, or text such as "90s", "10m", "24h" or "7d"'


def parse_duration(text: str) -> float:
    """Returns the seconds in "90", "90s", "10m", "1.5h" or "7d". Raises ConfigError for anything else."""
    match = DURATION.fullmatch(text.strip())
    if not match:
        raise ConfigError(f"{text[:100]!r} is not a duration: write {DURATION_FORMS}")
    return float(match[1]) * UNIT_SECONDS[match[2] or "s"]
