"""`relay_replay`: answering clients from a recording, which stays on disk.

Requests are answered one at a time, in the order that they came, and a large one in a thread.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mitmproxy import http

from responses_relay.api import endpoints, jsontext
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import Unparsable, string_at
from responses_relay.api.observers import ResponsesObserver, observe_stream
from responses_relay.config.values import Config
from responses_relay.exchange.sources import ReplyScript
from responses_relay.recording import parsing
from responses_relay.recording.body_parser import BodyParser
from responses_relay.recording.endings import ending_of
from responses_relay.recording.files import FlowFile, FlowFileError
from responses_relay.recording.parents import Parents
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.recording.text.flows import TextFlows
from responses_relay.recording.turns import RecordedTurn, items_to_echo
from responses_relay.replay import reply_script
from responses_relay.replay.matching import Match, Matcher, Unmatched, UsedUp
from responses_relay.replay.renaming import CannotMove
from responses_relay.replay.turn_index import RequestTarget, TurnIndex, TurnLocation
from responses_relay.replay.volatile import Patterns
from responses_relay.support import worker
from responses_relay.support.pacing import LARGE
from responses_relay.support.text import counted, inert

logger = logging.getLogger(__name__)

type PlayedReply = ReplyScript | ApiError | None
"""None for a miss that is to go upstream."""

_NO_BODY = "has this request, but not the whole body of its reply. Record with relay_record."
_MOST_MISSES = 100
_MOST_NAMED = 5


def _is_empty(path: Path) -> bool:
    return not path.exists() or path.stat().st_size == 0


def _runs_model(request: ParsedRequest) -> bool:
    """Whether it asks a model of any kind, also one that makes embeddings, images or speech."""
    return request.is_to_model or (request.route.startswith("POST ") and "model" in request.body)


class Player:
    """Answers requests from one recording. With `record_misses`, a miss is to go upstream.

    With that or with `may_be_empty`, the file may be missing or hold no request. With `until`,
    that many replies of a model are served in order, and every request after them is a miss.
    With `keeps_stalls`, a reply that the client gave up on is not recorded again. Without
    `repeats`, a model is asked no more often than was recorded, and only polls and the like repeat.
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
        repeats: bool = True,
        read_ahead: TextFlows | None = None,
    ) -> None:
        self.path = path
        self.record_misses = record_misses or until is not None
        self.repeats = repeats
        self.has_sockets = False
        """Whether any turn was recorded on a socket."""
        self._until = until
        self._keeps_stalls = keeps_stalls
        self._misses: deque[str] = deque(maxlen=_MOST_MISSES)
        self._file = FlowFile(path, read_ahead=read_ahead)
        self._index = TurnIndex(self._file)
        self._matcher = Matcher(
            self._index.request_at, ignore, match == "order", until, self._index.output_at
        )
        self._routes: dict[TurnLocation, str] = {}
        self._parents = Parents()
        self._parser = BodyParser()
        self._warm_ups = 0
        self._answering = asyncio.Lock()
        needs_requests = not (record_misses or may_be_empty)
        if not needs_requests and _is_empty(path):
            return
        try:
            for source, request, turn in self._index:
                self._add_turn(source, request, turn)
            if needs_requests and not self._matcher:
                raise FlowFileError(f"{path} holds no request that could be replayed")
        except FlowFileError:
            self.close()
            raise
        self._matcher.end_recording()
        if until is not None and until > self._matcher.turns:
            held = counted(self._matcher.turns, "turn")
            logger.warning(
                f"relay: {path} has only {held}, so turn {self._matcher.turns + 1} is live."
            )

    def close(self) -> None:
        self._file.close()

    @property
    def targets(self) -> list[RequestTarget]:
        return list(self._index.targets)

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
        left = [one for one in self._matcher.unused() if not self._routes[one].endswith("/models")]
        if not left:
            return None
        named = [f"flow {one.flow + 1} ({inert(self._routes[one])})" for one in left[:_MOST_NAMED]]
        if len(left) > _MOST_NAMED:
            named.append(f"and {len(left) - _MOST_NAMED} more")
        if len(left) == 1:
            return f"1 recorded reply was not used: {named[0]}."
        return f"{len(left)} recorded replies were not used: {', '.join(named)}."

    def _add_turn(self, source: TurnLocation, request: ParsedRequest, turn: RecordedTurn) -> None:
        if turn.socket:
            self.has_sockets = True
        if request.is_warm_up or turn.was_stopped or self._is_to_record_again(turn):
            return
        self._routes[source] = request.route.partition("?")[0]
        # A live request that is nested this deeply could not be compared either.
        with suppress(Unparsable, RecursionError):
            self._matcher.add(source, request, turn.response_id, turn.times)

    def _is_to_record_again(self, turn: RecordedTurn) -> bool:
        if not self.record_misses or self._until is not None:
            return False
        ending = ending_of(turn)
        if ending and ending.stalled:
            return not self._keeps_stalls
        return not turn.has_whole_reply

    async def reply_to(self, request: http.Request, body: bytes | None) -> PlayedReply:
        """The reply to a request over HTTP. `body` is None if it could not be read."""
        if body is None:
            return self.miss("cannot compare a request that is too large, or cannot be decoded.")

        def answer() -> PlayedReply:
            return self._answer(parsing.parse_request(request, body, self._parser.load_object))

        reply = await self._one_at_a_time(answer, len(body))
        if isinstance(reply, list) and "x-stainless-poll-helper" in request.headers:
            reply_script.hurry_polling(reply)
        return reply

    async def reply_to_message(self, upgrade: http.Request, message: bytes) -> PlayedReply:
        """The reply to a socket's `response.create`, as it would be over HTTP."""

        def answer() -> PlayedReply:
            sent = parsing.parse_message(upgrade, message, self._parser.load_object)
            whole = self._parents.expand(sent)
            reply = self._warm_up(sent) if sent.is_warm_up else self._answer(whole)
            if isinstance(reply, list):
                self._keep_as_parent(sent, reply)
            return reply

        return await self._one_at_a_time(answer, len(message))

    async def whole_message(self, message: bytes) -> bytes:
        """A socket's `response.create`, as an upstream that gave none of our replies needs it."""

        def expanded() -> bytes:
            sent = ParsedRequest("POST /responses", jsontext.load_object(message) or {})
            whole = self._parents.expand(sent)
            return message if whole is sent else jsontext.dumps(whole.body)

        return await worker.run(expanded, large=len(message) > LARGE)

    async def _one_at_a_time(self, answer: Callable[[], PlayedReply], size: int) -> PlayedReply:
        async with self._answering:
            return await worker.run(answer, large=size > LARGE)

    def _keep_as_parent(self, sent: ParsedRequest, reply: ReplyScript) -> None:
        """Remember a socket's turn as an upstream would have, since the next turn names it."""
        observer = ResponsesObserver(Config.max_request)
        observe_stream(observer, reply_script.body_of(reply))
        response_id = string_at(observer.response, "id")
        if response_id is not None:
            self._parents.add(response_id, sent, items_to_echo(observer))

    def _warm_up(self, request: ParsedRequest) -> PlayedReply:
        """A made-up reply, since a warm-up asks for no output. None if the upstream is due."""
        if self.record_misses and (self._matcher.is_spent or not self._matcher):
            return None
        self._warm_ups += 1
        model = request.body.get("model", "")
        return reply_script.of_warm_up(f"resp_warm_up_{self._warm_ups}", model)

    def _answer(self, request: ParsedRequest) -> PlayedReply:
        if self._matcher.is_spent:
            return None
        try:
            found = self._matcher.match(request, self.repeats or not _runs_model(request))
            if isinstance(found, Match):
                return self._reply(found)
            if self._until is not None and request.is_to_model:
                return self._in_other_form(request) or self._explain(found, request)
            return self._explain(found, request)
        except (Unparsable, RecursionError):
            return self.miss("cannot compare a request this deep.")
        except FlowFileError as error:
            return self.miss(f"has lost its recording: {error}.")

    def _in_other_form(self, request: ParsedRequest) -> PlayedReply:
        """The reply for a client that has begun or ceased to ask for streams, if there is one."""
        wants_stream = request.body.get("stream") is True
        as_recorded = replace(request, body=request.body | {"stream": not wants_stream})
        found = self._matcher.match(as_recorded)
        return self._reply(found, wants_stream) if isinstance(found, Match) else None

    def _reply(self, match: Match[TurnLocation], as_stream: bool | None = None) -> PlayedReply:
        turn = self._index.turn_at(match.source)
        self._note_difference(match)
        try:
            return reply_script.of_turn(turn, match.renaming, as_stream) or self.miss(_NO_BODY)
        except CannotMove as error:
            return self.miss(
                f"cannot serve the call in flow {match.source.flow + 1} here: {error}. "
                "Replay it in the recorded directory, or record it again in this one."
            )

    def _note_difference(self, match: Match[TurnLocation]) -> None:
        if not match.difference:
            return
        # With `until`, the user has changed something on purpose.
        logger.log(
            logging.WARNING if self._until is None else logging.INFO,
            f"relay: flow {match.source.flow + 1} is replayed in order, though the request "
            f"differs: {inert(match.difference)}.",
        )

    def _explain(self, miss: Unmatched[TurnLocation], request: ParsedRequest) -> ApiError | None:
        route = request.route.partition("?")[0]
        if endpoints.handles_credentials(route):
            return self.miss(
                f"has no reply to {route}: it hands out credentials, so is never recorded."
            )
        if self._until is not None and request.is_to_model:
            why = inert(miss.difference)
            logger.warning(f"relay: a request went upstream before turn {self._until + 1}: {why}.")
        if isinstance(miss, UsedUp) and miss.nearest:
            return self.miss(
                f"has no reply to this request. It was recorded {counted(miss.times, 'time')}, "
                f"last as flow {miss.nearest.flow + 1} ({route}), and is now sent more often."
            )
        why = "has no reply to this request."
        if miss.nearest:
            route = self._index.turn_at(miss.nearest).parse_request().route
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
