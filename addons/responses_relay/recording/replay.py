"""`relay_replay`: answering clients from a recording, which stays on disk."""

import logging
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mitmproxy import http

from responses_relay.api import flows
from responses_relay.api.errors import ApiError
from responses_relay.api.jsontext import Unparsable
from responses_relay.api.lru import Lru
from responses_relay.api.text import inert
from responses_relay.recording import turns
from responses_relay.recording.files import FlowFile, FlowFileError
from responses_relay.recording.matching import Match, Script, Unmatched
from responses_relay.recording.question import Asked
from responses_relay.recording.turns import RecordedTurn
from responses_relay.recording.volatile import Patterns, renamed

logger = logging.getLogger(__name__)

_NO_REPLY = ApiError(
    502, "When this request was recorded, it got no reply.", "no_reply", "api_error"
)
_NO_BODY = "has this request, but not the whole body of its reply. Record with relay_record."
_MOST_MISSES = 100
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


class Player:
    """With `record_misses`, a miss is to go upstream.

    With that or with `may_be_empty`, the file may be missing or hold no request.
    """

    def __init__(
        self,
        path: Path,
        match: str = "request",
        ignore: Patterns = (),
        record_misses: bool = False,
        may_be_empty: bool = False,
    ) -> None:
        self.path = path
        self.record_misses = record_misses
        self._misses: deque[str] = deque(maxlen=_MOST_MISSES)
        self._script = Script(self._asked, ignore, in_order=match == "order")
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

    def close(self) -> None:
        self._file.close()

    def take_misses(self) -> list[str]:
        """Why each of the latest misses got no reply, for those since the last call."""
        misses = self._misses
        self._misses = deque(maxlen=_MOST_MISSES)
        return list(misses)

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
                    on_sockets[turn.response_id] = source
                    recent.put(source, _SoFar(asked, turn.socket.items_to_echo()), weight)
                self._offer(source, asked, turn)

    def _offer(self, source: _Location, asked: Asked, turn: RecordedTurn) -> None:
        is_warm_up = asked.body.get("generate") is False
        to_record_again = self.record_misses and not turn.has_whole_reply
        if is_warm_up or to_record_again:
            return
        # A live request that is nested this deeply could not be compared either.
        with suppress(Unparsable, RecursionError):
            self._script.add(source, asked, turn.response_id)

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
            return self._miss("cannot compare a request that is too large, or cannot be decoded.")
        try:
            found = self._script.answer(turns.asked_in(request, body))
            if isinstance(found, Match):
                return self._reply(found)
            return self._explain(found)
        except (Unparsable, RecursionError):
            return self._miss("cannot compare a request this deep.")
        except FlowFileError as error:
            return self._miss(f"has lost its recording: {error}.")

    def _reply(self, match: Match[_Location]) -> http.Response | ApiError | None:
        turn = self._turn(match.source)
        if match.difference:
            logger.warning(
                f"relay: flow {match.source.flow + 1} is replayed in order, though the request "
                f"differs: {inert(match.difference)}."
            )
        if turn.status is None:
            return _NO_REPLY
        body = turn.reply_body
        if body is None or not turn.has_whole_reply:
            return self._miss(_NO_BODY)
        if match.renaming.changes:
            body = renamed(body, match.renaming)
        headers = turn.reply_headers()
        for framing in ("transfer-encoding", "connection", "keep-alive"):
            headers.pop(framing, None)
        response = http.Response.make(turn.status, b"", headers)
        flows.set_body(response, body)
        return response

    def _explain(self, miss: Unmatched[_Location]) -> ApiError | None:
        why = "has no reply to this request."
        if miss.nearest:
            route = self._turn(miss.nearest).asked.route
            why += f" The nearest is flow {miss.nearest.flow + 1} ({route})."
            why += f" First difference: {miss.difference}."
        return self._miss(why)

    def _miss(self, why: str) -> ApiError | None:
        message = f"relay_replay {why}"
        self._misses.append(message)
        if self.record_misses:
            return None
        return ApiError(400, message, "replay_miss")
