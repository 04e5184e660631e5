"""The little that replay holds of each request: digests, and no text."""

from dataclasses import dataclass
from itertools import takewhile
from operator import eq

from responses_relay.api import jsontext
from responses_relay.api.jsontext import string_at
from responses_relay.recording.question import Asked, Question

_OPENING_ROLES = ("system", "developer", "user")


@dataclass(frozen=True, slots=True)
class Outline:
    key: bytes
    """The same for two requests that ask the same."""
    route: str
    streamed: bool
    fields: frozenset[bytes]
    items: tuple[bytes, ...]
    conversation: bytes
    opens: bool
    """Whether this starts a conversation, even if an earlier one started the same way."""

    @classmethod
    def of(cls, asked: Asked, question: Question, inherited: bytes | None) -> "Outline":
        """`inherited` is the conversation of the response that the request names as its parent."""
        fields = sorted(map(jsontext.digest, question.fields.items()))
        key = jsontext.digest([question.route, b"".join([*fields, *question.digests]).hex()])
        roles = (string_at(item, "role") for item in question.items)
        opening = list(takewhile(_OPENING_ROLES.__contains__, roles))
        said = [question.digests[i].hex() for i, role in enumerate(opening) if role == "user"]
        return cls(
            key,
            question.route,
            bool(question.fields.get("stream")),
            frozenset(fields),
            question.digests,
            inherited or jsontext.digest([question.route, asked.conversation or said]),
            len(opening) == len(question.items) and not (asked.conversation or asked.parent),
        )

    def likeness(self, other: "Outline") -> tuple[bool, int, int, int]:
        return (
            self.route == other.route,
            sum(map(eq, self.items, other.items)),
            -abs(len(self.items) - len(other.items)),
            -len(self.fields ^ other.fields),
        )
