"""Responses clients, through a real relay, on a server that speaks only chat completions."""

import gzip
import json
import subprocess
import threading
from pathlib import Path

import openai
import pytest
from mitmproxy import io
from websockets.exceptions import InvalidStatus

from tests.harness import chat, clients, processes
from tests.harness.chat import ChatServer, call, chunk, sse
from tests.harness.server import RESET, Canned, Reply
from tests.harness.upstream import SSE, json_reply, user

TOOL = {"type": "function", "name": "tide", "parameters": {"type": "object"}, "strict": False}


@pytest.fixture
def server(stack):
    return stack.enter_context(ChatServer())


def use_a_tool(body):
    """Like the servers that refuse a tool loop unless their reasoning comes back."""
    *_, last = messages = body["messages"]
    if last["role"] == "tool":
        assert messages[-2].get("reasoning_content") == "I need a tool.", "no reasoning"
        return {"content": last["content"]}
    if not body.get("tools"):
        return {"reasoning_content": "Hm.", "content": "Hello there."}
    name = body["tools"][0]["function"]["name"]
    return {"reasoning_content": "I need a tool.", "tool_calls": [call(name, harbour="Hull")]}


def test_the_sdks_finish_a_tool_loop_and_each_error_is_clear(start, server):
    relay = start(target=server.url, relay_chat=True, relay_store="never")
    client, server.model = clients.sdk(relay.url), use_a_tool
    for streamed in (False, True):
        assert clients.run_agent(relay.url, streamed) == "High tide in Hull is at 4:40."
    for _ in range(2):
        reply = client.responses.create(model="m", input="Hi", tools=[{"type": "web_search"}])
    assert (reply.output_text, reply.store, server.refusals) == ("Hello there.", False, [])
    assert "left out web_search" in relay.lines(6)[-1]
    assert relay.log.count("hosted tool") == 1

    with pytest.raises(openai.BadRequestError, match="relay_store=local"):
        client.responses.create(model="m", input="Hi", previous_response_id=reply.id)
    with pytest.raises(InvalidStatus, match="426"):
        clients.socket(relay.url)
    server.model = lambda body: json_reply(500, {"error": "Context size has been exceeded."})
    with pytest.raises(openai.BadRequestError) as raised:
        client.responses.create(model="m", input="Hi", stream=True)
    assert raised.value.code == "context_length_exceeded"
    server.model = lambda body: Reply(429, {"retry-after": "7"}, [b"Slow down."])
    with pytest.raises(openai.RateLimitError) as raised:
        client.responses.create(model="m", input="Hi")
    refusal = raised.value.response
    assert (refusal.headers["retry-after"], refusal.text) == ("7", "Slow down.")


def test_streams_stay_streams_and_a_terminal_failure_stops_a_retry(start, server):
    relay = start(target=server.url, relay_chat=True)
    client, gate = clients.sdk(relay.url), threading.Event()
    server.model = lambda body: Reply(200, SSE, [sse(chunk(content="a")), gate, RESET])
    with pytest.raises((openai.APIError, clients.httpx2.RemoteProtocolError)):
        for event in client.responses.create(model="m", input="Hi", stream=True):
            assert event.type != "response.completed"
            if event.type == "response.output_text.delta":
                gate.set()
    assert (gate.is_set(), "interrupted" in relay.lines(1)[0]) == (True, True)

    failure = sse({"error": {"code": "upstream_error", "message": "No model."}})
    server.model = lambda body: Reply(200, SSE, [failure])
    *_, last = client.responses.create(model="m", input="Hi", stream=True)
    assert last.response.error.message == "No model."
    with pytest.raises(openai.BadRequestError, match="No model"):
        client.responses.create(model="m", input="Hi", stream=True)
    assert len(server.bodies) == 2


def test_a_conversation_by_id_is_kept_recorded_and_replayed(start, server, tmp_path):
    def converse(url):
        create = clients.sdk(url).responses.create
        *_, first = create(model="m", input="Hi", tools=[TOOL], stream=True)
        asked = first.response.output[-1]
        output = {"type": "function_call_output", "call_id": asked.call_id, "output": "At noon."}
        second = create(model="m", input=[output], previous_response_id=first.response.id)
        assert (second.previous_response_id, second.store) == (first.response.id, True)
        return second.output_text

    recording, server.model = tmp_path / "chat.flows", use_a_tool
    relay = start(
        target=server.url, relay_route="|~all|chat=true,store=local", relay_record=recording
    )
    assert converse(relay.url) == "At noon."
    relay.lines(2)
    relay.stop()
    assert {flow.request.path for flow in io.read_flows_from_paths([recording])} == {
        "/v1/responses"
    }
    replay = start(target=server.url, relay_chat=True, relay_replay=recording)
    assert (converse(replay.url), len(server.bodies)) == ("At noon.", 2)


def test_petals_serves_a_responses_client(start, stack):
    petals = stack.enter_context(Canned())
    petals.reply = json_reply(200, {"ok": True, "outputs": " Hello.###"})
    client = clients.sdk(start(relay_chat=True, relay_petals=f"{petals.url}/api/v1/generate").url)
    assert client.responses.create(model="m", input=[user("Hi")]).output_text == "Hello."
    with client.responses.stream(model="m", input="Hi", instructions="Be kind.") as stream:
        assert stream.get_final_response().output_text == "Hello."
    assert b"Be+kind" in petals.requests[-1].raw


def test_a_404_suggests_relay_chat_once(start, server):
    relay = start(target=server.url)
    for _ in range(2):
        assert clients.http(relay.url).post("/v1/responses", json={}).status_code == 404
    relay.lines(2)
    assert relay.log.count("relay_chat") == 1


def said_in(stream):
    """A chat stream's text, reasoning, calls and error, read by the book."""
    text = reasoning = error = ""
    calls = {}
    for line in stream.splitlines():
        if line.startswith(("data: {", "error: {")):
            event = json.loads(line.partition(" ")[2])
            error = error or event.get("error", {}).get("message", "")
            delta = (event.get("choices") or [{}])[0].get("delta", {})
            text += delta.get("content") or ""
            reasoning += delta.get("reasoning_content") or delta.get("reasoning") or ""
            for piece in delta.get("tool_calls") or []:
                whole = calls.setdefault(piece["index"], [piece.get("id"), "", ""])
                whole[1] += piece["function"].get("name") or ""
                whole[2] += piece["function"].get("arguments") or ""
    return text, reasoning, list(calls.values()), error


@pytest.mark.shared
def test_public_streams_through_the_sdk_under_any_chunking(start, server):
    client = clients.sdk(start(target=server.url, relay_chat=True).url)
    with gzip.open(processes.SHARED / "data" / "chat.jsonl.gz") as lines:
        streams = [e["response"] for line in lines for e in json.loads(line)["exchanges"]]
    for text in streams:
        data = text.encode()
        whole = chat.streamed([data])
        chat.check_events(whole)
        for size in (1, 7, 1000):
            assert chat.streamed(data[i : i + size] for i in range(0, len(data), size)) == whole
        pieces = [data[i : i + 97] for i in range(0, len(data), 97)]
        server.model = lambda body, pieces=pieces: Reply(200, SSE, pieces)
        with client.responses.stream(model="m", input="Hi") as stream:
            response = list(stream)[-1].response
        items = [item.model_dump() for item in response.output]
        assert said_in(text) == (
            response.output_text,
            "".join(part["text"] for item in items for part in item.get("summary", [])),
            [[i["call_id"], i["name"], i["arguments"]] for i in items if "call_id" in i],
            response.error.message if response.error else "",
        )


@pytest.mark.install
def test_llm_comply_passes_all_but_compaction(start, server):
    def answer(body):
        # Its list of event types lacks the specification's `reasoning_summary_text` events.
        return {"content": "Hello."} if body.get("stream") else use_a_tool(body)

    server.model = answer
    url = start(target=server.url, relay_chat=True).url + "/v1"
    command = [processes.BIN / "llm-comply", "-u", url, "-k", "sk-fake", "-m", "gpt-5.5", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=processes.environment())
    results = json.loads(done.stdout)["results"]
    others = [result for result in results if not result["id"].startswith("compact")]
    assert {result["status"] for result in others} == {"passed"}, others


@pytest.mark.install
def test_every_event_is_valid_by_the_open_responses_specification():
    from llm_comply import schema

    spec = schema.SpecLoader(Path(schema.__file__).parent / "specs" / "openresponses.json")
    kinds = {
        spec.get_schema(name)["properties"]["type"]["enum"][0]: name
        for name in spec.schema_names
        if name.endswith("StreamingEvent")
    }
    message = {"reasoning_content": "Hm.", "content": "Hi.", "tool_calls": [call("tide")]}
    begun = sse(chunk(refusal="No."), *chat.chunks_of(message, None))
    for end in (chunk("stop") | {"usage": chat.USAGE}, chunk("length"), {"error": "No."}):
        for event in chat.check_events(chat.streamed([begun, sse(end)], tools=[TOOL])):
            assert spec.validate(event, kinds[event["type"]]) == []
