"""A socket's messages, sorted into turns for the view."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import groupby

from mitmproxy.websocket import WebSocketData, WebSocketMessage

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object, string_at
from responses_relay.api.observer import FINAL_EVENTS, type_of

_OF_ONE_PIECE = ("delta", "sequence_number", "obfuscation")


@dataclass
class ShownTurn:
    request: WebSocketMessage | None = None
    replies: list[WebSocketMessage] = field(default_factory=list)
    ended: bool = False
    """By an event, that is. A turn that was cut has none."""

    @property
    def last(self) -> WebSocketMessage | None:
        return self.replies[-1] if self.replies else self.request


def turns_in(socket: WebSocketData) -> list[ShownTurn]:
    """Each lane answers its requests in order. What was held back from the client is in no turn."""
    turns: list[ShownTurn] = []
    waiting: dict[str | None, deque[ShownTurn]] = defaultdict(deque)
    errored: dict[str | None, ShownTurn] = {}
    for message in socket.messages:
        event = jsontext.load_object(message.content) or {}
        kind, name = type_of(event), string_at(event, "stream_id")
        lane = waiting[name]
        if message.from_client:
            if kind == "response.create":
                turns.append(ShownTurn(message))
                lane.append(turns[-1])
        elif not message.dropped and (kind == "error" or kind.startswith("response.")):
            if (before := errored.pop(name, None)) and kind == "response.failed":
                before.replies.append(message)  # It gives the details of that error.
                continue
            if not lane:  # The request has been trimmed away, or there was none.
                turns.append(ShownTurn())
                lane.append(turns[-1])
            lane[0].replies.append(message)
            if kind == "error":
                errored[name] = lane[0]
            if kind == "error" or kind in FINAL_EVENTS:
                lane.popleft().ended = True
    return turns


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
    is_text = isinstance(event.get("delta"), str) and "audio" not in type_of(event)
    return {k: v for k, v in event.items() if k not in _OF_ONE_PIECE} if is_text else None
