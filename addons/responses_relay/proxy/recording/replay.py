"""`relay_replay`: answering clients from a recording."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mitmproxy import http

from responses_relay.core.config import Config
from responses_relay.core.errors import ApiError
from responses_relay.core.replay.matching import Question, Script
from responses_relay.core.reply.observer import ResponsesObserver, type_of
from responses_relay.core.wire import endpoints, items, jsontext, sse
from responses_relay.core.wire.jsontext import Object, Unparsable, string_at
from responses_relay.proxy import flows
from responses_relay.proxy.recording import reader
from responses_relay.proxy.recording.reader import FlowFileError

_LIMIT = Config.max_request
_NO_BODY = ApiError(
    400,
    "relay_replay has this request, but not the whole body of its reply. Record with relay_record.",
    "replay_miss",
)
_NO_REPLY = ApiError(
    502, "When this request was recorded, it got no reply.", "no_reply", "api_error"
)


def _route(request: http.Request, method: str | None = None) -> str:
    """The host and the query are left out: they say where the upstream was, and hold keys."""
    return f"{method or request.method} {endpoints.bare_path(request.path)}"


class Player:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._script: Script[http.Response | ApiError] = Script()
        sockets = _SocketTurns()
        for number, flow in enumerate(reader.read(path), 1):
            if flows.is_upgrade(flow.request):
                for body, reply in sockets.over_http(flow):
                    self._script.add(number, Question.of(_route(flow.request, "POST"), body), reply)
            elif (data := flows.body_of(flow.request, _LIMIT).data) is not None:
                self._script.add(number, Question.of(_route(flow.request), data), _reply_in(flow))
        if not self._script:
            raise FlowFileError(f"{path} holds no request that could be replayed")

    def answer(self, request: http.Request, body: bytes | None) -> http.Response | ApiError:
        try:
            reply = self._script.answer(Question.of(_route(request), body or b""))
        except (Unparsable, RecursionError):
            return ApiError(400, "relay_replay cannot compare a request this deep.", "replay_miss")
        if isinstance(reply, ApiError):
            return reply
        response = reply.copy()
        response.http_version = "HTTP/1.1"
        for framing in ("transfer-encoding", "connection", "keep-alive"):
            response.headers.pop(framing, None)
        flows.set_body(response, response.raw_content or b"")
        return response


def _reply_in(flow: http.HTTPFlow) -> http.Response | ApiError:
    if flow.response is None:
        return _NO_REPLY
    cut = flow.metadata.get("relay", {}).get("truncated")
    return _NO_BODY if cut or flow.response.raw_content is None else flow.response


@dataclass
class _Turn:
    request: Object
    observer: ResponsesObserver = field(default_factory=lambda: ResponsesObserver(_LIMIT))
    events: list[bytes] = field(default_factory=list)
    error: http.Response | None = None


class _SocketTurns:
    """Replay refuses sockets, so their turns are offered as a client would ask over HTTP."""

    def __init__(self) -> None:
        self._conversations: dict[str, list[object]] = {}

    def over_http(self, flow: http.HTTPFlow) -> Iterator[tuple[bytes, http.Response]]:
        for turn in _turns_in(flow):
            request = turn.request
            earlier = self._conversations.get(string_at(request, "previous_response_id") or "")
            whole = [*(earlier or ()), *items.items_in(request.get("input"))]
            if earlier is not None:
                del request["previous_response_id"]
            if response_id := string_at(turn.observer.response, "id"):
                self._conversations[response_id] = whole + (turn.observer.output() or [])
            if request.get("generate") is not False:
                headers = {"content-type": "text/event-stream"}
                reply = turn.error or http.Response.make(200, b"".join(turn.events), headers)
                yield jsontext.dumps(request | {"input": whole, "stream": True}), reply


def _turns_in(flow: http.HTTPFlow) -> list[_Turn]:
    turns: list[_Turn] = []
    for message in flow.websocket.messages if flow.websocket else ():
        event = jsontext.load_object(message.content) or {}
        if message.from_client:
            turns += [_Turn(event)] if event.get("type") == "response.create" else []
            continue
        lane = (t for t in turns if t.request.get("stream_id") == event.get("stream_id"))
        turn = next((t for t in lane if not t.observer.outcome), None)
        if turn and event and not message.dropped:
            turn.observer.see_event(event, message.content)
            status = jsontext.integer_at(event, "status")
            if type_of(event) == "error" and status and not turn.events:
                turn.error = flows.json_response(status, message.content)
            turn.events.append(sse.encode(message.content, type_of(event)))
    return turns
