"""A recording as requests and their replies. A socket's turns come as they would over HTTP."""

import re
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlencode

from mitmproxy import http

from responses_relay.api import endpoints, flows, jsontext, sse
from responses_relay.api.caller import FETCHING
from responses_relay.api.config import Config
from responses_relay.api.jsontext import Object, string_at
from responses_relay.api.observer import ResponsesObserver, type_of
from responses_relay.recording.question import Asked

LIMIT = Config.max_request
_RESPONSE_ID = re.compile(rb'"(?:response"\s*:\s*\{[^{}]*?")?id"\s*:\s*"([^"]+)"')


@dataclass(frozen=True)
class RecordedTurn:
    asked: Asked
    reply: http.Response | None
    """Its `raw_content` is None if the recording lacks some of it."""
    response_id: str | None = None
    output: list[Any] | None = None
    """Only on a socket: the reply's items, which a later turn may build on."""


def asked_in(request: http.Request, data: bytes) -> Asked:
    """The host and most of the query are left out: they say where the upstream was."""
    route = f"{request.method} {endpoints.bare_path(request.path)}"
    query = [pair for pair in request.query.fields if pair[0] in FETCHING]
    if request.method == "GET" and (query := sorted(set(query) - {("stream", "false")})):
        route += f"?{urlencode(query, errors='replace')}"
    body = jsontext.load_object(data)
    if body is None:
        body = {"body": data.decode(errors="surrogateescape")} if data else {}
    caller = flows.caller_of(request)
    return Asked(route, body, caller.secrets, caller.conversation)


def turns_in(flow: http.HTTPFlow) -> list[RecordedTurn]:
    if flows.is_upgrade(flow.request):
        return [turn.over_http(flow) for turn in _socket_turns(flow)]
    if (data := flows.body_of(flow.request, LIMIT).data) is None:
        return []
    reply, named = flow.response and flows.twin(flow.response), None
    if reply:
        reply.raw_content = None if _is_cut(flow) else flows.body_of(reply, LIMIT).data
        reply.headers.pop("content-encoding", None)
        named = flows.api_of(flow.request) and _RESPONSE_ID.search(reply.raw_content or b"")
    response_id = named[1].decode(errors="replace") if named else None
    return [RecordedTurn(asked_in(flow.request, data), reply, response_id)]


def _is_cut(flow: http.HTTPFlow) -> bool:
    return bool(flow.metadata.get("relay", {}).get("truncated"))


@dataclass
class _SocketTurn:
    request: bytes
    lane: Any
    observer: ResponsesObserver = field(default_factory=lambda: ResponsesObserver(LIMIT))
    events: list[bytes] = field(default_factory=list)
    error: http.Response | None = None

    def see(self, event: Object, data: bytes) -> None:
        self.observer.see_event(event, data)
        status = jsontext.integer_at(event, "status") or jsontext.integer_at(event, "status_code")
        if type_of(event) == "error" and status and not self.events:
            self.error = flows.json_response(status, data)
        self.events.append(sse.encode(data, type_of(event)))

    def over_http(self, flow: http.HTTPFlow) -> RecordedTurn:
        asked = asked_in(flow.request, self.request)
        route = f"POST {endpoints.bare_path(flow.request.path)}"
        headers = {"content-type": "text/event-stream"}
        reply = self.error or http.Response.make(200, b"".join(self.events), headers)
        if _is_cut(flow):
            reply.raw_content = None
        return RecordedTurn(
            replace(asked, route=route, body=asked.body | {"stream": True}),
            reply,
            string_at(self.observer.response, "id"),
            # Codex echoes each item as it was finished, which may differ from the last event's.
            self.observer.finished_items() or self.observer.output() or [],
        )


def _socket_turns(flow: http.HTTPFlow) -> list[_SocketTurn]:
    turns: list[_SocketTurn] = []
    for message in flow.websocket.messages if flow.websocket else ():
        event = jsontext.load_object(message.content) or {}
        if not message.from_client:
            lane = (turn for turn in turns if turn.lane == event.get("stream_id"))
            turn = next((turn for turn in lane if not turn.observer.outcome), None)
            if turn and event and not message.dropped:
                turn.see(event, message.content)
        elif event.get("type") == "response.create":
            turns.append(_SocketTurn(message.content, event.get("stream_id")))
    return turns


def continued(earlier: RecordedTurn, turn: RecordedTurn) -> RecordedTurn:
    """A socket's turn with the whole conversation in place of its parent's id."""
    before, made = earlier.asked.items, earlier.output or []
    body = turn.asked.body | {"input": [*before, *made, *turn.asked.items]}
    del body["previous_response_id"]
    supplied = earlier.asked.supplied | set(range(len(before), len(before) + len(made)))
    return replace(turn, asked=replace(turn.asked, body=body, supplied=supplied))
