"""The job that every contender runs."""

import json
import os
import subprocess
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

Payload: TypeAlias = dict[str, Any]

CAT = "/bin/cat"
CHILD_ENVIRONMENT = {"PATH": os.environ["PATH"]}
PAYLOAD_BYTES = 200


class BenchmarkError(Exception):
    """A contender failed, hung or gave a wrong result."""


def encode(payload: Payload) -> bytes:
    return json.dumps(payload, separators=(",", ":")).encode()


def payloads(count: int) -> list[Payload]:
    """Each differs from the others, so that a result stored under the wrong job is caught."""
    return [{"n": n, "text": "x" * (PAYLOAD_BYTES - len(encode({"n": n, "text": ""})))} for n in range(count)]


def cat(payload: Payload) -> Any:
    child = subprocess.run([CAT], input=encode(payload), stdout=subprocess.PIPE, env=CHILD_ENVIRONMENT, check=True)
    return json.loads(child.stdout)


def echo(payload: Payload) -> Any:
    return payload


def check_results(inputs: Sequence[Payload], results: Iterable[Any]) -> None:
    for payload, result in zip(inputs, results, strict=True):
        if result != payload:
            raise BenchmarkError(f"job {payload['n']} has the wrong result: {result!r:.200}")
