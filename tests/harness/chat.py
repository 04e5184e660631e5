"""A strict stand-in for a server that speaks only chat completions, and checks on a translation."""

import itertools
import json
import re
import subprocess

from responses_relay.config.values import Config
from responses_relay.dialects.base import Outgoing
from responses_relay.dialects.chat.dialect import Chat
from tests.harness import processes
from tests.harness.server import Reply, Server
from tests.harness.upstream import SSE, Call, Upstream, json_reply

FIELDS = {"model", "messages", "stream", "stream_options", "max_tokens", "temperature", "top_p"}
FIELDS |= {"tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"}
FIELDS |= {"max_completion_tokens", "service_tier"}
USAGE = {
    "prompt_tokens": 20,
    "completion_tokens": 9,
    "total_tokens": 29,
    "prompt_tokens_details": {"cached_tokens": 16},
    "completion_tokens_details": {"reasoning_tokens": 4},
}
DONE = b"data: [DONE]\n\n"
_numbers = itertools.count(1)


def check_request(body):
    """The rules of the strictest servers and templates."""
    assert body.keys() <= FIELDS, f"unknown fields {body.keys() - FIELDS}"
    names = [tool["function"]["name"] for tool in body.get("tools", [])]
    assert len(set(names)) == len(names), "a tool's name is repeated"
    assert names or not body.keys() & {"tools", "tool_choice", "parallel_tool_calls"}, "no tools"
    for tool in body.get("tools", []):
        assert tool["function"]["parameters"].get("type") == "object", "a tool takes no object"
    waiting = []
    for index, message in enumerate(body["messages"]):
        role, content = message["role"], message["content"]
        if index and role != "tool":
            assert role != body["messages"][index - 1]["role"], f"two {role} messages in a row"
        assert role in ("user", "assistant", "tool") or (role, index) == ("system", 0), role
        if role == "tool":
            assert message["tool_call_id"] in waiting, "a result has no call"
            assert isinstance(content, str), "a result is not text"
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting, "a call's result does not follow it"
        calls = message.get("tool_calls", [])
        assert role != "assistant" or content or calls, "an assistant message is empty"
        for call in calls:
            assert isinstance(json.loads(call["function"]["arguments"]), dict), "bad arguments"
        waiting = [call["id"] for call in calls]
        names += [call["function"]["name"] for call in calls]
    assert not waiting, "a call has no result"
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names), "an illegal name"


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{next(_numbers)}", "type": "function", "function": function}


def chunk(finish=None, **delta):
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def sse(*chunks):
    return b"".join(
        c if isinstance(c, bytes) else b"data: %b\n\n" % json.dumps(c).encode() for c in chunks
    )


def chunks_of(message, finish):
    def pieces(text):
        return re.findall(r".{1,7}", text or "", re.DOTALL)

    yield chunk(role="assistant", content="")
    for key in ("reasoning_content", "content"):
        yield from (chunk(**{key: piece}) for piece in pieces(message.get(key)))
    for index, whole in enumerate(message.get("tool_calls", [])):
        function = whole["function"]
        yield chunk(tool_calls=[whole | {"index": index, "function": function | {"arguments": ""}}])
        for piece in pieces(function["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(finish)


class ChatServer(Server):
    """`model` takes a request's body, and gives the assistant's message or a whole `Reply`.

    `habits` has what else it refuses, from `chat_habits`.
    """

    upgrade_status = 404

    def __init__(self):
        super().__init__()
        self.bodies, self.refusals = [], []
        self.habits = []
        self.model = lambda body: {"reasoning_content": "Hm.", "content": "Hello there."}

    def respond(self, request):
        if request.path.partition("?")[0] != "/v1/chat/completions":
            return json_reply(404, {"error": {"message": "Not found."}})
        body = json.loads(request.raw)
        self.bodies.append(body)
        try:
            for habit in self.habits:
                assert not habit.refuses(body), habit.words[0]
            check_request(body)
            message = self.model(body)
        except AssertionError as refusal:
            self.refusals.append(str(refusal))
            return json_reply(400, {"error": {"message": str(refusal)}})
        return message if isinstance(message, Reply) else completion(body, message)


class BothApis(Upstream):
    """For benchmarks: it checks nothing, and each event that `tamper` adds is a chunk of text."""

    def respond(self, request):
        if not request.path.endswith("/chat/completions"):
            return super().respond(request)
        self.calls.append(Call(request, None, len(request.raw)))
        message = {"reasoning_content": "Hm.", "tool_calls": [call("tool_0", p0="cat notes")]}
        reply = completion({"stream": True, "stream_options": {"include_usage": True}}, message)
        reply.parts = [  # LiteLLM fails a stream that repeats one text.
            sse(chunk(content=f" w{number}")) if isinstance(part, dict) else part
            for number, part in enumerate(self.tamper(None, reply.parts))
        ]
        return reply


def completion(body, message):
    finish = "tool_calls" if message.get("tool_calls") else "stop"
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": finish}
        return json_reply(200, chunk() | {"choices": [choice], "usage": USAGE})
    chunks = list(chunks_of(message, finish))
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append(chunk() | {"choices": [], "usage": USAGE})
    return Reply(200, SSE, [*map(sse, chunks), DONE])


def translate(config=None, workarounds=(), **fields):
    """The dialect, and the request that it makes."""
    dialect = Chat(
        config or Config(), "0123456789abcdef01234567", 1, workarounds=frozenset(workarounds)
    )
    body = json.dumps({"model": "m", "input": "Hi"} | fields).encode()
    return dialect, dialect.request(Outgoing("/v1/responses", body))


def streamed(pieces, clean=True, config=None, **fields):
    translator = translate(config, stream=True, **fields)[0].stream()
    return b"".join(map(translator.feed, pieces)) + translator.end(clean)


def answered(*chunks):
    """The output items of a stream that has these chunks and then finishes."""
    return check_events(streamed([sse(*chunks, chunk("stop"), DONE)]))[-1]["response"]["output"]


def check_events(data):
    """Checks the order of a Responses stream's events, and that they add up. Returns them."""
    events = [json.loads(line[6:]) for line in data.split(b"\n") if line.startswith(b"data: ")]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[:2]] == ["response.created", "response.in_progress"]
    added, done, texts = [], {}, {}
    for event in events[2:]:
        kind, index = event["type"], event.get("output_index")
        if "response" in event:
            assert event is events[-1]
            output = event["response"]["output"]
            assert [item["id"] for item in output] == [item["id"] for item in added]
            assert all(output[index] == item for index, item in done.items())
            assert kind == "response.failed" or len(done) == len(added)
        elif kind == "response.output_item.added":
            assert index == len(added)
            added.append(event["item"])
        elif kind == "response.output_item.done":
            assert index not in done and event["item"]["id"] == added[index]["id"]
            done[index] = event["item"]
        else:
            assert index not in done and event["item_id"] == added[index]["id"]
            if kind.endswith(".delta"):
                texts[index] = texts.get(index, "") + event["delta"]
            for key in event.keys() & {"text", "refusal", "arguments"}:
                assert json.dumps(event[key]) == json.dumps(texts.get(index, ""))
    call_ids = [item["call_id"] for item in added if "call_id" in item]
    assert all(call_ids) and len(set(call_ids)) == len(call_ids)
    return events


def codex(url, home, model, *arguments):
    """Runs Codex under this model's name, with its calls home off. It may write in `home/work`."""
    (home / "work").mkdir(parents=True, exist_ok=True)
    (home / "config.toml").write_text(f'{processes.CODEX_CONFIG}base_url = "{url}/v1"\n')
    command = ["exec", "--skip-git-repo-check", "-s", "workspace-write", "-m", model, *arguments]
    return subprocess.run(
        [processes.tool("codex"), *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=170,
        cwd=home / "work",
        env=processes.environment(HOME=str(home), CODEX_HOME=str(home), RELAY_KEY="sk-fake"),
    )
