"""The Lua scripts, with their directives resolved.

`--include NAME` stands for lib/NAME.lua, the first time. `--scope` makes the rest of the script the body of an inner
function. A script makes its functions anew at every call, and Lua searches a list for each outer local that one of them
uses. Within a scope, that search is made once for each local before it. A scope can use at most 60 of those.
"""

import os
import re
from functools import cache
from hashlib import sha1

from msgspec import Struct

_FOLDER = os.path.join(os.path.dirname(__file__), "lua")
_INCLUDE = re.compile(r"^--include (\w+)$", re.MULTILINE)
_SCOPE = re.compile(r"^--scope$", re.MULTILINE)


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
    body, scopes = _SCOPE.subn("return (function()", _read(name, set()))
    source = (("#!lua flags=allow-oom\n" if allow_oom else "#!lua\n") + body + "end)()\n" * scopes).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())
