"""Each kind of reply that the relay writes has the shape that the openai SDK gives it."""

import json

import pytest

from responses_relay.api.writer import error_in_stream
from responses_relay.dialects.base import Outgoing, Reply
from responses_relay.dialects.summary import Summary
from responses_relay.exchange.socket_reply import SocketReply
from responses_relay.recording import files
from responses_relay.replay.injected_replies import injected_into
from responses_relay.replay.injection import Injector, parse_faults
from tests.harness import chat
from tests.harness.clients import events_in
from tests.harness.long_job import TRIGGER
from tests.harness.rig import Rig
from tests.harness.sdk_types import assert_sdk_types, read_by_stream_helper
from tests.harness.upstream import user

WRITTEN = """
format: 1
turns:
- settings: {model: m, stream: true}
  input: Hi
  reply:
  - assistant: Hello there.
  - call: tide
    arguments: '{"harbour": "Dover"}'
  - type: message
    id: msg_9
    role: assistant
    status: completed
    content: [{type: refusal, refusal: Not that.}]
"""
FAILURE = {"error": {"code": "server_error", "message": "No."}}


def events_among(parts):
    return events_in(b"".join(part for part in parts if isinstance(part, bytes)).decode())


def translated():
    message = {"reasoning_content": "Hm.", "content": "Hi.", "tool_calls": [chat.call("tide")]}
    chunks = [chat.chunk(refusal="No."), *chat.chunks_of(message, "tool_calls")]
    return chat.streamed([chat.sse(*chunks, {"usage": chat.USAGE}, chat.DONE)])


def test_a_translated_reply():
    output = read_by_stream_helper(events_among([translated()]))[-1].response.output
    assert [item.type for item in output] == ["message", "reasoning", "message", "function_call"]


def test_a_summary():
    summary = Summary(2**20, "1", 1)
    body = json.dumps({"model": "m", "stream": True, "input": [user("Hi"), TRIGGER]})
    summary.request(Outgoing("/v1/responses", body.encode()))
    events = events_among([summary.reply(Reply(200, translated(), streamed=True)).body])
    [item] = read_by_stream_helper(events)[-1].response.output
    assert item.type == "compaction"


def test_a_handwritten_reply(tmp_path):
    (tmp_path / "written.yaml").write_text(WRITTEN)
    [flow] = files.read(tmp_path / "written.yaml")
    response = read_by_stream_helper(events_among([flow.response.content]))[-1].response
    assert (response.output_text, response.usage.total_tokens) == ("Hello there.", 0)


@pytest.mark.parametrize(
    ("fault", "last"),
    [("cut", "response.output_text.delta"), ("failed=server_error", "response.failed")],
)
def test_an_injected_fault(fault, last):
    exchange = Rig().exchange({"model": "m", "input": "Hi", "stream": True})
    script = injected_into(exchange, Injector(parse_faults([f"1:{fault}"])))
    assert read_by_stream_helper(events_among(script))[-1].type == last


def test_the_failure_that_follows_a_sockets_error_is_numbered_in_its_turn():
    reply = SocketReply(streamed=True, limit=2**20, headers={})
    begun = events_among([translated()])[:5]
    parts = []
    for event in [*begun, {"type": "error", "sequence_number": 5, **FAILURE}]:
        parts += reply.feed(json.dumps(event).encode())
    events = events_among([*parts, *reply.cut()])
    assert [event["sequence_number"] for event in events] == list(range(7))
    assert_sdk_types(events[-1:])


def test_the_failure_that_stands_for_a_late_http_error():
    _, failed = events_among([error_in_stream(500, json.dumps(FAILURE).encode())])
    assert_sdk_types([failed])
