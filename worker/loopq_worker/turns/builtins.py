"""The actions that loopq itself offers a driver."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from loopq_worker.config.settings import HostSettings

ASK, DELEGATE = "loopq.ask", "loopq.delegate"

Text = Annotated[str, Meta(min_length=1)]


class Ask(Struct, forbid_unknown_fields=True):
    question: Text


class Delegate(Struct, forbid_unknown_fields=True):
    protocol: str
    text: Text | None = None
    action: Text | None = None
    arguments: Raw = Raw(b"{}")
    wait: bool = True

    def __post_init__(self) -> None:
        if (self.text is None) == (self.action is None):
            raise ValueError("give either text or an action")


read_ask = msgspec.json.Decoder(Ask).decode
read_delegate = msgspec.json.Decoder(Delegate).decode


def _schema(required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": [required], "additionalProperties": False}


def describe(settings: HostSettings, depth: int) -> list[dict[str, Any]]:
    """As the driver reads them."""
    actions = [
        {
            "name": ASK,
            "description": "Ask the user a question, and wait for the answer.",
            "arguments": _schema("question", question={"type": "string"}),
            "status": "admissible",
        }
    ]
    if settings.delegates:
        arguments = _schema(
            "protocol",
            protocol={"type": "string", "enum": settings.delegates},
            text={"type": "string", "description": "The task, for that protocol's own agent."},
            action={"type": "string", "description": "Instead of text: one action of that protocol."},
            arguments={"type": "object", "description": "That action's arguments."},
            wait={"type": "boolean", "description": "If false, go on; the result comes later as a message."},
        )
        status = "admissible" if depth < settings.max_depth else "blocked"
        actions.append(
            {
                "name": DELEGATE,
                "description": "Hand work to a new child loop.",
                "arguments": arguments,
                "status": status,
            }
        )
    return actions
