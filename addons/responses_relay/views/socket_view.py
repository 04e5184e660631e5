"""A socket in the Responses view: an overview of its turns, and each turn's request and reply."""

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage

from responses_relay import flows
from responses_relay.api import jsontext
from responses_relay.recording.turns import SocketMessages, sorted_messages
from responses_relay.support.text import counted
from responses_relay.views import flow_notes, socket_messages, transcript
from responses_relay.views.layout import divider, row
from responses_relay.views.transcript import Facts

# A UI asks about each message by itself, so the turns are kept until the messages change.
_TURNS = flows.Slot[tuple[object, list[SocketMessages]]]("turns")
_RUNNING: Facts = {"outcome": None}
_OLDEST_GONE = "the oldest messages of this socket are no longer kept; relay_record keeps them all"
_START_GONE = "the start of this turn is no longer kept, so some of its text may be missing"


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


def _reply(flow: http.HTTPFlow, turn: SocketMessages, facts: Facts, brief: bool = False) -> str:
    notes = []
    if turn.request is None and _lacks_oldest(flow):
        notes = row("note", _START_GONE)
    messages = [message.content for message in turn.replies]
    return "\n".join([*notes, transcript.socket_reply(messages, facts, brief)])


def _lacks_oldest(flow: http.HTTPFlow) -> bool:
    return flow.websocket is not None and socket_messages.lacks_oldest(flow.websocket)


def message_text(flow: http.HTTPFlow, message: WebSocketMessage, turn: SocketMessages) -> str:
    facts = _facts(flow, turn)
    if message is not turn.request:
        return _reply(flow, turn, facts)
    lines = [transcript.request(jsontext.loads(message.content), facts)]
    if not turn.replies:
        lines += ["", _reply(flow, turn, facts)]
    return "\n".join(lines)


def overview(flow: http.HTTPFlow) -> str:
    turns = _turns(flow)
    lines = row("socket", f"{counted(len(turns), 'turn')}; the WebSocket tab has each in full")
    if _lacks_oldest(flow):
        lines += row("note", _OLDEST_GONE)
    for number, turn in enumerate(turns, 1):
        facts = _facts(flow, turn)
        title = f"turn {facts.get('turn') or number}"
        if "decision" in facts:
            title += f", {facts['decision']}"
        lines += divider(title)
        if turn.request:
            lines += [transcript.question(jsontext.loads(turn.request.content)).lstrip("\n"), ""]
        lines.append(_reply(flow, turn, facts, brief=True))
    return "\n".join(lines)
