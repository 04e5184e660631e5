"""An upstream's error, and what it says about the form of the request that got it."""

import re
from dataclasses import dataclass

from responses_relay.api import jsontext, sse, statuses
from responses_relay.api.errors import ApiError
from responses_relay.api.outcome import Failure
from responses_relay.dialects.chat import failures

_LONGEST_TEXT = 4000
_LONGEST_OPENING = 64 * 1024
_NO_SUCH_ENDPOINT = (404, 405, 501)
_ABOUT_THE_REQUEST = (400, 404, 415, 422, 501)
_ABOUT_THE_CALLER = (401, 402, 403, 429)
_MODEL = re.compile(r"(?<![a-z/])(model|deployment)(?!s)", re.IGNORECASE)
_PARENT = re.compile(r"previous.?response|\bresp_|no such response\b", re.IGNORECASE)
_STORED = re.compile(
    r"(?<![a-z/])(item|conversation|response with|prompt with|file with|vector.store|container)",
    re.IGNORECASE,
)
_SIZE = re.compile(r"\btokens\b|too.(long|large|big)", re.IGNORECASE)
_UNKNOWN_ITEM = re.compile(
    r"compaction_trigger|(unknown|unsupported|invalid|determine).{0,30}(item|type|input)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Rejection:
    status: int | None
    """None for an error in a stream that implies no status."""
    body: bytes
    failure: Failure

    @classmethod
    def of_reply(cls, status: int, body: bytes) -> "Rejection":
        return cls(status, body, failures.read(body))

    @classmethod
    def of_failure(cls, status: int | None, failure: Failure) -> "Rejection":
        """For an error inside a reply. `status` is that of a socket's error frame."""
        body = ApiError(0, failure.message, failure.code, failure.type).body()
        return cls(status or statuses.implied_by(failure), body, failure)

    def as_error(self) -> ApiError:
        failure = self.failure
        return ApiError(self.status or 502, failure.message, failure.code, failure.type)

    @property
    def _words(self) -> str:
        """A web server's error page may have any word in its markup."""
        message = self.failure.message[:_LONGEST_TEXT]
        if message.lstrip().startswith("<"):
            return ""
        return f"{self.failure.code} {self.failure.type} {message}"

    @property
    def is_full_context(self) -> bool:
        return self.status != 429 and failures.context_is_full(self.failure)

    @property
    def may_be_of_size(self) -> bool:
        """Looser than `is_full_context`, for where a wrong guess costs only another try."""
        if self.is_full_context or self.status == 413:
            return True
        return self.status in (None, 400) and bool(_SIZE.search(self._words))

    @property
    def lacks_endpoint(self) -> bool:
        """A server that has the endpoint answers 404 too, for an unknown model, parent or item."""
        if self.status != 404:
            return self.status in _NO_SUCH_ENDPOINT
        return not any(about.search(self._words) for about in (_MODEL, _PARENT, _STORED))

    @property
    def shows_endpoint(self) -> bool:
        """Whether it tells of the caller's key, limits, model or context, as only an API can."""
        if self.status in _ABOUT_THE_CALLER or self.is_full_context:
            return True
        return self.status in (400, 404) and bool(_MODEL.search(self._words))

    @property
    def may_be_of_trigger(self) -> bool:
        """Whether the same request without its `compaction_trigger` might be accepted."""
        if _PARENT.search(self._words) or "websocket_connection" in self._words:
            return False
        if self.status in _ABOUT_THE_CALLER:
            return False
        return self.status in _ABOUT_THE_REQUEST or bool(_UNKNOWN_ITEM.search(self._words))

    @property
    def is_servers_fault(self) -> bool:
        return self.status in (None, 500)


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
    if message.name == b"error":
        return message.data
    if b"error" not in message.data:
        return None
    chunk = jsontext.load_object(message.data) or {}
    if chunk.get("error") or "error" in (chunk.get("object"), chunk.get("type")):
        return message.data
    return None
