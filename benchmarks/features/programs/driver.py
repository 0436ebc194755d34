"""A resident driver: it calls one tool for each input, then answers."""

import json
import sys

CALL = [{"type": "tool_use", "Name": "echo", "Input": {"n": 1}}]
ANSWER = [{"type": "text", "Text": "x" * 200}]

for line in sys.stdin.buffer:
    request = json.loads(line)
    if not request.get("cancel"):
        blocks = CALL if request["arguments"]["reason"] == "input" else ANSWER
        print(json.dumps({"id": request["id"], "status": 0, "report": {"blocks": blocks}}), flush=True)
