"""Where each turn of a recording is, so that replay holds no request and can read any again."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from responses_relay.recording import turns
from responses_relay.recording.body_parser import BodyParser
from responses_relay.recording.files import FlowFile
from responses_relay.recording.parents import Parents
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.recording.turns import RecordedTurn


@dataclass(frozen=True, eq=False)
class TurnLocation:
    flow: int
    turn: int
    parent: "TurnLocation | None"
    """For a turn on a socket, the turn that it names."""


@dataclass(frozen=True)
class RequestTarget:
    """Where a recorded request went, and what sent it."""

    url: str
    path: str
    user_agent: str


class TurnIndex:
    """A recording's turns. A request on a socket is given with its whole conversation."""

    def __init__(self, file: FlowFile) -> None:
        self.targets: dict[RequestTarget, None] = {}
        """Those of the flows that have been read, each once and in order."""
        self._file = file
        self._parser = BodyParser()
        """For requests that are read again to name a difference, which may be every one."""

    def __iter__(self) -> Iterator[tuple[TurnLocation, ParsedRequest, RecordedTurn]]:
        """Read the file through."""
        on_sockets: dict[str | None, TurnLocation] = {}
        parents = Parents()
        parser = BodyParser()
        for number, flow in enumerate(self._file):
            agent = flow.request.headers.get("user-agent", "")
            self.targets[RequestTarget(flow.request.url, flow.request.path, agent)] = None
            for position, turn in enumerate(turns.turns_in(flow)):
                if turn.request_body is None:
                    continue
                sent = turn.parse_request(parser.load_object)
                parent = on_sockets.get(sent.parent) if turn.socket else None
                if parent and sent.parent not in parents:
                    self._read_again(parent, parents)
                location = TurnLocation(number, position, parent)
                yield location, parents.expand(sent) if parent else sent, turn
                if turn.socket and turn.response_id:
                    on_sockets[turn.response_id] = location
                    parents.add(turn.response_id, sent, turns.items_to_echo(turn.socket.observer))

    def turn_at(self, location: TurnLocation) -> RecordedTurn:
        return turns.turns_in(self._file[location.flow])[location.turn]

    def output_at(self, location: TurnLocation) -> list[Any]:
        return self.turn_at(location).reply.output

    def request_at(self, location: TurnLocation) -> ParsedRequest:
        parents = Parents()
        self._read_again(location.parent, parents)
        return parents.expand(self.turn_at(location).parse_request(self._parser.load_object))

    def _read_again(self, last: TurnLocation | None, parents: Parents) -> None:
        """Add a socket's conversation to `parents`, from its first turn to `last`."""
        line = []
        while last:
            line.append(last)
            last = last.parent
        for turn in map(self.turn_at, reversed(line)):
            if turn.socket and turn.response_id:
                output = turns.items_to_echo(turn.socket.observer)
                parents.add(turn.response_id, turn.parse_request(self._parser.load_object), output)
