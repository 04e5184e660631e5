"""The start of a chat server's stream, where an error may call for another form of the request."""

from responses_relay.api import jsontext, sse
from responses_relay.api.chat_outcome import is_error

_LONGEST_OPENING = 64 * 1024


class StreamOpening:
    """Holds a chat server's stream up to its first event, which may be an error."""

    def __init__(self) -> None:
        self.data = b""
        self.is_over = False
        self.error: bytes | None = None
        self._framer = sse.Framer(_LONGEST_OPENING)

    def feed(self, chunk: bytes) -> None:
        self.data += chunk
        self.is_over = len(self.data) > _LONGEST_OPENING
        for frame in self._framer.feed(chunk):
            if isinstance(frame, sse.ErrorField):
                self.error = frame.value
            elif isinstance(frame, sse.Message):
                self.error = _error_in(frame)
            else:
                continue
            self.is_over = True
            return


def _error_in(message: sse.Message) -> bytes | None:
    """The event's data, if it is an error."""
    if message.name == b"error":
        return message.data
    if b"error" in message.data and is_error(jsontext.load_object(message.data) or {}):
        return message.data
    return None
