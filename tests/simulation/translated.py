"""A chat completions server and a Petals server. Each checks its request against the client's."""

import json
from collections.abc import Iterator
from random import Random
from urllib.parse import parse_qs

from tests.simulation.reading import Item, kind
from tests.simulation.turns import Finding, Run, Turn

type Said = tuple[str, ...]


def _text(content: str | list[Item]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content)


def _said_in_items(turn: Turn) -> Iterator[Said]:
    yield "system", turn.body["instructions"]
    for item in turn.context:
        match kind(item):
            case "message":
                yield item["role"], _text(item["content"])
            case "reasoning":
                yield "reasoning", _text(item.get("content") or item["summary"])
            case "function_call":
                yield item["call_id"], item["name"], item["arguments"].replace(" ", "")
            case _:
                yield item["call_id"], item["output"]


def _said_in_messages(messages: list[Item]) -> Iterator[Said]:
    for message in messages:
        if "reasoning_content" in message:
            yield "reasoning", message["reasoning_content"]
        if message["content"]:
            yield message.get("tool_call_id") or message["role"], _text(message["content"])
        for call in message.get("tool_calls", ()):
            function = call["function"]
            yield call["id"], function["name"], function["arguments"].replace(" ", "")


def _joined(said: Iterator[Said]) -> list[Said]:
    """Neighbouring user messages are one message."""
    joined: list[Said] = []
    for entry in said:
        if joined and entry[0] == joined[-1][0] == "user":
            joined[-1] = ("user", f"{joined[-1][1]}\n\n{entry[1]}")
        else:
            joined.append(entry)
    return joined


def chat(turn: Turn, data: bytes, random: Random) -> list[Item]:
    """The chunks of a stream, or the one completion."""
    body = json.loads(data)
    if body.get("store") and turn.route.private:
        raise Finding("escape from never", turn)
    _run(turn, [*_said_in_messages(body["messages"])] == _joined(_said_in_items(turn)))
    message: Item = {"role": "assistant", "content": f"Answer {turn.name}."}
    if random.random() < 0.4:
        message = {"reasoning_content": f"Thought {turn.name}."} | message
    end = {"index": 0, "finish_reason": "stop"}
    if random.random() < 0.4:
        function = {"name": "look", "arguments": '{"page": 1}'}
        call = {"index": 0, "id": f"call_{turn.name}", "type": "function", "function": function}
        message["tool_calls"] = [call]
        end["finish_reason"] = "tool_calls"
    if not body.get("stream"):
        return [{"choices": [end | {"message": message}]}]
    steps = [{"index": 0, "delta": {key: value}} for key, value in message.items()]
    return [{"choices": [choice]} for choice in (*steps, end | {"delta": {}})]


def petals(turn: Turn, data: bytes) -> Item:
    (_, system), *rest = _said_in_items(turn)
    lines = [f"System:\n{system}", *(f"{who.title()}: {text}" for who, text in rest), "Assistant:"]
    _run(turn, parse_qs(data.decode())["inputs"] == ["\n\n".join(lines)])
    return {"ok": True, "outputs": f"Answer {turn.name}.</s>"}


def _run(turn: Turn, right: bool) -> None:
    turn.parents.append(None)
    turn.runs.append(Run("", turn.context, on_socket=False))
    if not right:
        raise Finding("wrong context", turn)
