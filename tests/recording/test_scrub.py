"""A recording holds no credential, however a reply spells it, and keeps every other word."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from mitmproxy import http
from mitmproxy.test import tflow
from mitmproxy.websocket import WebSocketData, WebSocketMessage

from responses_relay.recording import turns
from responses_relay.recording.scrub import scrubbed
from responses_relay.support import pacing, worker
from tests.harness.clients import events_in
from tests.harness.hooks import pieces, request
from tests.harness.upstream import JSON, SSE, sse

URL = "https://upstream.example/v1/responses"
KEY = "sk-proj-Zq8Xw3Lm/T5vB7nK2+Rj9Yd4Hs6"
TEXT = f"It is {KEY}, yes, {KEY}{KEY}. Bye."


def scrub(flow):
    return scrubbed(flow.get_state(), 10**9, frozenset())


def flow_of(stream, key=KEY, body="{}"):
    asked = request("POST", URL, body, authorization=f"Bearer {key}")
    return tflow.tflow(req=asked, resp=http.Response.make(200, stream, SSE))


def over_http(events):
    flow = scrub(flow_of(b"".join(sse(events))))
    return events_in(flow.response.text)


def on_a_socket(events):
    flow = tflow.tflow(req=request("GET", URL, upgrade="websocket", authorization=KEY), resp=True)
    messages = [WebSocketMessage(1, False, json.dumps(event).encode()) for event in events]
    flow.websocket = WebSocketData(messages)
    return [json.loads(message.content) for message in scrub(flow).websocket.messages]


def deltas(text, size=4, kind="output_text", **address):
    head = {"type": f"response.{kind}.delta", **address}
    return [head | {"delta": piece} for piece in pieces(text, size)]


def joined(events):
    return "".join(event.get("delta", "") for event in events)


def without_key(text, scrubbed_text):
    start = scrubbed_text.index("redacted-")
    return text.replace(KEY, scrubbed_text[start : start + 25])


@pytest.mark.parametrize("carried", [over_http, on_a_socket])
@pytest.mark.parametrize("size", [1, 4, 30])
@pytest.mark.parametrize("kind", ["output_text", "reasoning_text", "function_call_arguments"])
def test_a_key_in_deltas_is_replaced_and_they_add_up(carried, size, kind):
    sent = [*deltas(TEXT, size, kind), {"type": f"response.{kind}.done", "text": TEXT}]
    events = carried(sent)
    assert joined(events) == events[-1]["text"] == without_key(TEXT, joined(events))
    assert [event["type"] for event in events] == [event["type"] for event in sent]


def test_a_key_is_found_in_calls_that_take_turns():
    calls = [deltas(TEXT, item_id=name) for name in "ab"]
    events = over_http([event for pair in zip(*calls, strict=True) for event in pair])
    assert joined(events[::2]) == joined(events[1::2]) == without_key(TEXT, joined(events[::2]))


def test_a_key_is_found_though_each_delta_has_another_item_id():
    sent = [event | {"item_id": str(n)} for n, event in enumerate(deltas(TEXT, output_index=0))]
    text = joined(over_http(sent))
    assert text == without_key(TEXT, text)


def test_escaped_arguments_still_add_up():
    arguments = json.dumps({"key": KEY}).replace("/", "\\/")
    events = over_http([*deltas(arguments), {"type": "done", "arguments": arguments}])
    assert joined(events) == events[-1]["arguments"]
    assert json.loads(joined(events))["key"].startswith("redacted-")


@pytest.mark.parametrize("field", ["content", "reasoning_content", "arguments"])
def test_a_key_in_chat_chunks_is_replaced(field):
    def chunk(piece):
        delta = {field: piece}
        if field == "arguments":
            delta = {"tool_calls": [{"index": 0, "function": delta}]}
        return {"choices": [{"index": 0, "delta": delta}]}

    text = ""
    for event in over_http(map(chunk, pieces(TEXT, 4))):
        delta = event["choices"][0]["delta"]
        if field == "arguments":
            delta = delta["tool_calls"][0]["function"]
        text += delta[field]
    assert text == without_key(TEXT, text)


@pytest.mark.parametrize("streamed", [False, True])
def test_logprobs_do_not_spell_the_key(streamed):
    tokens = [{"token": piece, "bytes": list(piece.encode())} for piece in pieces(TEXT, 4)]
    tokens = [token | {"top_logprobs": [token]} for token in tokens]
    if streamed:
        events = over_http({"type": "a.delta", "logprobs": [token]} for token in tokens)
        tokens = [event["logprobs"][0] for event in events]
    else:
        reply = json.dumps({"choices": [{"logprobs": {"content": tokens}}]})
        tokens = scrub(flow_of(reply)).response.json()["choices"][0]["logprobs"]["content"]
    text = "".join(token["token"] for token in tokens)
    assert text == without_key(TEXT, text)
    assert b"".join(bytes(token["bytes"]) for token in tokens) == text.encode()
    assert [top["token"] for top in tokens[4]["top_logprobs"]] == []


def test_a_reply_that_stops_inside_the_key_does_not_keep_most_of_it():
    text = f"It is {KEY[:-2]}"
    events = over_http([*deltas(text), {"type": "done", "text": text}])
    assert joined(events) == events[-1]["text"] == without_key(f"It is {KEY}", joined(events))


def test_events_without_a_key_keep_their_bytes():
    before = b': hello\r\n\r\ndata: { "type": "a.delta",\r\ndata: "delta": "sk-proj-" }\r\n\r\n'
    after = b"data: [DONE]\n\ndata: {"
    stream = before + b"".join(sse(deltas(KEY))) + after
    content = scrub(flow_of(stream)).response.content
    assert (content.startswith(before), content.endswith(after)) == (True, True)
    assert b"Zq8X" not in content


def test_the_recorders_thread_reads_a_large_stream_in_pieces(monkeypatch):
    text = "." * 3 * pacing.PIECE + TEXT
    stream = b"".join(sse(deltas(text, 3 * pacing.PIECE + 10)))
    decode = json.JSONDecoder.decode
    sizes = [0]

    def measured(decoder, document):
        sizes.append(len(document))
        return decode(decoder, document)

    thread = ThreadPoolExecutor(1, initializer=worker.set_up_thread)
    with monkeypatch.context() as patch, thread:
        patch.setattr(json.JSONDecoder, "decode", measured)
        flow = thread.submit(scrub, flow_of(stream)).result()
    assert max(sizes) <= pacing.PIECE
    scrubbed_text = joined(turns.turns_in(flow)[0].reply.events)
    assert scrubbed_text == without_key(text, scrubbed_text)


def echoed(header, value):
    """A flow that has the value in this header, and in the texts of its request and reply."""
    text = json.dumps({"input": f"See github.com/{value}/app."})
    flow = flow_of(text, body=text)
    flow.response.headers.update(JSON)
    if header.endswith("cookie"):
        value = f"last={value}"
    flow.response.headers[header] = value
    return scrub(flow)


@pytest.mark.parametrize(
    "header", ["openai-organization", "openai-project", "set-cookie", "x-auth-request-user"]
)
@pytest.mark.parametrize(
    "name",
    ["harbour-systems", "HarbourSystems", "proj_tides2026", "ann@harbour.example", "eu-west-1"],
)
def test_a_name_stays_in_the_conversation(header, name):
    flow = echoed(header, name)
    assert name not in flow.response.headers[header]
    assert flow.request.json() == flow.response.json() == {"input": f"See github.com/{name}/app."}


@pytest.mark.parametrize(
    ("header", "secret"),
    [
        ("openai-organization", "org-Zq8Xw3LmT5vB7nK2Rj9Yd4Hs"),
        ("chatgpt-account-id", "550e8400-e29b-41d4-a716-446655440000"),
        ("set-cookie", "abc123def456"),
        ("set-cookie", "xKqPzLmWvTnB"),
        ("set-cookie", "cookie-secret-3"),
        ("x-api-key", "correct-horse-battery"),
    ],
)
def test_what_is_no_name_is_replaced_in_the_conversation(header, secret):
    assert secret not in str(echoed(header, secret).get_state())


def test_a_name_in_a_hosted_tools_headers_stays_in_the_conversation():
    tools = [{"type": "mcp", "headers": {"X-Team": "harbour-systems", "X-Pass": "open-sesame-now"}}]
    body = json.dumps({"tools": tools, "input": "harbour-systems open-sesame-now"})
    asked = scrub(flow_of("{}", body=body)).request.json()
    assert asked["input"].startswith("harbour-systems redacted-")


def test_a_failed_reply_loses_a_word_only_in_its_error():
    failed = {"type": "error", "message": "Bad key: anything"}
    flow = flow_of(b"".join(sse([*deltas("Ask anything.", 20), failed])), key="anything")
    flow.metadata["relay"] = {"outcome": "failed"}
    events = events_in(scrub(flow).response.text)
    assert joined(events) == "Ask anything."
    assert events[-1]["message"].startswith("Bad key: redacted-")
