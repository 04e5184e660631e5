"""`relay_replay`: answering clients from a recording, which stays on disk."""

import logging
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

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
from responses_relay.recording.renaming import renamed
from responses_relay.recording.turns import RecordedTurn
from responses_relay.recording.volatile import Patterns

logger = logging.getLogger(__name__)

_NO_REPLY = ApiError(
    502, "When this request was recorded, it got no reply.", "no_reply", "api_error"
)
_NO_BODY = "has this request, but not the whole body of its reply. Record with relay_record."
_MOST_MISSES = 100
# A socket's latest turns are held for the next to build on. Each turn of a client that sends its
# whole history is a copy of that, and is seldom built on, so it counts for several.
_OPEN_CONVERSATIONS, _SENT_WHOLE = 16, 4


class Replayed(http.Response):
    """A reply that came from a recording."""


@dataclass(frozen=True, eq=False)
class _Source:
    flow: int
    turn: int
    parent: "_Source | None"


class Player:
    """With `record_misses`, the file may be missing or empty, and a miss is to go upstream."""

    def __init__(
        self, path: Path, match: str = "request", ignore: Patterns = (), record_misses: bool = False
    ) -> None:
        self.path, self.record_misses = path, record_misses
        self.misses: deque[str] = deque(maxlen=_MOST_MISSES)
        """Why each of the latest misses got no reply."""
        self._script = Script(self._asked, ignore, in_order=match == "order")
        self._file = FlowFile(path)
        if record_misses and not (path.exists() and path.stat().st_size):
            return
        try:
            self._index()
            if not (self._script or record_misses):
                raise FlowFileError(f"{path} holds no request that could be replayed")
        except FlowFileError:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def _index(self) -> None:
        on_sockets: dict[str | None, _Source] = {}
        recent: Lru[_Source, RecordedTurn] = Lru(_OPEN_CONVERSATIONS)
        for number, flow in enumerate(self._file):
            for position, turn in enumerate(turns.turns_in(flow)):
                parent = None if turn.output is None else on_sockets.get(turn.asked.parent)
                source = _Source(number, position, parent)
                if parent:
                    turn = turns.continued(recent.pop(parent) or self._whole(parent), turn)
                if turn.output is not None and turn.response_id:
                    on_sockets[turn.response_id] = source
                    recent.put(source, turn, weight=1 if parent else _SENT_WHOLE)
                answered = turn.reply and turn.reply.raw_content is not None
                warm_up = turn.asked.body.get("generate") is False
                if not warm_up and (answered or not self.record_misses):
                    with suppress(Unparsable, RecursionError):  # Nor could a live one be compared.
                        self._script.add(source, turn.asked, turn.response_id)

    def _turn(self, source: _Source) -> RecordedTurn:
        return turns.turns_in(self._file[source.flow])[source.turn]

    def _whole(self, source: _Source) -> RecordedTurn:
        line = [source]
        while line[-1].parent:
            line.append(line[-1].parent)
        return reduce(turns.continued, map(self._turn, reversed(line)))

    def _asked(self, source: _Source) -> Asked:
        return self._whole(source).asked

    def answer(self, request: http.Request, body: bytes | None) -> http.Response | ApiError | None:
        """`body` is None if it could not be read. The answer is None for a miss to be recorded."""
        if body is None:
            return self._miss("cannot compare a request that is too large, or cannot be decoded.")
        try:
            found = self._script.answer(turns.asked_in(request, body))
            return self._reply(found) if isinstance(found, Match) else self._explain(found)
        except (Unparsable, RecursionError):
            return self._miss("cannot compare a request this deep.")
        except FlowFileError as error:
            return self._miss(f"has lost its recording: {error}.")

    def _reply(self, match: Match[_Source]) -> http.Response | ApiError | None:
        reply = self._turn(match.source).reply
        if match.difference:
            logger.warning(
                f"relay: flow {match.source.flow + 1} is replayed in order, though the request "
                f"differs: {inert(match.difference)}."
            )
        if reply is None:
            return _NO_REPLY
        if (body := reply.raw_content) is None:
            return self._miss(_NO_BODY)
        for framing in ("transfer-encoding", "connection", "keep-alive"):
            reply.headers.pop(framing, None)
        response = Replayed.make(reply.status_code, b"", reply.headers)
        flows.set_body(response, renamed(body, match.renaming) if match.renaming.changes else body)
        return response

    def _explain(self, miss: Unmatched[_Source]) -> ApiError | None:
        why = "has no reply to this request."
        if miss.nearest:
            route = self._turn(miss.nearest).asked.route
            why += f" The nearest is flow {miss.nearest.flow + 1} ({route})."
            why += f" First difference: {miss.difference}."
        return self._miss(why)

    def _miss(self, why: str) -> ApiError | None:
        self.misses.append(f"relay_replay {why}")
        return None if self.record_misses else ApiError(400, self.misses[-1], "replay_miss")
