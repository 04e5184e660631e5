"""A flow's response as the items that a person reads, and the events that refer to them."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mitmproxy import http

from responses_relay import flows
from responses_relay.api import assembly
from responses_relay.api.jsontext import Object, list_at, object_at
from responses_relay.recording.text import framing, items, runs, spelling
from responses_relay.recording.text.layout import OneLine
from responses_relay.recording.text.references import Targets, packed
from responses_relay.recording.text.turn import TextTurn, checksum, outline, usual_status


@dataclass(frozen=True)
class WrittenAnswer:
    style: str
    shown: Object
    wire: Object = field(default_factory=dict)


def raw_body(data: bytes | None) -> Any:
    if data is None:
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.encodebytes(data).decode()}


def answer_in(
    flow: http.HTTPFlow, turn: TextTurn, usual: str, has_request: bool, parses: bool
) -> WrittenAnswer:
    """The flow's response as it is written. This also sets the turn's `reply`.

    `usual` is the spelling of JSON to try first.
    """
    response = flow.response
    shown: Object = {}
    if response is None:
        shown["status"] = None
    elif response.status_code != usual_status(flow.websocket is not None):
        shown["status"] = response.status_code
    if flow.websocket:
        return _of_socket(flow, turn, usual, shown, has_request, parses)
    if response is None:
        return WrittenAnswer(usual, shown)
    data = response.raw_content
    found = None
    if data and parses:
        found = _of_body(flow, turn, usual, shown, data)
    return found or WrittenAnswer(usual, shown | {"response_body": raw_body(data)})


def _of_body(
    flow: http.HTTPFlow, turn: TextTurn, usual: str, shown: Object, data: bytes
) -> WrittenAnswer | None:
    """A model's reply keeps its values. Any other body may be a file, and keeps every byte."""
    is_models = flows.api_of(flow.request) is not None
    whole = spelling.parsed(data)
    if whole is not None:
        style = spelling.style_of(data, usual, partial(spelling.spelled, whole))
        if is_models:
            return _of_json(turn, style, shown, whole)
        if spelling.spelled(whole, style) == data:
            return WrittenAnswer(style, shown | {"response": packed(whole)})
        return None
    entries = framing.stream_entries(data)
    if not any(map(runs.event_in, entries)):
        return None
    style = _flat_style(usual, lambda one: framing.stream_of(entries, one) == data)
    rebuilt = framing.stream_of(entries, style)
    if rebuilt == data or (is_models and framing.stream_entries(rebuilt) == entries):
        return _of_events(turn, style, shown, entries, lambda: framing.stream_entries(data))
    return None


def _flat_style(usual: str, fits: Callable[[str], bool]) -> str:
    """The spelling of JSON that fits, of those that keep an event on one line."""
    if usual not in spelling.FLAT_STYLES:
        usual = spelling.COMPACT
    return spelling.best_style(spelling.FLAT_STYLES, usual, fits)


def _of_socket(
    flow: http.HTTPFlow, turn: TextTurn, usual: str, shown: Object, has_request: bool, parses: bool
) -> WrittenAnswer:
    assert flow.websocket
    messages = flow.websocket.messages
    if has_request:
        messages = messages[1:]

    def read() -> list[Any]:
        if parses:
            return [framing.message_entry(message) for message in messages]
        return [[framing.flags_of(one), framing.as_text(one.content)] for one in messages]

    entries = read()

    def fits(style: str) -> bool:
        made = (framing.message_of(entry, style).content for entry in entries)
        return all(data == message.content for data, message in zip(made, messages, strict=True))

    return _of_events(turn, _flat_style(usual, fits), shown, entries, read)


def _of_json(turn: TextTurn, style: str, shown: Object, whole: Object) -> WrittenAnswer:
    reply = list_at(whole, "output")
    if turn.is_chat:
        reply = [object_at(choice, "message") for choice in list_at(whole, "choices")]
    if not reply:
        return WrittenAnswer(style, shown | {"response": packed(whole)})
    turn.reply = reply
    wire = {"outline": outline(reply), "response": OneLine(packed(whole, _targets(turn)))}
    return WrittenAnswer(style, shown | {"reply": _shown(turn)}, wire)


def _of_events(
    turn: TextTurn, style: str, shown: Object, entries: list[Any], read: Callable[[], list[Any]]
) -> WrittenAnswer:
    """A stream as it is written. `read` gives the entries afresh, since folding changes them."""
    events = [runs.event_in(entry) for entry in entries]
    if turn.is_chat:
        turn.reply = [_chat_message(message) for message in assembly.chat_messages(events)]
    else:
        turn.reply = assembly.response_items(events)
    copy = read()
    folded = runs.folded(copy, turn.reply, _targets(turn))
    wire = {"outline": outline(turn.reply), "events": [OneLine(run) for run in folded]}
    if runs.has_own_text(copy):
        wire["outline"] = checksum(turn.reply)
    return WrittenAnswer(style, shown | {"reply": _shown(turn)}, wire)


def _shown(turn: TextTurn) -> list[Any]:
    return [items.shown(packed(item), is_whole=not turn.is_chat) for item in turn.reply]


def _chat_message(assembled: Object) -> Object:
    message = {key: value for key, value in assembled.items() if value}
    for call in message.get("tool_calls", []):
        call["type"] = "function"
    return message


def _targets(turn: TextTurn) -> Targets:
    targets = Targets()
    targets.add_reply(turn.reply, "reply")
    targets.add_settings(turn.settings, "settings")
    return targets
