"""A text recording's flows. Each is read when it is first asked for, and can be had again."""

import hashlib
from collections.abc import Iterator

from mitmproxy import http

from responses_relay.recording.text import markers, reader
from responses_relay.recording.text.cut_texts import CutTexts
from responses_relay.support.lru import Lru

_MOST_KEPT = 2_000_000
_BESIDES_BODIES = 5000


class TextFlows:
    """The flows of one text. Reading raises `Mistake`, after which this is of no more use."""

    def __init__(self, data: bytes) -> None:
        self._digest = hashlib.sha256(data).digest()
        self.whole_length = markers.whole_length(data)
        self.cut_texts = CutTexts()
        self._unread = reader.read(data[: self.whole_length], self.cut_texts)
        self._turns: list[reader.ReadTurn] = []
        self._kept: Lru[int, http.HTTPFlow] = Lru(_MOST_KEPT)
        """Building a stream's events takes longer than serving them."""

    def __iter__(self) -> Iterator[http.HTTPFlow]:
        yield from map(self.flow_at, range(len(self._turns)))
        yield from iter(self.read_next, None)

    def is_of(self, data: bytes) -> bool:
        return hashlib.sha256(data).digest() == self._digest

    def read_next(self) -> http.HTTPFlow | None:
        """The first flow that has not been read, if there is one."""
        turn = next(self._unread, None)
        if turn is None:
            return None
        self._turns.append(turn)
        return self.flow_at(len(self._turns) - 1)

    def flow_at(self, index: int) -> http.HTTPFlow:
        """A flow that has been read. It may be the very object that was given before."""
        flow = self._kept.get(index)
        if flow is None:
            flow = self._turns[index].flow()
            self._kept.put(index, flow, _weight(flow))
        return flow


def _weight(flow: http.HTTPFlow) -> int:
    bodies = [message.raw_content for message in (flow.request, flow.response) if message]
    if flow.websocket:
        bodies += [message.content for message in flow.websocket.messages]
    return _BESIDES_BODIES + sum(len(body or b"") for body in bodies)
