"""`relay_replay`: answering clients from a recording, which stays on disk."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage
from wsproto.frame_protocol import Opcode

from responses_relay.api import endpoints, flows, jsontext, sse
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import Object, Unparsable
from responses_relay.api.lru import Lru
from responses_relay.api.text import counted, inert
from responses_relay.recording import turns
from responses_relay.recording.endings import COMES_LATE, STOPS_SHORT, Unfinished, ending_of
from responses_relay.recording.files import FlowFile, FlowFileError
from responses_relay.recording.matching import Match, Script, Unmatched
from responses_relay.recording.question import Asked
from responses_relay.recording.socket_history import SocketHistory
from responses_relay.recording.turns import RecordedTurn, SocketMessages
from responses_relay.recording.volatile import Patterns, renamed

logger = logging.getLogger(__name__)

_NO_REPLY = ApiError(
    502, "When this request was recorded, it got no reply.", "no_reply", "api_error"
)
_NO_BODY = "has this request, but not the whole body of its reply. Record with relay_record."
_MOST_MISSES = 100
_MOST_NAMED = 5
_POLL_AFTER_MS = "10"
# A socket's latest turns are held for the next to build on. Each turn of a client that sends its
# whole history is a copy of that, and is seldom built on, so it counts for several.
_OPEN_CONVERSATIONS = 16
_SENT_WHOLE = 4


@dataclass(frozen=True, eq=False)
class _Location:
    flow: int
    turn: int
    parent: "_Location | None"


@dataclass(frozen=True)
class _SoFar:
    """A socket's conversation up to one turn: its whole request, and what the reply added."""

    asked: Asked
    output: list[Any]

    def continued_by(self, asked: Asked) -> Asked:
        """The next request, with the whole conversation in place of its parent's id."""
        before = self.asked.items
        body = asked.body | {"input": [*before, *self.output, *asked.items]}
        del body["previous_response_id"]
        supplied = self.asked.supplied.union(range(len(before), len(before) + len(self.output)))
        return replace(asked, body=body, supplied=supplied)


def _is_empty(path: Path) -> bool:
    return not path.exists() or path.stat().st_size == 0


def _in_place_of_reply(ending: Unfinished | None) -> http.Response | ApiError:
    if ending is None or not ending.stalled:
        return _NO_REPLY
    response = flows.error_response(_NO_REPLY)
    COMES_LATE.set(response, ending)
    return response


class Player:
    """With `record_misses`, a miss is to go upstream.

    With that or with `may_be_empty`, the file may be missing or hold no request. With `until`,
    that many replies of a model are served in order, and every request after them is a miss.
    """

    def __init__(
        self,
        path: Path,
        match: str = "request",
        ignore: Patterns = (),
        record_misses: bool = False,
        may_be_empty: bool = False,
        until: int | None = None,
    ) -> None:
        self.path = path
        self.record_misses = record_misses or until is not None
        self.has_sockets = False
        """Whether any turn was recorded on a socket."""
        self._until = until
        self._misses: deque[str] = deque(maxlen=_MOST_MISSES)
        self._script = Script(self._asked, ignore, in_order=match == "order", until=until)
        self._routes: dict[_Location, str] = {}
        self._history = SocketHistory()
        self._warm_ups = 0
        self._file = FlowFile(path)
        needs_requests = not (record_misses or may_be_empty)
        if not needs_requests and _is_empty(path):
            return
        try:
            self._index()
            if needs_requests and not self._script:
                raise FlowFileError(f"{path} holds no request that could be replayed")
        except FlowFileError:
            self.close()
            raise
        if until is not None and until > self._script.turns:
            held = counted(self._script.turns, "turn")
            logger.warning(
                f"relay: {path} has only {held}, so turn {self._script.turns + 1} is live."
            )

    def close(self) -> None:
        self._file.close()

    def take_misses(self) -> list[str]:
        """Why each of the latest misses got no reply, for those since the last call."""
        misses = self._misses
        self._misses = deque(maxlen=_MOST_MISSES)
        return list(misses)

    @property
    def has_misses(self) -> bool:
        return bool(self._misses) and not self.record_misses

    def unused(self) -> str | None:
        """A sentence about the recorded replies that no request has been given."""
        # Whether a client lists the models depends on a cache of its own.
        left = [one for one in self._script.unused() if not self._routes[one].endswith("/models")]
        if not left:
            return None
        named = [f"flow {one.flow + 1} ({inert(self._routes[one])})" for one in left[:_MOST_NAMED]]
        if len(left) > _MOST_NAMED:
            named.append(f"and {len(left) - _MOST_NAMED} more")
        if len(left) == 1:
            return f"1 recorded reply was not used: {named[0]}."
        return f"{len(left)} recorded replies were not used: {', '.join(named)}."

    def _index(self) -> None:
        on_sockets: dict[str | None, _Location] = {}
        recent: Lru[_Location, _SoFar] = Lru(_OPEN_CONVERSATIONS)
        for number, flow in enumerate(self._file):
            for position, turn in enumerate(turns.turns_in(flow)):
                if turn.request_body is None:
                    continue
                asked = turn.asked
                parent = None
                weight = _SENT_WHOLE
                if turn.socket and asked.parent in on_sockets:
                    parent = on_sockets[asked.parent]
                    asked = (recent.pop(parent) or self._so_far(parent)).continued_by(asked)
                    weight = 1
                source = _Location(number, position, parent)
                if turn.socket and turn.response_id:
                    self.has_sockets = True
                    on_sockets[turn.response_id] = source
                    recent.put(source, _SoFar(asked, turn.socket.items_to_echo()), weight)
                self._offer(source, asked, turn)

    def _offer(self, source: _Location, asked: Asked, turn: RecordedTurn) -> None:
        is_warm_up = asked.body.get("generate") is False
        if is_warm_up or self._is_to_record_again(turn):
            return
        self._routes[source] = asked.route.partition("?")[0]
        # A live request that is nested this deeply could not be compared either.
        with suppress(Unparsable, RecursionError):
            self._script.add(source, asked, turn.response_id)

    def _is_to_record_again(self, turn: RecordedTurn) -> bool:
        if not self.record_misses or self._until is not None or turn.has_whole_reply:
            return False
        ending = ending_of(turn)
        return not (ending and ending.stalled)

    def _turn(self, source: _Location) -> RecordedTurn:
        return turns.turns_in(self._file[source.flow])[source.turn]

    def _so_far(self, source: _Location) -> _SoFar:
        line = [source]
        while line[-1].parent:
            line.append(line[-1].parent)
        so_far = self._read_after(None, line.pop())
        while line:
            so_far = self._read_after(so_far, line.pop())
        return so_far

    def _read_after(self, earlier: _SoFar | None, source: _Location) -> _SoFar:
        turn = self._turn(source)
        if turn.socket is None:
            return _SoFar(turn.asked, [])
        asked = turn.asked
        if earlier:
            asked = earlier.continued_by(asked)
        return _SoFar(asked, turn.socket.items_to_echo())

    def _asked(self, source: _Location) -> Asked:
        return self._so_far(source).asked

    def answer(self, request: http.Request, body: bytes | None) -> http.Response | ApiError | None:
        """`body` is None if it could not be read. The answer is None for a miss to be recorded."""
        if body is None:
            return self.miss("cannot compare a request that is too large, or cannot be decoded.")
        reply = self._answer(partial(turns.asked_in, request, body))
        if isinstance(reply, http.Response) and "x-stainless-poll-helper" in request.headers:
            reply.headers["openai-poll-after-ms"] = _POLL_AFTER_MS  # The SDKs would wait a second.
        return reply

    def made_whole(self, message: bytes) -> bytes:
        """A socket's `response.create`, as an upstream that gave none of our replies needs it."""
        return self._history.made_whole(message)

    def answer_message(
        self, socket: http.HTTPFlow, whole_message: bytes
    ) -> http.Response | ApiError | None:
        """As `answer`, for a turn on a socket. The reply is as it would be over HTTP."""
        fields = jsontext.load_object(whole_message) or {}
        if fields.get("generate") is False:
            reply = self._warm_up(fields)
        else:
            sent = WebSocketMessage(Opcode.TEXT, True, whole_message)
            turn = RecordedTurn(socket, SocketMessages(None, sent))
            reply = self._answer(lambda: turn.asked)
        if isinstance(reply, http.Response):
            self._history.add(whole_message, reply.raw_content or b"")
        return reply

    def _warm_up(self, fields: Object) -> http.Response | ApiError | None:
        """It asks for no output, so it needs no recorded reply."""
        if self.record_misses and (self._script.is_spent or not self._script):
            return None
        self._warm_ups += 1
        response = {"id": f"resp_warm_up_{self._warm_ups}", "object": "response", "output": []}
        response["model"] = fields.get("model", "")
        stream = b""
        for kind, status in (("created", "in_progress"), ("completed", "completed")):
            event = {"type": f"response.{kind}", "response": response | {"status": status}}
            stream += sse.encode(jsontext.dumps(event))
        return http.Response.make(200, stream, {"content-type": "text/event-stream"})

    def _answer(self, read: Callable[[], Asked]) -> http.Response | ApiError | None:
        if self._script.is_spent:
            return None
        try:
            asked = read()
            found = self._script.answer(asked)
            if isinstance(found, Match):
                return self._reply(found)
            return self._explain(found, asked)
        except (Unparsable, RecursionError):
            return self.miss("cannot compare a request this deep.")
        except FlowFileError as error:
            return self.miss(f"has lost its recording: {error}.")

    def _reply(self, match: Match[_Location]) -> http.Response | ApiError | None:
        turn = self._turn(match.source)
        self._note_difference(match)
        ending = ending_of(turn)
        body = turn.reply_body
        if turn.status is None or (ending and body is None):
            return _in_place_of_reply(ending)
        if body is None or not turn.has_whole_reply:
            return self.miss(_NO_BODY)
        if match.renaming.changes:
            body = renamed(body, match.renaming)
        headers = turn.reply_headers()
        for framing in ("transfer-encoding", "connection", "keep-alive"):
            headers.pop(framing, None)
        response = http.Response.make(turn.status, b"", headers)
        flows.set_body(response, body)
        if ending:
            STOPS_SHORT.set(response, ending)
            del response.headers["content-length"]
        return response

    def _note_difference(self, match: Match[_Location]) -> None:
        if not match.difference:
            return
        level = logging.WARNING
        if self._until is not None:  # The user has changed something on purpose.
            level = logging.INFO
        logger.log(
            level,
            f"relay: flow {match.source.flow + 1} is replayed in order, though the request "
            f"differs: {inert(match.difference)}.",
        )

    def _explain(self, miss: Unmatched[_Location], asked: Asked) -> ApiError | None:
        route = asked.route.partition("?")[0]
        if endpoints.handles_credentials(route):
            return self.miss(
                f"has no reply to {route}: it hands out credentials, so is never recorded."
            )
        if self._until is not None and asked.is_to_model:
            why = inert(miss.difference)
            logger.warning(f"relay: a request went upstream before turn {self._until + 1}: {why}.")
        why = "has no reply to this request."
        if miss.nearest:
            route = self._turn(miss.nearest).asked.route
            why += f" The nearest is flow {miss.nearest.flow + 1} ({route})."
            why += f" First difference: {miss.difference}."
        return self.miss(why)

    def miss(self, why: str) -> ApiError | None:
        """Note a request that gets no recorded reply. None if it is to go upstream."""
        message = f"relay_replay {why}"
        self._misses.append(message)
        if self.record_misses:
            return None
        return ApiError(400, message, "replay_miss")
