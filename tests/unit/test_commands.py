"""The wire rules and Python conveniences that the recorded cases do not reach."""

import dataclasses
import pickle
from datetime import UTC, datetime, timedelta, timezone
from uuid import UUID

import pytest
from msgspec import Raw

from loopq import commands as c

ID = UUID("546f8f90-0cb5-4a6e-aaab-4ffb5bab2547")
NIL = UUID(int=0)


def wire(members, type="UserInput"):
    return f'{{{members},"command_id":"{ID}","type":"{type}","v":1}}'


def user_input(*blocks, **fields):
    return c.UserInput(command_id=ID, blocks=list(blocks), **fields)


def recode(text):
    return c.marshal_command(c.unmarshal_command(text)).decode()


def in_result(block):
    return f'{{"type":"tool_result","content":[{block}]}}'


@pytest.mark.parametrize("junk", ["1e400", "9" * 5000, '[{"TYPE":1},[],"]"]', f"[{'0,' * 20_000}[1] ]"], ids=len)
def test_unknown_keys_are_dropped_unchecked_at_every_level(junk):
    block = f'{{"content" : {junk}, "Data":{junk},"Text":"kept","type":"text"}}'
    text = wire(f'"answer":{junk},"seßion_id":1,"cause":{{"x":{junk}}},"blocks":[{block},{in_result(block)}]')

    kept = c.TextBlock(text="kept")
    assert c.unmarshal_command(text) == user_input(kept, c.ToolResultBlock(content=[kept]))


@pytest.mark.parametrize(
    "members",
    [
        '"Agency":null',
        '"cause":{"Loop_ID":null}',
        '"cau\u017fe":{}',
        '"V":1',
        '"blocks":[{"type":"text","Type":"text"}]',
        '"blocks":[{"type":"image","Source":{"url":""}}]',
        '"blocks":[' + in_result(in_result('{"type":"text","\\u0074ext":"lost"}')) + "]",
    ],
)
def test_a_known_key_in_the_wrong_case_is_refused(members):
    with pytest.raises(c.CommandDecodeError, match="must be spelled"):
        c.unmarshal_command(wire(members))


def test_raw_values_keep_their_spelling():
    block = '{"type":"tool_use","Input": { "b" : [1.0, -0, 1e400], "b":"\\/\\u00E9 <é" } ,"ProviderState":null}'
    written = '"Input":{"b":[1.0,-0,1e400],"b":"\\/\\u00E9 \\u003cé"},"Name":"","ProviderState":null,'

    assert recode(wire(f'"blocks":[{block},{in_result(block)}]')).count(written) == 2


def test_the_last_of_two_equal_keys_wins():
    command = c.unmarshal_command(wire('"blocks":[{"type":"tool_use","Name":"a","Name":"b"}]'))

    assert command == user_input(c.ToolUseBlock(name="b"))
    assert bytes(command.blocks[0].input) == b"null"


@pytest.mark.parametrize("members", ['"x":"?"', '"blocks":[{"type":"tool_use","Input":"?"}]'])
def test_invalid_utf8_is_refused_even_where_nothing_reads_it(members):
    with pytest.raises(c.CommandDecodeError, match="UTF-8"):
        c.unmarshal_command(wire(members).encode().replace(b"?", b"\xff"))


def test_the_command_cap_is_exact_and_judged_first():
    text = wire('"x":1').ljust(c.MAX_COMMAND_BYTES)

    assert c.unmarshal_command(text) == user_input()
    with pytest.raises(c.CommandLimitError):
        c.unmarshal_command(text + "\ud800")


def test_the_block_cap_is_measured_on_the_input_text():
    def padded(size):
        return wire('"blocks":[ ' + '{"type":"text"'.ljust(size - 1) + "} ]")

    assert c.unmarshal_command(padded(c.MAX_BLOCK_BYTES)) == user_input(c.TextBlock())
    with pytest.raises(c.CommandDecodeError, match="limit"):
        c.unmarshal_command(padded(c.MAX_BLOCK_BYTES + 1))


def test_the_encoder_caps_sizes_after_escaping():
    fill = "x" * (c.MAX_BLOCK_BYTES - len('{"Text":"","type":"text"}'))
    full = c.TextBlock(text=fill)

    assert c.unmarshal_command(c.marshal_command(user_input(full))) == user_input(full)
    for command in (user_input(c.TextBlock(text="<" + fill[1:])), user_input(full, full)):
        with pytest.raises(c.CommandLimitError):
            c.marshal_command(command)


@pytest.mark.parametrize("wrap", [str, in_result])
def test_each_array_holds_a_limited_number_of_blocks(wrap):
    def many(count):
        return wire('"blocks":[' + wrap(",".join(['{"type":"text"}'] * count)) + "]")

    assert recode(many(c.MAX_BLOCKS)).count('"text"') == c.MAX_BLOCKS
    with pytest.raises(c.CommandDecodeError, match="more than 10,000"):
        c.unmarshal_command(many(c.MAX_BLOCKS + 1))
    with pytest.raises(c.CommandLimitError):
        c.marshal_blocks([c.TextBlock()] * (c.MAX_BLOCKS + 1))


def test_both_directions_stop_at_the_same_depth():
    def nested(depth):
        return "[" * (depth - 3) + '"[[\\"[\\\\"' + "]" * (depth - 3)

    deepest = user_input(c.ToolUseBlock(input=Raw(nested(c.MAX_DEPTH))))
    assert c.unmarshal_command(c.marshal_command(deepest)) == deepest
    for depth in (c.MAX_DEPTH + 1, 1_000_000):
        with pytest.raises(c.CommandEncodeError, match="deep"):
            c.marshal_command(user_input(c.ToolUseBlock(input=Raw(nested(depth)))))
        with pytest.raises(c.CommandDecodeError, match="deep"):
            c.unmarshal_command(wire(f'"blocks":[{{"type":"tool_use","Input":{nested(depth)}}}]'))


def test_blocks_nest_as_far_as_the_depth_allows():
    block = c.TextBlock()
    for _ in range(c.MAX_DEPTH // 2 - 1):
        block = c.ToolResultBlock(content=[block])

    assert c.unmarshal_blocks(c.marshal_blocks([block])) == [block]
    with pytest.raises(c.CommandEncodeError, match="deep"):
        c.marshal_command(user_input(block))


def test_a_nil_uuid_is_zero():
    zeros = user_input(target_loop_id=NIL, cause=c.Cause(loop_id=NIL))

    assert c.marshal_command(zeros) == c.marshal_command(user_input())
    assert c.unmarshal_command(wire(f'"cause":{{"loop_id":"{NIL}"}}')).cause is None
    with pytest.raises(c.CommandValidationError, match="Interrupt: CommandID must be set"):
        c.marshal_command(c.Interrupt(command_id=NIL))


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (datetime(2030, 1, 2, 3, 4, 5, 600_000, timezone(timedelta(hours=-8))), "2030-01-02T03:04:05.6-08:00"),
        (datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02T00:00:00Z"),
        ("2030-01-02T03:04:50.1234567899-00:00", "2030-01-02T03:04:50.123456789Z"),
        ("0001-01-01T02:00:00+02:00", None),
        ("0001-01-01T00:00:00+02:00", "0001-01-01T00:00:00+02:00"),
    ],
)
def test_a_time_keeps_its_offset_and_nanoseconds(given, kept):
    assert c.unmarshal_command(c.marshal_command(user_input(created_at=given))).created_at == kept


@pytest.mark.parametrize(
    ("command", "place"),
    [
        (c.Interrupt(command_id=str(ID)), "command_id: expected a UUID"),
        (user_input(agency=True), "agency"),
        (user_input(cause=c.Cause(agency=256)), "cause.agency"),
        (user_input(no_fold=0), "no_fold"),
        (user_input(created_at=datetime(2030, 1, 2)), "created_at"),
        (user_input("hello"), r"blocks\[0\]: expected a block"),
        (user_input(c.TextBlock(), c.TextBlock(text=b"x")), r"blocks\[1\].text"),
        (user_input(c.TextBlock(text="\ud800")), "surrogate"),
        (user_input(c.AudioBlock(data="AAAA")), "data"),
        (user_input(c.ToolUseBlock(input=Raw('1,"Name":"other"'))), "input"),
        (user_input(c.ToolUseBlock(input=Raw(b'"\xff"'))), "UTF-8"),
        (user_input(c.ToolUseBlock(input={"x": float("nan")})), "NaN"),
        ({"type": "Interrupt"}, "got dict"),
    ],
)
def test_a_value_with_no_wire_form_is_named(command, place):
    with pytest.raises(c.CommandEncodeError, match=place):
        c.marshal_command(command)


def test_arguments_are_sorted_at_every_level():
    @dataclasses.dataclass
    class Order:
        id: UUID
        by_line: dict

    value = {"z": Order(ID, {2: None, 10: {"b", "a"}}), "a": Raw('{"y":1.00,"x":2}')}
    text = f'{{"a":{{"y":1.00,"x":2}},"z":{{"by_line":{{"10":["a","b"],"2":null}},"id":"{ID}"}}}}'.encode()

    assert bytes(c.encode_arguments(value)) == text
    assert text in c.marshal_blocks([c.ToolUseBlock(input=value)])


def test_arguments_with_no_json_form_are_refused():
    cycle = []
    cycle.append(cycle)
    for value in (cycle, object(), "\udc00", [10**30, float("inf")], {"x": [-float("inf")]}, {1: 0, "1": 0}):
        with pytest.raises(c.CommandEncodeError):
            c.encode_arguments(value)


def test_typed_json_encodes_like_the_same_python_value():
    typed = '\ufeff{"b": [1.50, 1E2, "\\u00e9"],\r\n "a": 12345678901234567890123}\n'

    assert c.encode_arguments(c.parse_json(typed)) == c.encode_arguments(
        {"a": 12345678901234567890123, "b": [1.5, 100.0, "é"]}
    )


@pytest.mark.parametrize("number", ["0.10000000000000000001", "1e400", "1e-400", "1e" + "9" * 30, "9" * 5000], ids=len)
def test_typed_numbers_lose_no_precision(number):
    assert bytes(c.encode_arguments(c.parse_json(f"[{number}]"))) == f"[{number}]".encode()


@pytest.mark.parametrize(
    ("text", "where"), [('{\n"a" 1}', "line 2 column 5"), ("[NaN]", "byte 1"), (b"\xff", "byte 0")]
)
def test_bad_typed_json_says_where(text, where):
    with pytest.raises(c.CommandDecodeError, match=where):
        c.parse_json(text)


def test_a_validation_error_survives_pickling():
    error = c.ProcessLifecycleValidationError("ProcessNotification", "loop_id", "must be set")

    copy = pickle.loads(pickle.dumps(error))

    assert (type(copy), copy.field, str(copy)) == (type(error), "loop_id", str(error))
