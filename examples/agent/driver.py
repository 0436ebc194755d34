"""The driver: one call to an OpenAI-compatible endpoint. It keeps no state; loopq hands it the transcript."""

import json
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from loopq import Refuse, action, progress

Json = dict[str, Any]

SUMMARISE = "Summarise the conversation below for your own later use. Keep every fact, decision and unfinished task."
TOKEN_CHARS = 1000  # a progress event must fit in a line of 8,192 bytes


class Names:
    """Providers accept only tool names of 1 to 64 letters, digits, `_` and `-`. An action's may have dots."""

    def __init__(self, actions: list[Json]) -> None:
        self.tools: dict[str, str] = {}
        for each in actions:
            self.tool(each["name"])

    def tool(self, action: str) -> str:
        if action not in self.tools:
            name = plain = re.sub(r"[^A-Za-z0-9_-]", "_", action)[:64] or "_"
            number = 1
            while name in self.tools.values():
                number += 1
                name = f"{plain[:58]}_{number}"
            self.tools[action] = name
        return self.tools[action]

    def action(self, tool: str) -> str:
        """A name that the model made up goes through as it is, and loopq tells the model so."""
        return next((action for action, name in self.tools.items() if name == tool), tool)


def text_of(blocks: list[Json]) -> str:
    return "\n".join(block["Text"] for block in blocks if block.get("Text"))


def to_messages(transcript: list[Json], names: Names) -> Iterator[Json]:
    for number, message in enumerate(transcript):
        role, blocks = message["role"], message["blocks"]
        if role == "tool":
            for block in blocks:
                yield {"role": role, "tool_call_id": block["tool_use_id"], "content": text_of(block.get("content", []))}
        elif role == "assistant" and not number:  # many providers want the user to speak first
            yield {"role": "user", "content": f"A summary of our conversation so far:\n{text_of(blocks)}"}
        else:
            calls = [to_call(block, names) for block in blocks if block["type"] == "tool_use"]
            yield {"role": role, "content": text_of(blocks), **({"tool_calls": calls} if calls else {})}


def to_call(block: Json, names: Names) -> Json:
    function = {"name": names.tool(block["Name"]), "arguments": json.dumps(block["Input"])}
    return {"id": block["ID"], "type": "function", "function": function}


def to_tool(action: Json, names: Names) -> Json:
    function = {"name": names.tool(action["name"]), "description": action["description"] or ""}
    return {"type": "function", "function": function | {"parameters": action["arguments"]}}


def to_block(call: dict[str, str], names: Names) -> Json:
    try:
        arguments = json.loads(call["arguments"] or "{}")
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):  # the action's schema rejects this, and the model can try again
        arguments = {"not_a_json_object": call["arguments"]}
    return {"type": "tool_use", "ID": call["id"], "Name": names.action(call["name"]), "Input": arguments}


def deltas(settings: Json, body: Json) -> Iterator[Json]:
    """The pieces of the model's reply, as they arrive."""
    key = Path("api.key").read_text("utf-8-sig").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise Refuse("api.key must hold the key and nothing else")

    def refusal(problem: str) -> Refuse:
        return Refuse(f"{settings['url']} {problem.replace(key, '[key]') if key else problem}"[:400])

    data = json.dumps(settings["request"] | body | {"stream": True}).encode()
    request = Request(f"{settings['url'].rstrip('/')}/chat/completions", data, {"Content-Type": "application/json"})
    if key:
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    finished = False
    try:
        with urlopen(request) as response:
            for line in response:
                if not line.startswith(b"data:") or line[5:].strip() == b"[DONE]":
                    continue
                chunk = json.loads(line[5:])
                if chunk.get("error"):
                    raise refusal(f"reported an error: {chunk['error']}")
                for choice in (chunk.get("choices") or [])[:1]:
                    finished = finished or bool(choice.get("finish_reason"))
                    yield choice.get("delta") or {}
    except HTTPError as error:
        raise refusal(f"answered {error.code}: {error.read(65536).decode(errors='replace')}") from None
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(getattr(error, "reason", None), ConnectionRefusedError):
            raise refusal("is not listening: start the model's server, or change url in model.toml") from None
        raise refusal(f"failed: {error}") from None
    if not finished:
        raise refusal("did not finish its reply")


@action
def step(reason: str, transcript: list[Json], actions: list[Json]) -> Json:
    settings, names = tomllib.loads(Path("model.toml").read_text("utf-8-sig")), Names(actions)
    messages = list(to_messages(transcript, names))
    if reason == "compact":
        told = "\n".join(f"{each['role']}: {each['content']} {each.get('tool_calls', '')}" for each in messages)
        asked = [{"role": "system", "content": SUMMARISE}, {"role": "user", "content": told}]
        summary = "".join(delta.get("content") or "" for delta in deltas(settings, {"messages": asked}))
        if not summary.strip():
            raise Refuse("the model gave no summary")
        return {"blocks": [{"type": "text", "Text": summary}]}

    body = {
        "messages": [{"role": "system", "content": settings["system"]}, *messages],
        "tools": [to_tool(each, names) for each in actions if each["status"] != "blocked"],
    }
    said: list[str] = []
    calls: defaultdict[int, dict[str, str]] = defaultdict(lambda: {"id": "", "name": "", "arguments": ""})
    for delta in deltas(settings, body):
        said.append(token := delta.get("content") or delta.get("refusal") or "")
        for start in range(0, len(token), TOKEN_CHARS):
            progress(token=token[start : start + TOKEN_CHARS])
        for piece in delta.get("tool_calls") or ():
            call, function = calls[piece.get("index", len(calls))], piece.get("function") or {}
            call["id"], call["name"] = piece.get("id") or call["id"], function.get("name") or call["name"]
            call["arguments"] += function.get("arguments") or ""
    blocks = [{"type": "text", "Text": text}] if (text := "".join(said)) else []
    return {"blocks": blocks + [to_block(call, names) for call in calls.values()]}


if __name__ == "__main__":
    step.main()
