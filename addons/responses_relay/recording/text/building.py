"""The mitmproxy flow that a turn of the text form stands for."""

import base64
import copy
import re
from typing import Any

from mitmproxy import connection, http, websocket
from mitmproxy.flow import Error

from responses_relay import flows
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.api.writer import events_of
from responses_relay.recording.text import framing, handwritten, limits, runs
from responses_relay.recording.text.framing import as_bytes
from responses_relay.recording.text.mistakes import Mistake, at, line_of
from responses_relay.recording.text.references import Resolver, texts_in
from responses_relay.recording.text.spelling import COMPACT, spelled
from responses_relay.recording.text.turn import AUTOMATIC_LENGTH, BODY_KEYS, TextTurn, usual_status

_REQUEST = re.compile(r"(\S+) (https?)://(\[[^]]*\]|[^\s/:]+)(?::(\d+))?(/.*)", re.DOTALL)
_PORTS = {"http": 80, "https": 443}
_ANSWERS = (*BODY_KEYS, "status", "error")
_JSON = "application/json"
# To mitmproxy, a time of 0 means that there is none.
_NO_TIME = 1.0
# A stream that is made for a reply has an event for each word, and repeats each text.
_GAP = re.compile(r"\s+")
_EVENT_COST = 800
_COPIES = 6


class FlowBuilder:
    def __init__(self, turn: TextTurn, document: Object, resolver: Resolver) -> None:
        self._turn = turn
        self._document = document
        self._wire: Object = document.get("wire", {})
        self._resolver = resolver
        self._measured: Object = {}

    def flow(self) -> http.HTTPFlow:
        self._check_answer()
        with at(self._wire, "measured"):
            given = self._wire.get("measured", {})
            self._measured = {key: self._unpacked(given, key) for key in given if key != "facts"}
            start = self._time(0)
        nowhere = ("127.0.0.1", 0)
        client = connection.Client(peername=nowhere, sockname=nowhere, timestamp_start=start)
        flow = http.HTTPFlow(client, connection.Server(address=None))
        flow.timestamp_created = start
        with at(self._document):
            flow.request = self._request()
            flow.server_conn.address = (flow.request.host, flow.request.port)
            flow.response = self._response()
            if "socket" in self._wire:
                self._add_socket(flow)
            elif flow.request.raw_content and "body" not in self._document:
                parsed = (flow.request.raw_content, self._turn.json_value())
                flows.PARSED_REQUEST.set(flow, parsed)
            self._add_notes(flow)
        return flow

    def _check_answer(self) -> None:
        document = self._document
        if not any(key in document for key in _ANSWERS):
            raise Mistake("this turn has no `reply`", line_of(document))
        bodies = [key for key in document if key in BODY_KEYS]
        if len(bodies) > 1:
            raise Mistake(
                f"a turn has only one of {', '.join(bodies)}", line_of(document, bodies[1])
            )
        status = document.get("status")
        if status is not None and not 100 <= status <= 999:
            raise Mistake(f"{status} is not an HTTP status", line_of(document, "status"))
        if not self._wire:
            handwritten.check_answer(document, self._turn)

    @property
    def _is_api_error(self) -> bool:
        """Whether someone wrote an error status with no body, which the recorder never does."""
        has_body = "socket" in self._wire or any(key in self._document for key in BODY_KEYS)
        return not has_body and (self._document.get("status") or 0) >= 400

    def _unpacked(self, mapping: Object, key: str) -> Any:
        with at(mapping, key):
            value = self._resolver.unpacked(mapping.get(key))
            self._resolver.count_value(value)
        return value

    def _time(self, position: int) -> float:
        """The start and end of the request, of the response, and then of a socket's messages."""
        offsets = [0, *self._measured.get("seconds", [])]
        return float(self._measured.get("at", _NO_TIME) + offsets[min(position, len(offsets) - 1)])

    def _raw(self, key: str) -> bytes | None:
        with at(self._document, key):
            given = self._document[key]
            if isinstance(given, dict):
                return base64.b64decode("".join(given["base64"].split()), validate=True)
            if given is None:
                return None
            return as_bytes(given)

    def _request(self) -> http.Request:
        turn = self._turn
        found = _REQUEST.fullmatch(turn.request)
        if not found:
            problem = "`request` must be a method and a URL, such as POST https://host/v1/responses"
            raise Mistake(problem, line_of(self._document, "request"))
        method, scheme, host, port, path = found.groups()
        if "body" in self._document:
            body = self._raw("body")
        else:
            body = self._json_request()
        line = turn.wire["line"]
        if "socket" in self._wire:
            body = b""
        return http.Request(
            line.get("host", host.strip("[]")),
            int(port or _PORTS[scheme]),
            as_bytes(line.get("method", method)),
            as_bytes(line.get("scheme", scheme)),
            as_bytes(line.get("authority", "")),
            as_bytes(line.get("path", path)),
            as_bytes(line.get("version", "HTTP/1.1")),
            _headers(turn.wire["headers"] or _default_headers(self._wire), body),
            body,
            _trailers(line.get("trailers")),
            self._time(0),
            self._time(1),
        )

    def _json_request(self) -> bytes:
        turn = self._turn
        if turn.input is None and not (turn.settings or "settings" in self._document):
            return b""
        return turn.json_body(turn.wire.get("json", COMPACT))

    def _response(self) -> http.Response | None:
        document = self._document
        status = document.get("status", usual_status("socket" in self._wire))
        if status is None:
            return None
        fields = self._turn.wire["response_headers"]
        body, kind = self._response_body()
        is_rewritten = self._turn.is_rewritten and "socket" not in self._wire
        if not self._wire or is_rewritten:
            fields = {"content-type": kind, "content-length": AUTOMATIC_LENGTH}
        elif self._is_api_error:
            fields = fields | {"content-type": kind, "content-length": AUTOMATIC_LENGTH}
        line = self._turn.wire["line"]
        end = None
        if self._measured.get("ended", True):
            end = self._time(3)
        return http.Response(
            as_bytes(line.get("response_version", "HTTP/1.1")),
            status,
            as_bytes(line.get("reason", "")),
            _headers(fields, body),
            body,
            _trailers(line.get("response_trailers")),
            self._time(2),
            end,
        )

    def _response_body(self) -> tuple[bytes | None, str]:
        """The body, and the content type to give it if none was recorded."""
        document = self._document
        style = self._turn.wire.get("response_json", COMPACT)
        if "response_body" in document:
            return self._raw("response_body"), "text/plain"
        if "response" in document:
            return spelled(self._unpacked(document, "response"), style), _JSON
        if self._is_api_error:
            error = self._unpacked(document, "error")
            return spelled(handwritten.error_body(document["status"], error)), _JSON
        if "socket" in self._wire or "reply" not in document:
            return b"", "text/plain"
        if self._turn.is_rewritten and not self._turn.settings.get("stream"):
            with at(document, "reply"):
                return spelled(self._made_up()), _JSON
        if self._turn.is_rewritten:
            style = COMPACT
        elif "response" in self._wire:
            return spelled(self._unpacked(self._wire, "response"), style), _JSON
        with at(self._wire, "events"):
            return framing.stream_of(self._entries(), style), "text/event-stream"

    def _entries(self) -> list[Any]:
        if not self._turn.is_rewritten:
            return runs.Unfolding(self._wire.get("events", []), self._resolver).entries()
        with at(self._document, "reply"):
            if any(_is_clients(entry) for entry in self._wire.get("events", [])):
                raise Mistake("the client spoke again on this socket, so its reply cannot change")
            self._resolver.spend(_COPIES * limits.weight(self._turn.reply))
            if self._turn.is_chat:
                return handwritten.completion_chunks(self._made_up())
            for _, text in texts_in(self._turn.reply, "", every_key=True):
                for _gap in _GAP.finditer(text):
                    self._resolver.spend(_EVENT_COST)
            return events_of(self._made_up())

    def _made_up(self) -> Object:
        turn = self._turn
        # A later request may name the recorded id.
        recorded = [
            object_at(runs.event_in(run), "response") for run in self._wire.get("events", [])
        ]
        names = [string_at(whole, "id") for whole in (self._wire.get("response"), *recorded)]
        name = next(filter(None, names), f"resp_{turn.number}")
        if turn.is_chat:
            return handwritten.completion(turn.reply, name, turn.settings)
        return handwritten.response(turn.reply, name, turn.settings)

    def _add_socket(self, flow: http.HTTPFlow) -> None:
        style = self._turn.wire.get("response_json", COMPACT)
        with at(self._wire, "events"):
            messages = [framing.message_of(entry, style) for entry in self._entries()]
        if "body" not in self._document:
            messages.insert(0, framing.message_of(["client", self._json_request().decode()], style))
        for position, message in enumerate(messages):
            message.timestamp = self._time(4 + position)
        with at(self._wire, "socket"):
            facts = self._unpacked(self._wire, "socket")
            flow.client_conn.id = f"socket-{facts.pop('connection', self._turn.number)}"
            flow.websocket = websocket.WebSocketData(messages, **facts)
            flow.websocket.get_state()  # This checks the types.

    def _add_notes(self, flow: http.HTTPFlow) -> None:
        if self._turn.is_rewritten and self._wire:  # They are about a reply that has gone.
            return
        if "error" in self._document and not self._is_api_error:
            when = self._time(0) + self._measured.get("error_after", 0)
            flow.error = Error(str(self._unpacked(self._document, "error")), when)
        if self._turn.wire.get("facts"):
            flow.metadata["relay"] = copy.deepcopy(self._turn.wire["facts"])
        flow.comment = str(self._measured.get("comment", ""))
        flow.marked = str(self._measured.get("marked", ""))


def _is_clients(entry: Any) -> bool:
    return isinstance(entry, list) and str(entry[0]).startswith("client")


def _default_headers(wire: Object) -> Object:
    if wire:
        return {}
    return {"content-type": _JSON}


def _headers(fields: Object, body: bytes | None) -> http.Headers:
    pairs = []
    for name, values in fields.items():
        if not isinstance(values, list):
            values = [values]
        if values == [AUTOMATIC_LENGTH] and name.lower() == "content-length":
            values = [len(body or b"")]
        pairs += [(as_bytes(name), as_bytes(str(value))) for value in values]
    return http.Headers(pairs)


def _trailers(fields: Object | None) -> http.Headers | None:
    if fields is None:
        return None
    return _headers(fields, None)
