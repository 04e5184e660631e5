"""The dialects of one exchange, used as one."""

from collections.abc import Sequence

from responses_relay.core.dialects.base import Dialect, Outgoing, Reply, StreamTranslator
from responses_relay.core.errors import ApiError, unreadable_request


class Stack:
    def __init__(self, dialects: Sequence[Dialect]) -> None:
        self._dialects = dialects
        self.name = dialects[-1].name
        self.outgoing: Outgoing | None = None
        self.remarks: list[str] = []
        self.hosted: list[str] = []

    def unreadable(self, problem: str, oversized: bool) -> ApiError:
        message = f"This request cannot be translated for {self.name}: it is {problem}."
        return unreadable_request(message, oversized)

    def request(self, target: str, body: bytes) -> None:
        """Sets `outgoing`. Raises `Untranslatable`."""
        outgoing = Outgoing(target, body)
        for dialect in self._dialects:
            outgoing = dialect.request(outgoing)
            self.remarks += outgoing.remarks
            self.hosted += outgoing.hosted
        self.outgoing = outgoing

    def reply(self, reply: Reply) -> Reply:
        for dialect in reversed(self._dialects):
            reply = dialect.reply(reply)
        return reply

    def stream(self) -> StreamTranslator | None:
        """A reply that passes through several dialects is buffered."""
        return self._dialects[0].stream() if len(self._dialects) == 1 else None

    def no_reply(self, problem: str) -> ApiError | None:
        return self._dialects[-1].no_reply(problem)
