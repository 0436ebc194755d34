"""The tests' driver. A user's text is a JSON list of what it should report at each call of that turn."""

import json
import sys
import time

given = json.load(sys.stdin)
with open("out/driver", "a") as seen:
    seen.write(json.dumps(given) + "\n")


def text(words):
    return {"type": "text", "Text": words}


if given["reason"] == "compact":
    if "FAIL TO COMPACT" in json.dumps(given["transcript"]):
        sys.exit("cannot")
    print(json.dumps({"blocks": [text(f"summary of {len(given['transcript'])}")]}))
    sys.exit()

script, calls = [], 0
for message in given["transcript"]:
    first = message["blocks"][0].get("Text", "")
    if message["role"] == "user" and not first.startswith('{"background"'):
        script, calls = json.loads(first) if first.startswith("[") else [], 0
    calls += message["role"] == "assistant"

move = script[min(calls, len(script) - 1)] if script and (calls < len(script) or script[-1] == "again") else "done"
move = script[0] if move == "again" else move
if move == "hang":
    time.sleep(600)
if isinstance(move, list):
    move = {"blocks": [{"type": "tool_use", "ID": "same", "Name": name, "Input": input} for name, input in move]}
print(json.dumps({"blocks": [text(move)]} if isinstance(move, str) else move))
