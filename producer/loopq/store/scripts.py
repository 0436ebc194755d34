"""The Lua scripts, with their includes resolved."""

import os
import re
from functools import cache
from hashlib import sha1

from msgspec import Struct

_FOLDER = os.path.join(os.path.dirname(__file__), "lua")
_INCLUDE = re.compile(r"^--include (\w+)$", re.MULTILINE)


class Script(Struct, frozen=True):
    source: bytes
    sha: str


def _read(name: str, seen: set[str]) -> str:
    def include(match: re.Match[str]) -> str:
        if match[1] in seen:
            return ""
        seen.add(match[1])
        return _read(os.path.join("lib", match[1]), seen)

    with open(os.path.join(_FOLDER, name + ".lua"), encoding="utf-8") as file:
        return _INCLUDE.sub(include, file.read())


@cache
def load(name: str, allow_oom: bool = True) -> Script:
    """With a `#!lua` line, a read-only or full server refuses the script before it has written anything."""
    source = (("#!lua flags=allow-oom\n" if allow_oom else "#!lua\n") + _read(name, set())).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())
