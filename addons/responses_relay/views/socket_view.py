"""A socket in the Responses view: an overview of its turns, and each turn's request and reply."""

from mitmproxy import http
from mitmproxy.websocket import WebSocketMessage

from responses_relay.api import flows, jsontext
from responses_relay.api.text import counted
from responses_relay.proxy import ui
from responses_relay.views import socket_turns, transcript
from responses_relay.views.layout import divider, row
from responses_relay.views.socket_turns import ShownTurn
from responses_relay.views.transcript import Facts

# A UI asks about each message by itself, so the turns are kept until the messages change.
_TURNS = flows.Slot[tuple[object, list[ShownTurn]]]("turns")


def _turns(flow: http.HTTPFlow) -> list[ShownTurn]:
    if not (flow.websocket and (messages := flow.websocket.messages)):
        return []
    state, known = (len(messages), id(messages[-1]), messages[-1].dropped), _TURNS.get(flow)
    if not known or known[0] != state:
        _TURNS.set(flow, known := (state, socket_turns.turns_in(flow.websocket)))
    return known[1]


def turn_shown_at(flow: http.HTTPFlow, message: WebSocketMessage) -> ShownTurn | None:
    """A reply is shown at its last message, which for a cut one is any event."""
    return next((t for t in _turns(flow) if message is t.request or message is t.last), None)


def _facts(flow: http.HTTPFlow, turn: ShownTurn) -> Facts:
    facts = ui.facts_of(flow)
    stamp = first.timestamp if (first := turn.request or turn.last) else None
    for report in facts.get("turns", ()):
        if stamp in report["messages"]:
            return {**facts, **report}
    if flow.live and not turn.ended:
        return {"outcome": None}
    # A recording has each turn as a flow of its own.
    return facts if "turns" not in facts and len(_turns(flow)) == 1 else {}


def _reply(turn: ShownTurn, facts: Facts, brief: bool = False) -> str:
    return transcript.socket_reply([message.content for message in turn.replies], facts, brief)


def message_text(flow: http.HTTPFlow, message: WebSocketMessage, turn: ShownTurn) -> str:
    facts = _facts(flow, turn)
    if message is not turn.request:
        return _reply(turn, facts)
    lines = [transcript.request(jsontext.loads(message.content), facts)]
    if facts == {"outcome": None}:
        lines[:0] = row("note", "until this turn ends, this is what went upstream")
    return "\n".join(lines if turn.replies else [*lines, "", _reply(turn, facts)])


def overview(flow: http.HTTPFlow) -> str:
    turns = _turns(flow)
    lines = row("socket", f"{counted(len(turns), 'turn')}; the WebSocket tab has their messages")
    for number, turn in enumerate(turns, 1):
        facts = _facts(flow, turn)
        title = f"turn {facts.get('turn') or number}"
        lines += divider(f"{title}, {facts['decision']}" if "decision" in facts else title)
        if turn.request:
            lines += [transcript.question(jsontext.loads(turn.request.content)).lstrip("\n"), ""]
        lines.append(_reply(turn, facts, brief=True))
    return "\n".join(lines)
