"""A socket's messages, made few enough to keep and to list without losing a reply's text."""

from itertools import groupby

from mitmproxy.websocket import WebSocketData, WebSocketMessage

from responses_relay import flows
from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object, list_at
from responses_relay.api.observers import type_of

_OF_ONE_PIECE = ("delta", "logprobs", "sequence_number", "obfuscation")
_TRIMMED = flows.Slot[bool]("trimmed")

type _ReadDelta = tuple[WebSocketMessage, Object]


def join_deltas(socket: WebSocketData) -> None:
    """Make one message of each text's deltas, or mitmweb's page would end inside the first turn.

    The latest message stays as it is, since later addons take it for the one in hand.
    """
    joined: list[WebSocketMessage] = []
    read = ((message, _text_delta(message)) for message in socket.messages[:-1])
    for are_deltas, run in groupby(read, lambda pair: bool(pair[1])):
        if are_deltas:
            joined += map(_as_one, _by_text(list(run)))
        else:
            joined += (message for message, _ in run)
    socket.messages[:-1] = joined


def trim(socket: WebSocketData, most_messages: int, most_bytes: int, is_read: bool) -> int:
    """Deltas shrink first, and then the oldest messages go. Returns the bytes that are left.

    `is_read` says whether a UI or a file will show the messages. The deltas are all that a cut turn
    has of its text, but joining them takes time.
    """
    messages = socket.messages
    if is_read:
        join_deltas(socket)
        messages[:-1] = [one for one in messages[:-1] if not _is_delta(one) or _text_delta(one)]
    else:
        messages[:-1] = [one for one in messages[:-1] if not _is_delta(one)]
    size = sum(len(one.content) for one in messages)
    while len(messages) > 1 and (len(messages) > most_messages or size > most_bytes):
        size -= len(messages.pop(0).content)
        _TRIMMED.set(socket, True)
    return size


def lacks_oldest(socket: WebSocketData) -> bool:
    return bool(_TRIMMED.get(socket))


def _is_delta(message: WebSocketMessage) -> bool:
    return not message.from_client and b'.delta"' in message.content[:80]


def _text_delta(message: WebSocketMessage) -> Object:
    """Its event, or an empty one for any other message."""
    if message.from_client or message.dropped or b'.delta"' not in message.content:
        return {}
    event = jsontext.load_object(message.content) or {}
    if not isinstance(event.get("delta"), str) or type_of(event).endswith("audio.delta"):
        return {}
    return event


def _by_text(deltas: list[_ReadDelta]) -> list[list[_ReadDelta]]:
    """Parallel calls and lanes take turns. The texts come in the order of their last deltas."""
    texts: dict[bytes, list[_ReadDelta]] = {}
    for message, event in deltas:
        place = jsontext.dumps({k: v for k, v in event.items() if k not in _OF_ONE_PIECE})
        texts[place] = texts.pop(place, [])
        texts[place].append((message, event))
    return list(texts.values())


def _as_one(deltas: list[_ReadDelta]) -> WebSocketMessage:
    last, fields = deltas[-1]
    if len(deltas) == 1:
        return last
    whole = fields | {"delta": "".join(event["delta"] for _, event in deltas)}
    logprobs = [one for _, event in deltas for one in list_at(event, "logprobs")]
    if logprobs:
        whole["logprobs"] = logprobs
    return WebSocketMessage(last.type, False, jsontext.dumps(whole), last.timestamp)
