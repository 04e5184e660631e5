"""A socket in the Responses view: an overview of its turns, and each turn's request and reply."""

from itertools import groupby

from mitmproxy import http
from mitmproxy.websocket import WebSocketData, WebSocketMessage

from responses_relay.api import flows, jsontext
from responses_relay.api.jsontext import Object
from responses_relay.api.outcome import type_of
from responses_relay.api.text import counted
from responses_relay.recording.turns import SocketMessages, sorted_messages
from responses_relay.views import flow_notes, transcript
from responses_relay.views.layout import divider, row
from responses_relay.views.transcript import Facts

# A UI asks about each message by itself, so the turns are kept until the messages change.
_TURNS = flows.Slot[tuple[object, list[SocketMessages]]]("turns")
_RUNNING: Facts = {"outcome": None}
_OF_ONE_PIECE = ("delta", "sequence_number", "obfuscation")


def _turns(flow: http.HTTPFlow) -> list[SocketMessages]:
    if flow.websocket is None or not flow.websocket.messages:
        return []
    messages = flow.websocket.messages
    state = (len(messages), id(messages[-1]), messages[-1].dropped)
    known = _TURNS.get(flow)
    if known is None or known[0] != state:
        known = (state, sorted_messages(flow))
        _TURNS.set(flow, known)
    return known[1]


def turn_shown_at(flow: http.HTTPFlow, message: WebSocketMessage) -> SocketMessages | None:
    """A reply is shown at its last message, which for a cut one is any event."""
    for turn in _turns(flow):
        if message is turn.request or message is turn.last:
            return turn
    return None


def _facts(flow: http.HTTPFlow, turn: SocketMessages) -> Facts:
    facts = flow_notes.facts_of(flow)
    known_by = turn.request or turn.last
    for report in facts.get("turns", ()):
        if known_by and known_by.timestamp in report["messages"]:
            return {**facts, **report}
    if flow.live and not turn.ended:
        return _RUNNING
    # A recording has each turn as a flow of its own.
    if "turns" not in facts and len(_turns(flow)) == 1:
        return facts
    return {}


def _reply(turn: SocketMessages, facts: Facts, brief: bool = False) -> str:
    return transcript.socket_reply([message.content for message in turn.replies], facts, brief)


def message_text(flow: http.HTTPFlow, message: WebSocketMessage, turn: SocketMessages) -> str:
    facts = _facts(flow, turn)
    if message is not turn.request:
        return _reply(turn, facts)
    lines = []
    if facts is _RUNNING:
        lines += row("note", "until this turn ends, this is what went upstream")
    lines.append(transcript.request(jsontext.loads(message.content), facts))
    if not turn.replies:
        lines += ["", _reply(turn, facts)]
    return "\n".join(lines)


def overview(flow: http.HTTPFlow) -> str:
    turns = _turns(flow)
    lines = row("socket", f"{counted(len(turns), 'turn')}; the WebSocket tab has their messages")
    for number, turn in enumerate(turns, 1):
        facts = _facts(flow, turn)
        title = f"turn {facts.get('turn') or number}"
        if "decision" in facts:
            title += f", {facts['decision']}"
        lines += divider(title)
        if turn.request:
            lines += [transcript.question(jsontext.loads(turn.request.content)).lstrip("\n"), ""]
        lines.append(_reply(turn, facts, brief=True))
    return "\n".join(lines)


def join_deltas(socket: WebSocketData) -> None:
    """Make one message of each run of deltas, or mitmweb's page would end inside the first turn.

    The latest message stays as it is, since later addons take it for the one in hand.
    """
    joined: list[WebSocketMessage] = []
    for place, group in groupby(socket.messages[:-1], _place_of_delta):
        run = list(group)
        if place and len(run) > 1:
            text = "".join(jsontext.loads(message.content)["delta"] for message in run)
            data = jsontext.dumps(jsontext.loads(run[-1].content) | {"delta": text})
            run = [WebSocketMessage(run[-1].type, False, data, run[-1].timestamp)]
        joined += run
    socket.messages[:-1] = joined


def _place_of_delta(message: WebSocketMessage) -> Object | None:
    if message.from_client or message.dropped or b'.delta"' not in message.content:
        return None
    event = jsontext.load_object(message.content) or {}
    if not isinstance(event.get("delta"), str) or "audio" in type_of(event):
        return None
    return {key: value for key, value in event.items() if key not in _OF_ONE_PIECE}
