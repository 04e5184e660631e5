"""A recording's exchanges in the form in which those of two runs can be compared.

Beyond what replay sets aside, two runs differ in all that a server makes up: ids, times and sealed
reasoning. And one may name a parent response where the other sends the whole history.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from responses_relay import flows
from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object
from responses_relay.recording.turns import RecordedTurn
from responses_relay.replay.asking import content_of
from responses_relay.replay.question import Asked, Question, QuestionReader, with_earlier_items
from responses_relay.replay.server_ids import GivenId, Numbering, ids_in, steady
from responses_relay.replay.volatile import Patterns, RunNames
from responses_relay.support.lru import Lru

type _ItemsSoFar = tuple[list[Any], frozenset[int]]
"""A conversation's items, and the indexes of those that came in replies."""

# A request that holds its whole history is large, and seldom a parent, so it counts for several.
_OPEN_CONVERSATIONS = 256
_SENT_WHOLE = 16


@dataclass(frozen=True, eq=False)
class Compared:
    """One exchange. Its reply is read as a request is, with the outcome among its fields."""

    request: Question
    supplied: frozenset[int]
    """The request's items that are from earlier replies, and that the client never echoed."""
    reply: Question | None
    """None if the recording lacks it."""
    ids: tuple[GivenId, ...]
    """Those that the reply gave."""
    thread: str | None
    started: float
    ended: float

    def runs_beside(self, other: "Compared") -> bool:
        """Whether another run might have these two in the other order."""
        if self.thread and other.thread and self.thread != other.thread:
            return True
        return self.started < other.ended and other.started < self.ended


class ComparedRun:
    """Reads one recording's turns, which must be given in order."""

    def __init__(self, ignore: Patterns) -> None:
        self._requests = QuestionReader(ignore)
        self._replies = QuestionReader(ignore)
        self._histories: Lru[str | None, _ItemsSoFar] = Lru(_OPEN_CONVERSATIONS)
        self._paired = Numbering()
        self._of_the_rest = Numbering()
        self.unread = 0
        """How many exchanges lack the body of their request or of their reply."""

    def exchanges(self, turns: Iterable[RecordedTurn], with_model: bool) -> Iterator[Compared]:
        """Either those with a model or all others. The rest are read only for their ids."""
        for turn in turns:
            if _is_to_model(turn) != with_model:
                self._of_the_rest.add(_ids_of(turn, _reply_of(turn)))
            elif turn.request_body is None:
                self.unread += 1
            else:
                asked = self._whole(turn)
                if asked.body.get("generate") is not False:  # That only warms a socket up.
                    yield self._read(turn, asked)

    def _whole(self, turn: RecordedTurn) -> Asked:
        asked = turn.asked
        if not asked.is_to_model:
            return asked
        weight = _SENT_WHOLE
        history = self._histories.get(asked.parent)
        if history:
            self._histories.demote(asked.parent)
            earlier, supplied = history
            asked = replace(asked, body=with_earlier_items(asked.body, earlier), supplied=supplied)
            weight = 1
        if turn.response_id:
            listed = [*asked.items, *turn.reply.output]
            supplied = asked.supplied.union(range(len(asked.items), len(listed)))
            self._histories.put(turn.response_id, (listed, supplied), weight)
        return asked

    def _read(self, turn: RecordedTurn, asked: Asked) -> Compared:
        request = self._requests.read(asked, RunNames())
        reply = None
        body = _reply_of(turn)
        if body is None:
            self.unread += 1
        else:
            reply = self._replies.read(replace(asked, body=body), request.run)
            reply = replace(reply, list_name="output")
        started, ended = _times_of(turn)
        ids = _ids_of(turn, body)
        return Compared(request, asked.supplied, reply, ids, asked.conversation, started, ended)

    def pair(self, exchange: Compared) -> None:
        """Its ids are numbered only now, since the other run may have had another order."""
        self._paired.add(exchange.ids)

    def steady(self, value: Any) -> Any:
        return steady(value, ChainMap(self._paired.labels, self._of_the_rest.labels))


def _ids_of(turn: RecordedTurn, reply: Object | None) -> tuple[GivenId, ...]:
    if turn.response_id is None:
        return tuple(ids_in(reply))
    return ((turn.response_id, "response"), *ids_in(reply))


def _is_to_model(turn: RecordedTurn) -> bool:
    """It is found without parsing the request."""
    return turn.socket is not None or flows.api_of(turn.flow.request) in Asked.MODEL_APIS


def _is_stream(turn: RecordedTurn) -> bool:
    return "event-stream" in turn.reply_headers().get("content-type", "")


def _never_ended(turn: RecordedTurn) -> bool:
    """In a plain mitmproxy file, a stream that Codex hung up on has an error and no body too."""
    return turn.flow.error is not None and not _is_stream(turn)


def _reply_of(turn: RecordedTurn) -> Object | None:
    if turn.status is None or (turn.reply_body is None and _never_ended(turn)):
        return {"outcome": "no reply"}
    if not turn.has_whole_reply:
        return None
    status = f"HTTP {turn.status}"
    if not _is_to_model(turn) and not (_is_stream(turn) and turn.reply.output):
        data = turn.reply_body or b""
        return {"outcome": status, "body": jsontext.load_object(data) or content_of(data)}
    outcome = turn.reply.outcome
    body: Object = {"outcome": str(outcome.result), "input": turn.reply.output}
    if turn.status >= 300:
        body["outcome"] = status
    if outcome.failure:
        body["error"] = f"{outcome.failure.code or outcome.failure.type}: {outcome.failure.message}"
    return body


def _times_of(turn: RecordedTurn) -> tuple[float, float]:
    if turn.socket and turn.socket.request and turn.socket.last:
        return turn.socket.request.timestamp, turn.socket.last.timestamp
    started = turn.flow.request.timestamp_start
    if turn.flow.response is None:
        return started, started
    return started, turn.flow.response.timestamp_end or started
