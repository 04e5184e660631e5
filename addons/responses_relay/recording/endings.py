"""Recorded replies that never came to their end: the upstream cut them, or the client gave up."""

from dataclasses import dataclass

from mitmproxy import flow as mitmproxy_flow
from mitmproxy import http

from responses_relay import flows
from responses_relay.api.outcome import Cut, Result
from responses_relay.recording.turns import RecordedTurn

_GAVE_UP = (Cut.CLIENT_LEFT, Cut.IDLE, Cut.RELAY_STOPPED)
_CLIENT_LEFT = "Client disconnected."
_SERVER_LEFT = "server closed connection"


@dataclass(frozen=True)
class Unfinished:
    stalled: bool
    """The client gave up on it. Otherwise the upstream broke it off."""
    seconds: float = 0
    """How long the client waited for a stalled reply, or 0 if that is not known."""


def ending_of(turn: RecordedTurn) -> Unfinished | None:
    """How a reply was left unfinished. None if it came to its end, whatever it said."""
    if not _is_unfinished(turn):
        return None
    error = turn.flow.error
    gave_up = turn.flow.metadata.get("relay", {}).get("why") in _GAVE_UP
    if error is None:
        return Unfinished(gave_up)
    # mitmproxy has no code for who left, but names the client in each such text.
    if not (gave_up or "client" in error.msg.lower()):
        return Unfinished(stalled=False)
    return Unfinished(True, max(0, error.timestamp - asked_at(turn.flow)))


def mark(flow: http.HTTPFlow, ending: Unfinished) -> None:
    """Have a flow of one turn end in this way."""
    message = _SERVER_LEFT
    if ending.stalled:
        message = _CLIENT_LEFT
    flow.error = mitmproxy_flow.Error(message, asked_at(flow) + ending.seconds)


def _is_unfinished(turn: RecordedTurn) -> bool:
    if turn.socket:
        return not turn.socket.ended
    if turn.flow.error is None:
        return False
    if turn.status is None or not flows.api_of(turn.flow.request):
        return True
    return turn.reply.outcome.result is Result.INTERRUPTED  # Codex hangs up at the last event.


def asked_at(flow: http.HTTPFlow) -> float:
    """When the client began the flow's first turn."""
    if flow.websocket and flow.websocket.messages:
        return flow.websocket.messages[0].timestamp
    return flow.request.timestamp_start
