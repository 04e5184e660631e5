"""A recording's exchanges in the form in which those of two runs can be compared.

Beyond what replay sets aside, two runs differ in all that a server makes up: ids, times and sealed
reasoning. And one may name a parent response where the other sends the whole history.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from responses_relay import flows
from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object
from responses_relay.compare.server_ids import GivenId, Numbering, ids_in, steady, with_labels
from responses_relay.recording.body_parser import BodyParser
from responses_relay.recording.parents import Parents
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.recording.parsing import content_of
from responses_relay.recording.turns import RecordedTurn
from responses_relay.replay.normalised_request import NormalisedRequest, Normaliser
from responses_relay.replay.volatile import Patterns, RunNames


@dataclass(frozen=True, eq=False)
class Compared:
    """One exchange. Its reply is read as a request is, with the outcome among its fields."""

    request: NormalisedRequest
    supplied: frozenset[int]
    """The request's items that are from earlier replies, and that the client never echoed."""
    reply: NormalisedRequest | None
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
        self._requests = Normaliser(ignore)
        self._replies = Normaliser(ignore)
        self._parser = BodyParser()
        self._parents = Parents()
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
                parsed = self._whole(turn)
                if not parsed.is_warm_up:
                    yield self._read(turn, parsed)

    def _whole(self, turn: RecordedTurn) -> ParsedRequest:
        """The turn's request, with its conversation in place of a parent's id."""
        sent = turn.parse_request(self._parser.load_object)
        if not sent.is_to_model:
            return sent
        whole = self._parents.expand(sent)
        if turn.response_id:
            self._parents.add(turn.response_id, sent, turn.reply.output)
        return whole

    def _read(self, turn: RecordedTurn, parsed: ParsedRequest) -> Compared:
        request = self._requests.normalise(parsed, RunNames())
        reply = None
        body = _reply_of(turn)
        if body is None:
            self.unread += 1
        else:
            reply = self._replies.normalise(replace(parsed, body=body), request.run)
            reply = replace(reply, list_name="output")
        started, ended = turn.times
        ids = _ids_of(turn, body)
        return Compared(request, parsed.supplied, reply, ids, parsed.conversation, started, ended)

    def pair(self, exchange: Compared) -> None:
        """Number an exchange's ids once it is paired, since the runs' orders may differ."""
        self._paired.add(exchange.ids)

    def steady(self, value: Any) -> Any:
        labels = ChainMap(self._paired.labels, self._of_the_rest.labels)
        return steady(value, partial(with_labels, labels))


def _ids_of(turn: RecordedTurn, reply: Object | None) -> tuple[GivenId, ...]:
    if turn.response_id is None:
        return tuple(ids_in(reply))
    return ((turn.response_id, "response"), *ids_in(reply))


def _is_to_model(turn: RecordedTurn) -> bool:
    """Whether the turn asks a model, found without parsing the request."""
    return turn.socket is not None or flows.api_of(turn.flow.request) in ParsedRequest.MODEL_APIS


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
