"""Records made ready for a browser. Users' JSON travels as text, since JavaScript would round its numbers."""

from typing import Any

import msgspec
from msgspec import Raw, Struct, structs

from loopq.commands import (
    Block,
    RefusalBlock,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
    unmarshal_blocks,
)
from loopq.records import Outcome, Step

BRIEF_CHARS = 300


class _StoredStep(Step):
    report: Raw = Raw()


class _StoredMessage(Struct):
    role: str
    blocks: Raw


def brief(outcome: Outcome) -> Outcome:
    """For a row of a list."""
    long = len(outcome.message) > BRIEF_CHARS
    return structs.replace(outcome, message=outcome.message[:BRIEF_CHARS] + "…") if long else outcome


def step(record: str) -> dict[str, Any]:
    stored = msgspec.json.decode(record, type=_StoredStep)
    return structs.asdict(stored) | {"report": str(stored.report, "utf-8") or None}


def block(each: Block) -> dict[str, Any]:
    """Media is named and not sent."""
    shown: dict[str, Any] = {"type": each.__struct_config__.tag}
    match each:
        case TextBlock() | RefusalBlock():
            shown["text"] = each.text
        case ThinkingBlock():
            shown["text"] = each.thinking
        case ToolUseBlock():
            shown |= {"action": each.name, "arguments": str(each.input, "utf-8")}
        case ToolResultBlock():
            shown |= {"failed": each.is_error, "content": [block(inner) for inner in each.content]}
        case _:
            shown["media_type"] = each.media_type
    return shown


def message(line: bytes | None) -> dict[str, Any]:
    if line is None:
        return {"role": None, "blocks": []}
    stored = msgspec.json.decode(line, type=_StoredMessage)
    return {"role": stored.role, "blocks": [block(each) for each in unmarshal_blocks(bytes(stored.blocks))]}
