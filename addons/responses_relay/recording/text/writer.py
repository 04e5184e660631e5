"""A flow as a turn of the text form, which says only what is new since an earlier turn."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from mitmproxy import http

from responses_relay import flows
from responses_relay.api.item_types import item_type
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.recording.text import framing, items, kept, layout, markers, spelling, varying
from responses_relay.recording.text.answers import WrittenAnswer, answer_in, raw_body
from responses_relay.recording.text.framing import as_text
from responses_relay.recording.text.layout import OneLine
from responses_relay.recording.text.references import Targets, changes, packed
from responses_relay.recording.text.spelling import COMPACT
from responses_relay.recording.text.turn import (
    AUTOMATIC_LENGTH,
    LABELS,
    HeldItem,
    HeldItems,
    TextTurn,
)
from responses_relay.support.lru import Lru

_MOST_TURNS = 64
_MOST_BYTES = 64 * 1024**2
_SHORT_ITEM = 100
_PATH = re.compile(r"/[!-~]*")
_HOST = re.compile(r"[\w.:-]+", re.ASCII)


class TextWriter:
    """Writes one file's turns, and remembers the latest for the next to build on."""

    def __init__(self) -> None:
        self.version = markers.VERSION
        """The file's format. A file that exists keeps the one that it has."""
        self._recent: Lru[int, TextTurn] = Lru(_MOST_BYTES)
        self._sockets: Lru[str, int] = Lru(_MOST_TURNS)
        self._count = 0

    def skip(self, number: int) -> None:
        """Note that the file has a turn of this number, so that the next gets a higher one."""
        self._count = max(self._count, number)

    def remember(self, turn: TextTurn) -> None:
        self.skip(turn.number)
        size = sum([len(item.compact) for item in turn.items])
        size += len(spelling.spelled([turn.settings, turn.reply]))
        # No turn counts for less than its share, and one of any size fits.
        weight = min(max(size, _MOST_BYTES // _MOST_TURNS), _MOST_BYTES)
        self._recent.put(turn.number, turn, weight)

    def written(self, flow: http.HTTPFlow, indent: str) -> tuple[TextTurn, bytes]:
        """The flow's turn and its text. Once that is in the file, `remember` the turn."""
        try:
            return self._text(flow, indent, parses=True)
        except RecursionError:
            return self._text(flow, indent, parses=False)

    def _text(self, flow: http.HTTPFlow, indent: str, parses: bool) -> tuple[TextTurn, bytes]:
        turn, document = self._document(flow, parses)
        if self.version > 1:
            document = varying.gathered(document)
        return turn, markers.enclosed(layout.lines(document, "  "), indent)

    def _document(self, flow: http.HTTPFlow, parses: bool) -> tuple[TextTurn, Object]:
        line: Object = {}
        turn = TextTurn(self._count + 1, _request_line(flow.request, line))
        turn.wire["line"] = line | _unusual(flow)
        sent = _sent_in(flow)
        body = None
        if parses:
            body = _parsed_request(flow, sent or b"")
        if body is not None:
            _take_request(turn, body)
        base = self._base_for(turn)
        document: Object = {"turn": turn.number}
        wire: Object = {}
        follows = _follows(turn, base)
        if follows:
            document["after"] = base.number
        elif base.number:
            document["like"] = base.number
        if turn.request != base.request or not base.number:
            document["request"] = turn.request
        if body is None:
            turn.settings = turn.inherited_settings(base)
            if flow.request.raw_content != b"" or turn.settings or flow.websocket:
                document["body"] = raw_body(flow.request.raw_content)
        else:
            self._add_settings(document, turn, base)
            _add_input(document, wire, turn, base, follows)
        _add_spelling(wire, turn, base, body, sent)
        _add_labels(wire, turn, base)
        usual = base.wire.get("response_json", COMPACT)
        answer = answer_in(flow, turn, usual, has_request=body is not None, parses=parses)
        document |= answer.shown
        if flow.error:
            document["error"] = packed(flow.error.msg)
        document["wire"] = wire | self._wire(flow, turn, base, answer)
        return turn, document

    def _base_for(self, turn: TextTurn) -> TextTurn:
        """The turn that this one continues, or else the one with which it shares most."""
        own = {item.compact for item in turn.items}
        best = TextTurn()
        best_score = (-1, False, False)
        for other in reversed(self._recent.values()):
            if best_score[0] > len(other.items):
                continue
            follows = _follows(turn, other)
            shared = sum([item.compact in own for item in other.items])
            is_echoed = follows and any(spelling.spelled(item) in own for item in other.reply)
            score = (shared, is_echoed, other.request == turn.request)
            if score > best_score:
                best = other
                best_score = score
        return best

    def _add_settings(self, document: Object, turn: TextTurn, base: TextTurn) -> None:
        inherited = turn.inherited_settings(base)
        found = changes(inherited, turn.settings)
        if any(len(spelling.spelled(value)) > _SHORT_ITEM for value in found.values()):
            targets = Targets()
            for other in self._recent.values():
                targets.add_settings(other.settings, f"{other.number}.settings")
            found = changes(inherited, turn.settings, targets)
        if found or turn.input is None:
            document["settings"] = _with_short_schemas(found)

    def _wire(
        self, flow: http.HTTPFlow, turn: TextTurn, base: TextTurn, answer: WrittenAnswer
    ) -> Object:
        turn.wire["headers"] = _fields(kept.headers(flow.request), flow.request.raw_content)
        turn.wire["response_headers"] = base.wire.get("response_headers", {})
        if flow.response:
            turn.wire["response_headers"] = _fields(
                flow.response.headers, flow.response.raw_content
            )
        wire: Object = {}
        for key in ("line", "headers", "response_headers"):
            found = changes(base.wire.get(key, {}), turn.wire[key])
            if found:
                wire[key] = OneLine(found)
        turn.wire["response_json"] = answer.style
        if answer.style != base.wire.get("response_json", COMPACT):
            wire["response_json"] = answer.style
        if flow.websocket:
            wire["socket"] = OneLine(packed(self._socket(flow, turn)))
        turn.wire["facts"] = kept.facts(flow)
        measured = packed(_measured(flow))
        facts = changes(base.wire.get("facts", {}), turn.wire["facts"])
        if facts:
            measured["facts"] = facts
        return wire | answer.wire | {"measured": OneLine(measured)}

    def _socket(self, flow: http.HTTPFlow, turn: TextTurn) -> Object:
        assert flow.websocket
        first = self._sockets.get(flow.client_conn.id) or turn.number
        self._sockets.put(flow.client_conn.id, first)
        names = ("closed_by_client", "close_code", "close_reason", "timestamp_end")
        facts = {name: getattr(flow.websocket, name) for name in names}
        return {"connection": first} | {
            name: facts[name] for name in names if facts[name] is not None
        }


def _with_short_schemas(value: Any) -> Any:
    """A tool's schema would take dozens of lines, which say little."""
    if isinstance(value, list):
        return [_with_short_schemas(element) for element in value]
    if not isinstance(value, dict):
        return value
    if "properties" in value:
        return OneLine(value)
    return {key: _with_short_schemas(member) for key, member in value.items()}


def _shown(item: Any) -> Any:
    if string_at(item, "type") == "additional_tools":
        return _with_short_schemas(item)
    return items.shown(item)


def _request_line(request: http.Request, exact: Object) -> str:
    """The method and URL. A part that would not be read back from them is put in `exact`."""
    data = request.data
    parts = {
        "method": (as_text(data.method), _HOST, "POST"),
        "scheme": (as_text(data.scheme), re.compile("https?"), "http"),
        "host": (data.host, _HOST, "unknown"),
        "path": (as_text(data.path), _PATH, "/"),
    }
    shown = {}
    for name, (text, usual, otherwise) in parts.items():
        shown[name] = text
        if not usual.fullmatch(text):
            shown[name] = otherwise
            exact[name] = text
    authority = flows.authority(shown["scheme"], shown["host"], data.port)
    return f"{shown['method']} {shown['scheme']}://{authority}{shown['path']}"


def _unusual(flow: http.HTTPFlow) -> Object:
    found: Object = {}
    if flow.request.data.authority:
        found["authority"] = as_text(flow.request.data.authority)
    if flow.response and flow.response.data.reason:
        found["reason"] = as_text(flow.response.data.reason)
    for prefix, message in (("", flow.request), ("response_", flow.response)):
        if message and message.http_version != "HTTP/1.1":
            found[f"{prefix}version"] = message.http_version
        if message and message.trailers is not None:
            found[f"{prefix}trailers"] = _fields(message.trailers, None)
    return found


def _fields(headers: http.Headers, body: bytes | None) -> Object:
    values: dict[str, list[str]] = {}
    for name, value in headers.fields:
        if name.lower() == b"content-length" and value == b"%d" % len(body or b""):
            value = AUTOMATIC_LENGTH.encode()
        values.setdefault(as_text(name), []).append(as_text(value))
    return values | {name: found[0] for name, found in values.items() if len(found) == 1}


def _sent_in(flow: http.HTTPFlow) -> bytes | None:
    if flow.websocket is None:
        return flow.request.raw_content
    messages = flow.websocket.messages
    if messages and framing.flags_of(messages[0]) == "client":
        return messages[0].content
    return None


def _parsed_request(flow: http.HTTPFlow, sent: bytes) -> Object | None:
    """A request to a model keeps its values. Any other may be a file, and keeps every byte."""
    body = spelling.parsed(sent)
    if body is None or flow.websocket or flows.api_of(flow.request):
        return body
    style = spelling.style_of(sent, COMPACT, partial(spelling.spelled, body))
    if spelling.spelled(body, style) == sent:
        return body
    return None


def _take_request(turn: TextTurn, body: Object) -> None:
    turn.settings = dict(body)
    if object_at(body, LABELS):
        turn.labels = turn.settings.pop(LABELS)
    given = body.get(turn.input_key)
    if isinstance(given, list) and all(isinstance(item, dict) for item in given):
        turn.input = HeldItems.of([HeldItem(item) for item in given])
    elif isinstance(given, str) and not turn.is_chat:
        turn.input = given
    if turn.input is not None:
        del turn.settings[turn.input_key]


def _follows(turn: TextTurn, base: TextTurn) -> bool:
    earlier = base.items
    if not isinstance(turn.input, HeldItems) or not 0 < len(earlier) < turn.input.count:
        return False
    pairs = zip(reversed(earlier), reversed(turn.items[: len(earlier)]), strict=True)
    return all(old.compact == new.compact for old, new in pairs)


def _is_the_models(item: Any) -> bool:
    kind = string_at(item, "type") or ""
    role = string_at(item, "role")
    return role == "assistant" or kind == "reasoning" or item_type(kind).is_call


def _add_input(
    document: Object, wire: Object, turn: TextTurn, base: TextTurn, follows: bool
) -> None:
    if not isinstance(turn.input, HeldItems):
        if turn.input is not None:
            document["input"] = packed(turn.input)
        return
    targets = Targets()
    targets.add_reply(base.reply, f"{base.number}.reply")
    if not follows:
        document["input"] = _with_ranges(turn.items, base, targets)
        return
    new = turn.items[len(base.items) :]
    turn.input = base.followed_by(new)  # So that the two turns hold one copy.
    echo: list[Any] = []
    while new and base.reply and _is_the_models(new[0].value):
        near = f"{base.number}.reply.{len(echo)}."
        echo.append(packed(new.pop(0).value, targets, "output", near))
    if echo != [{"$": f"{base.number}.reply.{number}"} for number in range(len(base.reply))]:
        wire["echo"] = [OneLine(item) for item in echo]
    document["input"] = (_shown(packed(item.value)) for item in new)


def _with_ranges(listed: list[HeldItem], base: TextTurn, targets: Targets) -> Iterator[Any]:
    """The items, with each stretch that `base` has too given by its place there."""
    earlier = base.items
    places = {item.compact: place for place, item in reversed(list(enumerate(earlier)))}
    position = 0
    while position < len(listed):
        item = listed[position]
        first = places.get(item.compact, len(earlier))
        length = 0
        while position + length < len(listed) and first + length < len(earlier):
            if listed[position + length].compact != earlier[first + length].compact:
                break
            length += 1
        if length > 1 or (length and len(item.compact) > _SHORT_ITEM):
            yield {"$": f"{base.number}.input.{first}-{first + length - 1}"}
        elif _is_the_models(item.value):
            yield _shown(packed(item.value, targets, "output"))
        else:
            yield _shown(packed(item.value))
        position += max(length, 1)


def _add_labels(wire: Object, turn: TextTurn, base: TextTurn) -> None:
    found = changes(turn.inherited_labels(base), turn.labels)
    if found:
        wire[LABELS] = OneLine(found)
    places = {name: place for place, name in enumerate(sorted(turn.labels))}
    if list(places) != list(turn.labels):
        wire["label_order"] = [places[name] for name in turn.labels]


def _add_spelling(
    wire: Object, turn: TextTurn, base: TextTurn, body: Object | None, sent: bytes | None
) -> None:
    usual = base.wire.get("json", COMPACT)
    turn.wire["json"] = usual
    turn.wire["order"] = base.wire.get("order", [])
    if body is None:
        return
    # The reader will have the settings in the order in which they first came.
    names = turn.inherited_settings(base) | body
    turn.settings = {name: turn.settings[name] for name in names if name in turn.settings}
    if turn.member_names() != list(body):
        turn.wire["order"] = list(body)
        wire["order"] = OneLine(packed(list(body)))
    style = spelling.style_of(sent or b"", usual, turn.json_body)
    if style != usual:
        turn.wire["json"] = style
        wire["json"] = style


def _measured(flow: http.HTTPFlow) -> Object:
    """The flow's times and notes. Microseconds tell the order of requests sent at once."""
    start = flow.request.timestamp_start
    times = [flow.request.timestamp_end, None, None]
    if flow.response:
        times[1:] = [flow.response.timestamp_start, flow.response.timestamp_end]
    if flow.websocket and flow.websocket.messages:
        messages = flow.websocket.messages
        times += [message.timestamp for message in (*messages[:2], messages[-1])]
    seconds = []
    latest = start
    for time in times:
        latest = time or latest
        seconds.append(round(latest - start, 6))
    found: Object = {"at": round(start, 6), "seconds": seconds}
    if flow.response and flow.response.timestamp_end is None:
        found["ended"] = False
    if flow.error:
        found["error_after"] = round(flow.error.timestamp - start, 3)
    return found | kept.notes(flow)
