"""What a test has sent: its HTTP requests, and its turns on sockets."""

import time
from typing import Any
from weakref import WeakSet

from mitmproxy import http

from responses_relay import flows
from responses_relay.api import jsontext
from responses_relay.exchange.record import Decision
from responses_relay.proxy.sinks.base import Finished
from responses_relay.proxy.socket_adapter import SOCKET_ADAPTER
from responses_relay.recording import endings, turns
from responses_relay.recording.turns import RecordedTurn

_CLIENT_GAVE_UP = 499


class OwnTraffic:
    """One test's flows. A socket's turn gets one at its end, which shares the socket's request."""

    def __init__(self) -> None:
        self._sockets: WeakSet[http.HTTPFlow] = WeakSet()
        self._flows: dict[str, http.HTTPFlow] = {}
        self._began = time.time()

    def add_request(self, flow: http.HTTPFlow) -> None:
        self._flows[flow.id] = flow

    def add_socket(self, flow: http.HTTPFlow) -> None:
        self._sockets.add(flow)

    def add(self, finished: Finished) -> None:
        if finished.flow and finished.flow.websocket:
            self._flows[finished.flow.id] = finished.flow

    def owns(self, flow: http.HTTPFlow) -> bool:
        if flow.websocket and flows.is_upgrade(flow.request):
            is_ours = any(socket.request is flow.request for socket in self._sockets)
            return is_ours and endings.asked_at(flow) >= self._began
        return flow.id in self._flows

    def is_busy(self) -> bool:
        if any(flow.live for flow in self._flows.values()):
            return True
        adapters = filter(None, map(SOCKET_ADAPTER.get, self._sockets))
        return any(adapter.has_open_turn for adapter in adapters)

    def _turns(self, limit: int = turns.LIMIT) -> list[RecordedTurn]:
        asked = sorted(self._flows.values(), key=endings.asked_at)
        return [turn for flow in asked for turn in turns.turns_in(flow, limit)]

    def exchanges(self, limit: int) -> list[dict[str, Any]]:
        return [
            {
                "request": jsontext.load_object(turn.request_body or b""),
                "status": turn.status,
                "facts": turn.flow.metadata.get("relay", {}),
            }
            for turn in self._turns(limit)
            if turn.socket or flows.api_of(turn.flow.request)
        ]

    def statuses(self) -> list[int | None]:
        """Of each request but those that met an injected fault. None where no upstream was had."""
        return [_status_of(turn) for turn in self._turns() if not _is_injected(turn)]


def _is_injected(turn: RecordedTurn) -> bool:
    return bool(turn.flow.metadata.get("relay", {}).get("decision") == Decision.INJECTED)


def _status_of(turn: RecordedTurn) -> int | None:
    """A test may expect its client's timeout, as it may an error."""
    if turn.status is not None:
        return turn.status
    ending = endings.ending_of(turn)
    if ending and ending.stalled:
        return _CLIENT_GAVE_UP
    return None
