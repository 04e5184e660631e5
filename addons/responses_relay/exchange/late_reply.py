"""A reply that must be read whole, though the client has the head of a stream already."""

from responses_relay.api.coding import Body
from responses_relay.api.endpoints import Api
from responses_relay.api.writer import error_in_chat_stream, error_in_stream
from responses_relay.dialects.base import Reply
from responses_relay.exchange.sources import ReplyHead


class LateReply:
    """Buffers the reply, as the carrier would if its head could still go to the client."""

    def __init__(self, head: ReplyHead, limit: int) -> None:
        self.head = head
        self._limit = limit
        self._raw = bytearray()

    def feed(self, chunk: bytes) -> None:
        self._raw += chunk[: self._limit + 1 - len(self._raw)]

    def body(self) -> Body:
        return Body.read(bytes(self._raw), self.head.coding, self._limit)


def rest_of_stream(reply: Reply, api: Api) -> bytes:
    """The reply's own events, or its error in the form that clients of this API read."""
    if reply.streamed:
        return reply.body or b""
    if api is Api.CHAT:
        return error_in_chat_stream(reply.status, reply.body)
    return error_in_stream(reply.status, reply.body)
