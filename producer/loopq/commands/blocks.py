"""The 8 content blocks."""

from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import Raw, Struct, field

# Decoding gives Raw, and encoding also takes any plain value.
if TYPE_CHECKING:
    RawValue: TypeAlias = Any
else:
    RawValue = Raw

NULL = Raw(b"null")


def _capitalised(name: str) -> str:
    return name.upper() if name in ("id", "url") else name.title().replace("_", "")


class _Block(Struct, kw_only=True, forbid_unknown_fields=True, rename=_capitalised):
    pass


class TextBlock(_Block, kw_only=True, tag="text"):
    text: str = ""


class RefusalBlock(_Block, kw_only=True, tag="refusal"):
    text: str = ""


class ImageSource(Struct, kw_only=True, rename=_capitalised):
    url: str = ""
    data: bytes | None = None


class ImageBlock(_Block, kw_only=True, tag="image"):
    media_type: str = ""
    source: ImageSource = field(default_factory=ImageSource)


class AudioBlock(_Block, kw_only=True, tag="audio"):
    data: bytes | None = None
    media_type: str = ""


class DocumentBlock(_Block, kw_only=True, tag="document"):
    data: bytes | None = None
    media_type: str = ""
    name: str = ""
    text: str = ""


class ThinkingBlock(_Block, kw_only=True, tag="thinking"):
    """`provider_state` is None when absent; `Raw(b"null")` is a null that is written back."""

    thinking: str = ""
    signature: str = ""
    signature_format: str = ""
    provider_state: RawValue = None
    provider_state_format: str = ""


class ToolUseBlock(_Block, kw_only=True, tag="tool_use"):
    """One step: the action's `name`, and its arguments as JSON text in `input`."""

    id: str = ""
    name: str = ""
    input: RawValue = NULL
    provider_state: RawValue = None
    provider_state_format: str = ""


class ToolResultBlock(_Block, kw_only=True, tag="tool_result", rename="lower"):
    tool_use_id: str = ""
    content: "list[Block]" = field(default_factory=list)
    is_error: bool = False


Block: TypeAlias = (
    TextBlock | RefusalBlock | ImageBlock | AudioBlock | DocumentBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock
)
