"""How each struct lies on the wire, worked out from its annotations, for the reader and the writer alike."""

from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias, get_args
from uuid import UUID

from msgspec import Raw, Struct, structs

from loopq.commands.blocks import Block, ImageSource
from loopq.commands.types import Cause, Command, Notification

VERSION = 1
COMMANDS: dict[str, type[Command]] = {cls.__name__: cls for cls in get_args(Command)}
BLOCKS: dict[str, type[Block]] = {cls.__struct_config__.tag: cls for cls in get_args(Block)}

Kind: TypeAlias = Literal["uuid", "u8", "bool", "str", "bytes", "raw", "time", "blocks"] | type[Struct]

_KINDS: dict[Any, Kind] = {
    UUID | None: "uuid",
    int: "u8",
    bool: "bool",
    str: "str",
    bytes | None: "bytes",
    Raw: "raw",
    datetime | str | None: "time",
    list[Block]: "blocks",
    Cause | None: Cause,
    Notification: Notification,
    ImageSource: ImageSource,
}

_ALWAYS_WRITTEN = {
    *("action", "notification", "process_handle", "state", "reason", "tool_use_id"),
    *("Text", "MediaType", "Source", "URL", "Data", "Name", "Signature", "Thinking", "ID", "Input"),
}


class Field(NamedTuple):
    key: str
    attribute: str
    kind: Kind
    default: object
    always: bool  # written even when zero


class Fault(ValueError):
    """A bad value. Each enclosing struct and array adds its part of the path as the error passes through."""

    path = ""

    @classmethod
    def at(cls, step: str, error: ValueError) -> "Fault":
        fault = error if isinstance(error, Fault) else cls(str(error))
        fault.path = step + fault.path
        return fault

    def __str__(self) -> str:
        return f"{self.path.lstrip('.')}: {self.args[0]}"


def fields_of(cls: type[Struct]) -> list[Field]:
    """The fields of a struct, in the order in which they are declared."""
    return [
        Field(field.encode_name, field.name, _KINDS[field.type], field.default, field.encode_name in _ALWAYS_WRITTEN)
        for field in structs.fields(cls)
    ]


def tags_of(cls: type[Struct]) -> dict[str, str | int]:
    """The constant members of a command or block. The structs that have some are the ones with sorted keys."""
    if cls in COMMANDS.values():
        return {"type": cls.__name__, "v": VERSION}
    tag = cls.__struct_config__.tag
    return {} if tag is None else {"type": tag}
