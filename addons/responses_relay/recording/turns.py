"""The one reader of recorded turns: a flow as requests, each with its reply.

An HTTP flow is one turn. A socket's messages are sorted by the rules of a live `Session`:
- Each lane (`stream_id`) answers its requests in order.
- A final event or an error ends a turn, and so does the start of another response on its lane.
- A `response.failed` that gives the details of an error belongs to the turn which that error ended.
- A message that was held back from the client is in no turn, and nor is a `response.interrupt` or
  its answer.

Beyond that sorting, nothing is decoded or parsed until it is asked for.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage

from responses_relay import flows
from responses_relay.api import endpoints, jsontext, sse
from responses_relay.api.endpoints import Api
from responses_relay.api.events import Event, looks_final
from responses_relay.api.jsontext import string_at
from responses_relay.api.observers import ResponsesObserver
from responses_relay.config.values import Config
from responses_relay.recording import parsing, replies
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.recording.parsing import LoadObject
from responses_relay.recording.replies import RecordedReply
from responses_relay.usage import limits

LIMIT = Config.max_request
_RESPONSE_ID = re.compile(rb'"(?:response"\s*:\s*\{[^{}]*?")?id"\s*:\s*"([^"]+)"')


@dataclass(eq=False)
class SocketMessages:
    """One turn's share of a socket. The messages are the flow's own objects."""

    lane: str | None
    request: WebSocketMessage | None = None
    """None if it has been trimmed away, or if the upstream spoke unasked."""
    replies: list[WebSocketMessage] = field(default_factory=list)
    ended: bool = False
    """False for a turn that was cut, or is still running."""
    error_status: int | None = None
    """The HTTP status of an error that came in place of a reply."""
    observer: ResponsesObserver = field(default_factory=lambda: ResponsesObserver(LIMIT))

    @property
    def last(self) -> WebSocketMessage | None:
        if self.replies:
            return self.replies[-1]
        return self.request

    def add(self, message: WebSocketMessage, event: Event) -> None:
        if not self.replies:
            self.error_status = event.status
        self.replies.append(message)
        self.observer.see(event.fields, event.data, event.name)


def items_to_echo(observer: ResponsesObserver) -> list[Any]:
    """A reply's items as each was finished, which is how Codex echoes them."""
    return observer.finished_items() or observer.output() or []


@dataclass(frozen=True, eq=False)
class RecordedTurn:
    flow: http.HTTPFlow
    socket: SocketMessages | None = None
    """None over HTTP."""
    limit: int = LIMIT
    """The most bytes that a body may have when decoded."""

    @cached_property
    def request_body(self) -> bytes | None:
        """The decoded request. None if the recording lacks it, or it cannot be decoded."""
        if self.socket is None:
            return flows.body_of(self.flow.request, self.limit).data
        if self.socket.request is None:
            return None
        return self.socket.request.content

    def parse_request(self, load: LoadObject = jsontext.load_object) -> ParsedRequest:
        """The request. One on a socket is given as it would have been over HTTP."""
        data, fields = flows.PARSED_REQUEST.get(self.flow) or (None, None)
        if data is self.request_body and fields is not None:  # The text form has parsed it.
            return replace(parsing.parse_request(self.flow.request, b""), body=fields)
        parse = parsing.parse_message if self.socket else parsing.parse_request
        return parse(self.flow.request, self.request_body or b"", load)

    @property
    def status(self) -> int | None:
        """The reply's status, or the one that it would have had over HTTP. None if none came."""
        if self.socket:
            return self.socket.error_status or 200
        if self.flow.response is None:
            return None
        return self.flow.response.status_code

    @cached_property
    def reply_body(self) -> bytes | None:
        """As much as was recorded, decoded. A socket's is given as it would have been over HTTP."""
        if self.socket:
            return _as_body(self.socket)
        if self.flow.response is None:
            return None
        return flows.body_of(self.flow.response, self.limit).data

    @property
    def has_whole_reply(self) -> bool:
        """Whether a reply came, and the recording has all that came of it."""
        if self.flow.metadata.get("relay", {}).get("truncated"):
            return False
        return self.socket is not None or self.reply_body is not None

    @property
    def was_stopped(self) -> bool:
        """Whether a limit of the run refused it, which says nothing of what a server would."""
        return self.status == 400 and limits.is_refusal(self.reply_body or b"")

    @property
    def times(self) -> tuple[float, float]:
        """When the whole request had come, and when its reply ended."""
        if self.socket and self.socket.request and self.socket.last:
            asked = self.socket.request.timestamp
            ended = self.socket.last.timestamp
        else:
            request = self.flow.request
            response = self.flow.response
            asked = request.timestamp_end or request.timestamp_start
            ended = (response and response.timestamp_end) or asked
        if self.flow.error:
            ended = max(ended, self.flow.error.timestamp)
        return asked, ended

    @cached_property
    def reply(self) -> RecordedReply:
        """The events, outcome, usage and output of as much as was recorded."""
        if self.socket and not self.socket.error_status:
            return replies.read_messages(message.content for message in self.socket.replies)
        api = endpoints.api_at(self.flow.request.path) or Api.RESPONSES
        return replies.read_body(api, self.status or 200, self.reply_body or b"")

    @property
    def response_id(self) -> str | None:
        """The id of a model's reply, found without parsing the reply."""
        if self.socket:
            return string_at(self.socket.observer.response, "id")
        if not (flows.api_of(self.flow.request) and self.has_whole_reply):
            return None
        named = _RESPONSE_ID.search(self.reply_body or b"")
        if named is None:
            return None
        return named[1].decode(errors="replace")

    def reply_headers(self) -> http.Headers:
        """A copy of the headers that go with `reply_body`."""
        if self.socket and self.socket.error_status:
            return http.Headers(content_type="application/json")
        if self.socket:
            return http.Headers(content_type="text/event-stream")
        if self.flow.response is None:
            return http.Headers()
        headers = http.Headers(self.flow.response.headers.fields)
        headers.pop("content-encoding", None)
        return headers


def turns_in(flow: http.HTTPFlow, limit: int = LIMIT) -> list[RecordedTurn]:
    """The flow's turns, in the order that they began."""
    if not flows.is_upgrade(flow.request):
        return [RecordedTurn(flow, None, limit)]
    return [RecordedTurn(flow, messages, limit) for messages in sorted_messages(flow)]


def messages_in(flow: http.HTTPFlow) -> Iterator[tuple[WebSocketMessage, RecordedTurn | None]]:
    """What a socket's client sent and got, in recorded order, each with its turn if it has one."""
    if flow.websocket is None:
        return
    owners: dict[int, RecordedTurn] = {}
    for messages in sorted_messages(flow):
        turn = RecordedTurn(flow, messages)
        for owned in (messages.request, *messages.replies):
            owners[id(owned)] = turn
    for message in flow.websocket.messages:
        if message.from_client or not message.dropped:
            yield message, owners.get(id(message))


def sorted_messages(flow: http.HTTPFlow) -> list[SocketMessages]:
    """A socket's messages, turn by turn."""
    if flow.websocket is None:
        return []
    sorter = _MessageSorter()
    for message in flow.websocket.messages:
        if message.from_client:
            sorter.from_client(message)
        elif not message.dropped:
            sorter.from_server(message)
    return sorter.turns


def _as_body(socket: SocketMessages) -> bytes:
    if socket.error_status:
        return socket.replies[0].content
    events = (Event.read(message.content) for message in socket.replies)
    return b"".join(sse.encode(event.data, event.kind) for event in events if event.fields)


@dataclass
class _RecordedLane:
    running: deque[SocketMessages] = field(default_factory=deque)
    response_id: str | None = None
    """Of the first running turn."""
    errored: SocketMessages | None = None
    """The turn that an error has just ended, if a `response.failed` may still come for it."""
    errored_id: str | None = None

    def end_first(self) -> None:
        self.running.popleft().ended = True
        self.response_id = None


class _MessageSorter:
    def __init__(self) -> None:
        self.turns: list[SocketMessages] = []
        self._lanes: dict[str | None, _RecordedLane] = {}

    def from_client(self, message: WebSocketMessage) -> None:
        fields = jsontext.load_object(message.content)
        if string_at(fields, "type") == "response.create":
            self._begin(string_at(fields, "stream_id"), message)

    def from_server(self, message: WebSocketMessage) -> None:
        event = Event.read(message.content)
        if event.fields is None:
            self._unread(message, event)
            return
        name = string_at(event.fields, "stream_id")
        lane = self._lane(name)
        if event.of_response or event.kind == "error":
            self._of_reply(name, message, event)
        elif lane.running and not event.answers_interrupt:
            lane.running[0].add(message, event)

    def _lane(self, name: str | None) -> _RecordedLane:
        if name not in self._lanes:
            self._lanes[name] = _RecordedLane()
        return self._lanes[name]

    def _begin(self, name: str | None, request: WebSocketMessage | None) -> None:
        turn = SocketMessages(name, request)
        self.turns.append(turn)
        self._lane(name).running.append(turn)

    def _of_reply(self, name: str | None, message: WebSocketMessage, event: Event) -> None:
        lane = self._lanes[name]
        errored = lane.errored
        lane.errored = None
        is_failed = event.kind == "response.failed"
        if errored and is_failed and lane.errored_id in (None, event.response_id):
            errored.add(message, event)
            return
        if event.kind == "response.created" and lane.response_id:
            lane.end_first()
        was_idle = not lane.running
        if was_idle:
            self._begin(name, None)
        turn = lane.running[0]
        turn.add(message, event)
        lane.response_id = lane.response_id or event.response_id
        if event.kind == "error":
            # An error on an idle lane is about the socket, and one with a status says it all.
            if not was_idle and (lane.response_id or not event.is_last):
                lane.errored = turn
                lane.errored_id = lane.response_id
            lane.end_first()
        elif event.is_last:
            lane.end_first()

    def _unread(self, message: WebSocketMessage, event: Event) -> None:
        """A message that cannot be parsed names no lane, so it has a turn only if one is busy."""
        busy = [lane for lane in self._lanes.values() if lane.running]
        if len(busy) != 1:
            return
        busy[0].running[0].add(message, event)
        if looks_final(message.content):
            busy[0].end_first()
