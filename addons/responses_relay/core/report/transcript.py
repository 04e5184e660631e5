"""Requests and replies as text for a person. `facts` is a report's plain data, if there is one."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from responses_relay.core.config import Api
from responses_relay.core.reply import assembly
from responses_relay.core.reply.observer import observer_for
from responses_relay.core.reply.outcome import Cut, Failure, Usage
from responses_relay.core.text import clip, counted, inert, size
from responses_relay.core.wire import items, jsontext, sse
from responses_relay.core.wire.jsontext import Object, list_at, object_at, string_at

type Facts = Mapping[str, Any]

_BLOB = re.compile(r"[A-Za-z0-9+/=_-]{200,}")
_MOST_SENT, _MOST_HELD, _MOST_ANSWERED = 4000, 400, 100_000
_LONG_FIELDS = ("input", "messages", "instructions", "tools", "client_metadata")


def request(body: Object, facts: Facts) -> str:
    listed = items.items_in(body.get("input", body.get("messages")))
    held = facts.get("items", 0) - facts.get("items_sent", 0) if facts.get("parent") else 0
    held -= facts.get("items", len(listed)) - len(listed)  # What `local` put in front.
    lines = [*_journey(facts)]
    lines += [
        _row(k, _brief(v)) for k, v in body.items() if k not in _LONG_FIELDS and v is not None
    ]
    if tools := list_at(body, "tools"):
        lines.append(_row("tools", clip(", ".join(map(_tool_name, tools)), 400)))
    if body.get("instructions"):
        lines += ["", *_block("instructions", _text(body["instructions"]), _MOST_SENT)]
    for index, item in enumerate(listed):
        if held > 0 and index in (0, held):
            where = "sent upstream" if index else "left out: the upstream has these"
            lines += ["", f"──── {where} ────"]
        lines += ["", *_item(item, f"[{index + 1}] ", _MOST_HELD if index < held else _MOST_SENT)]
    return "\n".join(lines)


def _journey(facts: Facts) -> Iterator[str]:
    if "decision" not in facts:
        return
    sent = f"{counted(facts['items_sent'], 'item')}, {size(facts['bytes_sent'])}"
    yield _row("client sent", f"{counted(facts['items'], 'item')}, {size(facts['bytes_received'])}")
    yield _row("went upstream", f"{facts['decision']}: {sent} ({facts['transport']})")
    if facts["parent"]:
        yield _row("why", f"the upstream holds the rest as {facts['parent']}")
    elif facts["reason"]:
        yield _row("why", facts["reason"])
    yield _row("conversation", f"{facts['conversation']} (relay_store={facts['store']})")
    yield ""


def reply(api: Api, data: bytes, status: int, facts: Facts) -> str:
    """`data` is a JSON reply, a stream, or one event from a socket."""
    observer, events = observer_for(api, len(data) * 100), []
    whole = jsontext.load_object(data)
    if status >= 300:
        observer.see_error(data, f"HTTP {status}")
    elif whole is None:
        for frame in sse.Framer(len(data)).feed(data):
            if isinstance(frame, sse.ErrorField):
                observer.see_error(frame.value)
            elif isinstance(frame, sse.Event):
                events.append(observer.read_event(frame.data, frame.name) or {})
    elif "type" in whole:
        events.append(observer.read_event(data) or {})
    else:
        observer.see_reply(whole, data)
        events.append(whole if api is Api.CHAT else {"response": whole})

    outcome = observer.end(Cut.BETWEEN_EVENTS)
    result = facts.get("outcome", outcome.result) or "in progress"
    why = facts.get("why", outcome.why)
    lines = [_row("outcome", f"{result} ({why})" if why else result)]
    lines += _failure(outcome.failure) if outcome.failure else ()
    lines += _usage(observer.usage)
    if facts.get("first_event_seconds") is not None:
        lines.append(_row("first event", f"after {facts['first_event_seconds'] * 1000:.0f} ms"))
    if whole is None and events:
        lines.append(_row("stream", f"{counted(len(events), 'event')}, {size(len(data))}"))
    if facts.get("truncated"):
        lines.append(_row("note", "only the start of this stream was kept (relay_max_request)"))
    assemble = assembly.chat_messages if api is Api.CHAT else assembly.response_items
    for item in assemble(events):
        lines += ["", *_item(item, "", _MOST_ANSWERED)]
    return "\n".join(lines)


def _failure(failure: Failure) -> list[str]:
    name = " / ".join(filter(None, (failure.code, failure.type)))
    return [_row("error", clip(": ".join(filter(None, (name, failure.message))), _MOST_SENT))]


def _usage(usage: Usage) -> list[str]:
    if usage.input is None:
        return []
    cached = "" if usage.cached is None else f" ({usage.cached} cached)"
    return [_row("usage", f"{usage.input} input tokens{cached}, {usage.output or 0} output tokens")]


def _item(item: Any, number: str, most: int) -> Iterator[str]:
    kind = items.type_of(item)
    if kind == "message":
        if thought := item.get("reasoning_content") or item.get("reasoning"):
            yield from _block(f"{number}reasoning", _text(thought), most)
        said = _text(item.get("content") or item.get("refusal"))
        yield from _block(f"{number}{item.get('role')}", said, most)
        for call in list_at(item, "tool_calls"):
            function = object_at(call, "function")
            title = f"tool call {function.get('name')} ({string_at(call, 'id')})"
            yield from _block(title, _text(function.get("arguments")), most)
    elif kind == "reasoning":
        parts = [_text(item.get("summary")), _text(item.get("content"))]
        if secret := string_at(item, "encrypted_content"):
            parts.append(f"(encrypted, {size(len(secret))})")
        yield from _block(f"{number}reasoning", "\n".join(filter(None, parts)), most)
    elif isinstance(item, dict):
        title = " ".join(filter(None, (kind, string_at(item, "name"))))
        title += f" ({item['call_id']})" if "call_id" in item else ""
        rest = {k: v for k, v in item.items() if k not in ("type", "name", "call_id", "status")}
        payload = next((item[k] for k in ("arguments", "input", "output") if k in item), rest)
        yield from _block(number + title, _text(payload), most)
    else:
        yield from _block(f"{number}not an item", _text(item), most)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(
            string_at(part, "text") or string_at(part, "refusal") or _json(part) for part in value
        )
    return "" if value is None else _json(value)


def _json(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value).decode()


def _brief(value: Any) -> str:
    return clip(_json(value), 160)


def _tool_name(tool: Any) -> str:
    named = string_at(tool, "name") or string_at(object_at(tool, "function"), "name")
    return named or string_at(tool, "type") or "?"


def _row(label: str, value: str) -> str:
    return inert(f"{clip(label, 40):<19} {value}")


def _block(title: str, text: str, most: int) -> list[str]:
    """Text is indented under its title, so that none of it can pass for a title or a fact."""
    text = _BLOB.sub(lambda blob: f"{blob[0][:24]}… ({size(len(blob[0]))})", text)
    if len(text) > most:
        text = f"{text[:most]}… ({len(text) - most} more characters)"
    lines = text.replace("\r\n", "\n").split("\n") if text else []
    return [inert(clip(title, 200)), *("    " + inert(line, keep="\t") for line in lines)]
