"""Where each turn of a recording is, so that replay holds no request and can read any again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from responses_relay.recording import turns
from responses_relay.recording.files import FlowFile
from responses_relay.recording.turns import RecordedTurn
from responses_relay.replay.body_parser import BodyParser
from responses_relay.replay.question import Asked, with_earlier_items
from responses_relay.support.lru import Lru
from responses_relay.support.pacing import LARGE

# A socket's latest turns are held for the next to build on. Each turn of a client that sends its
# whole history is a copy of that, and is seldom built on, so it counts for several.
_OPEN_CONVERSATIONS = 16
_SENT_WHOLE = 4
# A reply is held in memory only if its request is this many times as large.
_REQUEST_TO_REPLY = 100


@dataclass(frozen=True, eq=False)
class TurnLocation:
    flow: int
    turn: int
    parent: "TurnLocation | None"


@dataclass(frozen=True)
class _SoFar:
    """A socket's conversation up to one turn: its whole request, and what the reply added."""

    asked: Asked
    output: list[Any]

    def continued_by(self, asked: Asked) -> Asked:
        """The next request, with the whole conversation in place of its parent's id."""
        before = self.asked.items
        body = with_earlier_items(asked.body, [*before, *self.output])
        supplied = self.asked.supplied.union(range(len(before), len(before) + len(self.output)))
        return replace(asked, body=body, supplied=supplied)


class TurnIndex:
    def __init__(self, file: FlowFile) -> None:
        self._file = file
        self._without_request: dict[int, RecordedTurn] = {}

    def __iter__(self) -> Iterator[tuple[TurnLocation, Asked, RecordedTurn]]:
        """Reads the file through. A request on a socket comes with its whole conversation."""
        on_sockets: dict[str | None, TurnLocation] = {}
        recent: Lru[TurnLocation, _SoFar] = Lru(_OPEN_CONVERSATIONS)
        parser = BodyParser()
        for number, flow in enumerate(self._file):
            for position, turn in enumerate(turns.turns_in(flow)):
                if turn.request_body is None:
                    continue
                asked = turn.read_request(parser.load_object)
                self._hold_reply_to_large(number, turn)
                parent = None
                weight = _SENT_WHOLE
                if turn.socket and asked.parent in on_sockets:
                    parent = on_sockets[asked.parent]
                    asked = (recent.pop(parent) or self._so_far(parent)).continued_by(asked)
                    weight = 1
                source = TurnLocation(number, position, parent)
                if turn.socket and turn.response_id:
                    on_sockets[turn.response_id] = source
                    recent.put(source, _SoFar(asked, turn.socket.items_to_echo()), weight)
                yield source, asked, turn

    def _hold_reply_to_large(self, number: int, turn: RecordedTurn) -> None:
        """mitmproxy reads a flow's body in one call, which holds up every stream."""
        size = len(turn.request_body or b"")
        if turn.socket or size <= LARGE or size < _REQUEST_TO_REPLY * len(turn.reply_body or b""):
            return
        flow = turn.flow.copy()
        flow.request.raw_content = b""
        self._without_request[number] = RecordedTurn(flow)

    def for_reply(self, source: TurnLocation) -> RecordedTurn:
        """The turn, which may lack the body of its request."""
        if source.flow in self._without_request:
            return self._without_request[source.flow]
        return self._turn(source)

    def _turn(self, source: TurnLocation) -> RecordedTurn:
        return turns.turns_in(self._file[source.flow])[source.turn]

    def _so_far(self, source: TurnLocation) -> _SoFar:
        line = [source]
        while line[-1].parent:
            line.append(line[-1].parent)
        so_far = self._read_after(None, line.pop())
        while line:
            so_far = self._read_after(so_far, line.pop())
        return so_far

    def _read_after(self, earlier: _SoFar | None, source: TurnLocation) -> _SoFar:
        turn = self._turn(source)
        if turn.socket is None:
            return _SoFar(turn.asked, [])
        asked = turn.asked
        if earlier:
            asked = earlier.continued_by(asked)
        return _SoFar(asked, turn.socket.items_to_echo())

    def asked(self, source: TurnLocation) -> Asked:
        return self._so_far(source).asked
