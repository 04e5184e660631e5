"""`relay_replay`: answering clients from a recording, which stays on disk.

Requests are matched one at a time, in the order that they came. Where a large body is involved,
that is done in a thread, and other streams go on meanwhile.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage
from wsproto.frame_protocol import Opcode

from responses_relay import flows
from responses_relay.api import endpoints, jsontext, sse
from responses_relay.api.endpoints import Api
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import Object, Unparsable
from responses_relay.recording import replies, turns
from responses_relay.recording.endings import COMES_LATE, STOPS_SHORT, Unfinished, ending_of
from responses_relay.recording.files import FlowFile, FlowFileError
from responses_relay.recording.turns import RecordedTurn, SocketMessages
from responses_relay.replay import other_form
from responses_relay.replay.body_parser import BodyParser
from responses_relay.replay.matching import Match, Script, Unmatched
from responses_relay.replay.question import Asked, QuestionReader
from responses_relay.replay.socket_history import SocketHistory
from responses_relay.replay.turn_index import TurnIndex, TurnLocation
from responses_relay.replay.volatile import Patterns, RunNames, renamed
from responses_relay.support import worker
from responses_relay.support.pacing import LARGE
from responses_relay.support.text import counted, inert

logger = logging.getLogger(__name__)

type PlayedReply = http.Response | ApiError | None
"""None for a miss that is to go upstream."""

_NO_REPLY = ApiError(
    502, "When this request was recorded, it got no reply.", "no_reply", "api_error"
)
_NO_BODY = "has this request, but not the whole body of its reply. Record with relay_record."
_MOST_MISSES = 100
_MOST_NAMED = 5
_POLL_AFTER_MS = "10"


def _is_empty(path: Path) -> bool:
    return not path.exists() or path.stat().st_size == 0


def _read_ahead(reader: QuestionReader, read: Callable[[], Asked]) -> None:
    with suppress(Unparsable, RecursionError):  # Matching meets it again, and reports it.
        reader.read(read(), RunNames())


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
    With `keeps_stalls`, a reply that the client gave up on is not recorded again.
    """

    def __init__(
        self,
        path: Path,
        match: str = "request",
        ignore: Patterns = (),
        record_misses: bool = False,
        may_be_empty: bool = False,
        until: int | None = None,
        keeps_stalls: bool = False,
    ) -> None:
        self.path = path
        self.record_misses = record_misses or until is not None
        self.has_sockets = False
        """Whether any turn was recorded on a socket."""
        self._until = until
        self._keeps_stalls = keeps_stalls
        self._misses: deque[str] = deque(maxlen=_MOST_MISSES)
        self._file = FlowFile(path)
        self._index = TurnIndex(self._file)
        self._script = Script(self._index.asked, ignore, in_order=match == "order", until=until)
        self._routes: dict[TurnLocation, str] = {}
        self._history = SocketHistory()
        self._parser = BodyParser()
        self._warm_ups = 0
        self._goes_by_place = match == "order" or until is not None
        self._holds_large = False
        self._matching = asyncio.Lock()
        self._reading_ahead = asyncio.Lock()
        needs_requests = not (record_misses or may_be_empty)
        if not needs_requests and _is_empty(path):
            return
        try:
            for source, asked, turn in self._index:
                self._offer(source, asked, turn)
            if needs_requests and not self._script:
                raise FlowFileError(f"{path} holds no request that could be replayed")
        except FlowFileError:
            self.close()
            raise
        self._script.end_recording()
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

    def _offer(self, source: TurnLocation, asked: Asked, turn: RecordedTurn) -> None:
        if turn.socket:
            self.has_sockets = True
        if len(turn.request_body or b"") > LARGE:
            self._holds_large = True
        is_warm_up = asked.body.get("generate") is False
        if is_warm_up or self._is_to_record_again(turn):
            return
        self._routes[source] = asked.route.partition("?")[0]
        # A live request that is nested this deeply could not be compared either.
        with suppress(Unparsable, RecursionError):
            self._script.add(source, asked, turn.response_id)

    def _is_to_record_again(self, turn: RecordedTurn) -> bool:
        if not self.record_misses or self._until is not None:
            return False
        ending = ending_of(turn)
        if ending and ending.stalled:
            return not self._keeps_stalls
        return not turn.has_whole_reply

    async def reply_to(self, request: http.Request, body: bytes | None) -> PlayedReply:
        """`body` is None if it could not be read."""
        if body is None:
            return self.miss("cannot compare a request that is too large, or cannot be decoded.")
        read = cache(partial(turns.asked_in, request, body, self._parser.load_object))
        reply = await self._in_turn(partial(self._answer, read), read, len(body))
        if isinstance(reply, http.Response) and "x-stainless-poll-helper" in request.headers:
            reply.headers["openai-poll-after-ms"] = _POLL_AFTER_MS  # The SDKs would wait a second.
        return reply

    async def whole_message(self, message: bytes) -> bytes:
        """A socket's `response.create`, as an upstream that gave none of our replies needs it."""
        return await worker.run(partial(self._history.made_whole, message), len(message) > LARGE)

    async def reply_to_message(self, socket: http.HTTPFlow, whole_message: bytes) -> PlayedReply:
        """For a turn on a socket. The reply is as it would be over HTTP."""
        sent = WebSocketMessage(Opcode.TEXT, True, whole_message)
        turn = RecordedTurn(socket, SocketMessages(None, sent))

        def answer() -> PlayedReply:
            if turn.asked.body.get("generate") is False:
                reply = self._warm_up(turn.asked.body)
            else:
                reply = self._answer(lambda: turn.asked)
            if isinstance(reply, http.Response):
                self._history.add(whole_message, reply.raw_content or b"")
            return reply

        return await self._in_turn(answer, lambda: turn.asked, len(whole_message))

    async def _in_turn(
        self, answer: Callable[[], PlayedReply], read: Callable[[], Asked], size: int
    ) -> PlayedReply:
        """Unless replies go by their place, small requests are served while a large one is read."""
        if size <= LARGE or self._goes_by_place:
            async with self._matching:
                # A small request may be compared with a large recorded one.
                return await worker.run(answer, large=size > LARGE or self._holds_large)
        async with self._reading_ahead:
            async with self._matching:
                reader = self._script.live_reader.copy()
            await worker.run(partial(_read_ahead, reader, read), large=True)
            async with self._matching:
                return await worker.run(partial(self._answer_after, reader, answer), large=True)

    def _answer_after(
        self, reader: QuestionReader, answer: Callable[[], PlayedReply]
    ) -> PlayedReply:
        """`reader` has read the request ahead."""
        self._script.live_reader.take_items_from(reader)
        # Making a response leaves this frame to the collector, which would free them in one go.
        reader.forget_items()
        return answer()

    def _warm_up(self, fields: Object) -> PlayedReply:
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

    def _answer(self, read: Callable[[], Asked]) -> PlayedReply:
        if self._script.is_spent:
            return None
        try:
            asked = read()
            found = self._script.answer(asked)
            if isinstance(found, Match):
                return self._reply(found)
            if self._until is not None and asked.is_to_model:
                return self._in_other_form(asked) or self._explain(found, asked)
            return self._explain(found, asked)
        except (Unparsable, RecursionError):
            return self.miss("cannot compare a request this deep.")
        except FlowFileError as error:
            return self.miss(f"has lost its recording: {error}.")

    def _in_other_form(self, asked: Asked) -> PlayedReply:
        """For a client that has begun or ceased to ask for streams since it was recorded."""
        wants_stream = asked.body.get("stream") is True
        found = self._script.answer(replace(asked, body=asked.body | {"stream": not wants_stream}))
        if isinstance(found, Unmatched):
            return None
        reply = self._reply(found)
        if not isinstance(reply, http.Response) or reply.status_code != 200:
            return reply
        api = endpoints.api_at(asked.route) or Api.RESPONSES
        said = replies.read_body(api, 200, reply.raw_content or b"")
        if wants_stream and said.whole is not None:
            reply.headers["content-type"] = "text/event-stream"
            flows.set_body(reply, other_form.as_stream(api, said.whole))
        elif not wants_stream and not STOPS_SHORT.get(reply):
            reply.headers["content-type"] = "application/json"
            flows.set_body(reply, other_form.as_whole(said))
        return reply

    def _reply(self, match: Match[TurnLocation]) -> PlayedReply:
        turn = self._index.for_reply(match.source)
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

    def _note_difference(self, match: Match[TurnLocation]) -> None:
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

    def _explain(self, miss: Unmatched[TurnLocation], asked: Asked) -> ApiError | None:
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
            route = self._index.for_reply(miss.nearest).asked.route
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
