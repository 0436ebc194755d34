"""The verdicts and canonical bytes recorded from the Go implementation (looprig/harness)."""

import json
from pathlib import Path

import pytest

from loopq import commands as c

CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "data/commands.jsonl").read_text().splitlines()]
ERRORS = {
    "decode": c.CommandDecodeError,
    "unknown_type": c.UnknownCommandTypeError,
    "validation": c.CommandValidationError,
}


def cases(keep):
    return pytest.mark.parametrize("case", [case for case in CASES if keep(case)], ids=lambda case: case["name"])


@cases(lambda case: case["verdict"] == "ok" and "quirk" not in case)
def test_accepted_input_gives_the_recorded_bytes(case):
    for text in (case["input"], case["canonical"]):
        assert c.marshal_command(c.unmarshal_command(text.encode())) == case["canonical"].encode()


@cases(lambda case: case["verdict"] != "ok")
def test_refused_input_gives_the_recorded_error(case):
    with pytest.raises(ERRORS[case["verdict"]]) as caught:
        c.unmarshal_command(case["input"].encode())

    for name in case.keys() & {"command", "field", "rule"}:
        assert getattr(caught.value, name) == case[name]
    lifecycle = "field" in case and "command" not in case
    assert isinstance(caught.value, c.ProcessLifecycleValidationError) == lifecycle


@cases(lambda case: case.get("quirk") not in (None, "duplicate-key"))
def test_input_that_go_accepts_by_accident_is_refused(case):
    with pytest.raises(c.CommandDecodeError):
        c.unmarshal_command(case["input"])
