"""The conversations behind the replies that were replayed on sockets.

A client on a socket sends only its new items, and names the response before them. No upstream has
seen a replayed one, so the relay remembers it as that upstream would have.
"""

from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.jsontext import string_at
from responses_relay.api.observers import ResponsesObserver, observe_stream
from responses_relay.config.values import Config
from responses_relay.replay.question import with_earlier_items
from responses_relay.support.lru import Lru

_MOST_WEIGHT = 256
# A conversation of any size fits, and so do this many at once, which may share no item.
_MOST_LARGE = 16
_BYTES_IN_WEIGHT = 64 * 1024


class SocketHistory:
    def __init__(self) -> None:
        self._conversations: Lru[str | None, list[Any]] = Lru(_MOST_WEIGHT)

    def made_whole(self, message: bytes) -> bytes:
        """A `response.create`, with its conversation in place of a replayed parent's id."""
        fields = jsontext.load_object(message) or {}
        earlier = self._conversations.get(string_at(fields, "previous_response_id"))
        if earlier is None:
            return message
        return jsontext.dumps(with_earlier_items(fields, earlier))

    def add(self, whole_message: bytes, stream: bytes) -> None:
        """`stream` is the reply, as it would be over HTTP."""
        observer = ResponsesObserver(Config.max_request)
        observe_stream(observer, stream)
        response_id = string_at(observer.response, "id")
        if response_id is None:
            return
        fields = jsontext.load_object(whole_message) or {}
        output = observer.finished_items() or observer.output() or []
        weight = min(1 + len(whole_message) // _BYTES_IN_WEIGHT, _MOST_WEIGHT // _MOST_LARGE)
        self._conversations.put(
            response_id, [*items.items_in(fields.get("input")), *output], weight
        )
