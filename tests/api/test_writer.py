import json

import pytest

from responses_relay.api import item_types
from responses_relay.api.jsontext import dumps
from responses_relay.api.writer import EventWriter, SseWriter, as_sse, events_of, plain_response
from tests.harness.chat import check_events
from tests.harness.sdk_types import assert_sdk_types, read_by_stream_helper

STREAMED = [
    ("reasoning", item_types.REASONING_SUMMARY, {}),
    ("message", item_types.OUTPUT_TEXT, {"role": "assistant"}),
    ("message", item_types.REFUSAL, {"role": "assistant", "id": "msg_100%d"}),
    ("function_call", item_types.ARGUMENTS, {"name": "f", "call_id": "call_1"}),
    ("custom_tool_call", item_types.CUSTOM_INPUT, {"name": "g", "call_id": "call_2"}),
]
PARTS = [
    {"type": "output_text", "text": "Two words ", "annotations": []},
    {"type": "refusal", "refusal": "Not that."},
]
ITEMS = [
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "message", "id": "m_1", "role": "assistant", "status": "completed", "content": PARTS},
    {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "f", "arguments": '{"a": 1}'},
    {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c2", "name": "g", "input": "a b"},
    {"type": "compaction", "id": "cmp_1", "encrypted_content": "x"},
]


def write_each_kind(out):
    for name, stream, fields in STREAMED:
        item = out.open(name, stream, **fields)
        out.write(item, "Grüße, ")
        out.write(item, '100% "so"\n')
        out.close(item, "completed")
    out.end("completed")
    return out


def test_a_reply_is_the_same_as_objects_and_as_bytes():
    response = plain_response("resp_1", {}, [])
    events = write_each_kind(EventWriter(response)).events
    assert write_each_kind(SseWriter(response, dumps)).take() == as_sse(events)
    assert check_events(as_sse(events)) == events
    assert_sdk_types(events)


@pytest.mark.parametrize("output", [[], ITEMS])
def test_the_sdks_stream_helper_reads_a_whole_reply(output):
    response = plain_response("resp_1", {"model": "m"}, output)
    given = json.dumps(response)
    events = events_of(response)
    seen = read_by_stream_helper(events)
    texts = [one.snapshot for one in seen if one.type == "response.output_text.delta"]
    assert texts == (["Two", "Two words", "Two words "] if output else [])
    assert [item.id for item in seen[-1].response.output] == [item["id"] for item in output]
    assert json.dumps(events[-1]["response"]) == given


@pytest.mark.parametrize("status", ["completed", "incomplete", "failed"])
def test_the_last_event_is_named_for_the_status(status):
    events = events_of(plain_response("resp_1", {}, []) | {"status": status})
    assert [event["response"]["status"] for event in events] == ["in_progress"] * 2 + [status]
    assert events[-1]["type"] == f"response.{status}"


def test_no_event_finishes_a_call_that_was_cut():
    out = EventWriter(plain_response("resp_1", {}, []))
    item = out.open("function_call", item_types.ARGUMENTS, name="f", call_id="call_1")
    out.write(item, '{"a"')
    out.end("failed")
    assert not [event for event in out.events if event["type"].endswith(".done")]
    [call] = out.response["output"]
    assert (call["status"], call["arguments"]) == ("incomplete", '{"a"')


def test_the_first_events_do_not_tell_how_a_reply_ends():
    ending = {"error": {"code": "server_error"}, "usage": {"input_tokens": 1}, "completed_at": 5}
    *first, last = events_of(plain_response("resp_1", {}, []) | {"status": "failed", **ending})
    assert {event["response"][key] for event in first for key in ending} == {None}
    assert ending.items() <= last["response"].items()


def test_a_part_with_no_text_is_whole_from_its_start():
    part = {"type": "output_audio", "data": "AAAA"}
    events = events_of(plain_response("resp_1", {}, [ITEMS[1] | {"content": [part]}]))
    assert [event.get("part") for event in events[2:-1]] == [None, part, part, None]
