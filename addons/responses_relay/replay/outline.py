"""What replay holds of each recorded request. Its text is read again to explain a difference."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import list_at, string_at
from responses_relay.replay.question import Asked, Question, call_id_of
from responses_relay.replay.volatile import RunNames

_STEP = re.compile(r"[ /?&]")
_OPENING_ROLES = ("system", "developer", "user")


@dataclass(frozen=True, slots=True)
class Outline:
    """The little that replay holds of a request: digests, and no text."""

    key: bytes
    """The same for two requests that ask the same."""
    route: str
    model_api: Api | None
    streamed: bool
    fields: frozenset[bytes]
    items: tuple[bytes, ...]
    conversation: bytes
    opens: bool
    """Whether this starts a conversation, even if an earlier one started the same way."""
    answers: bytes | None
    """What names the latest reply that the request builds on, if it builds on one."""
    replies: bytes
    """A digest of all that the model has said so far."""
    labels: bytes
    """A digest of the metadata, which tells apart two things that are otherwise made alike."""

    @classmethod
    def of(cls, asked: Asked, question: Question, inherited: bytes | None) -> "Outline":
        """`inherited` is the conversation of the response that the request names as its parent."""
        fields = sorted(map(jsontext.digest, question.fields.items()))
        compared = tuple([question.digests[index] for index in question.compared])
        replied = [question.digests[index] for index in question.from_model]
        key = jsontext.digest([question.route, b"".join([*fields, *compared]).hex()])
        roles = (string_at(item, "role") for item in question.items)
        opening = list(takewhile(_OPENING_ROLES.__contains__, roles))
        said = [question.digests[i].hex() for i, role in enumerate(opening) if role == "user"]
        only_opening = len(opening) == len(question.items)
        return cls(
            key=key,
            route=question.route,
            model_api=asked.model_api,
            streamed=bool(question.fields.get("stream")),
            fields=frozenset(fields),
            items=compared,
            conversation=inherited or jsontext.digest([question.route, asked.conversation or said]),
            opens=only_opening and not asked.conversation and not asked.parent,
            answers=_answered(asked, question),
            replies=jsontext.digest(b"".join(replied).hex()),
            labels=jsontext.digest(asked.body.get("metadata")),
        )

    def is_same_kind(self, other: "Outline") -> bool:
        return self.route == other.route and self.streamed == other.streamed

    def likeness(self, other: "Outline") -> tuple[bool, int, int, int, int]:
        return (
            self.route == other.route,
            sum(map(eq, _STEP.split(self.route), _STEP.split(other.route))),
            sum(map(eq, self.items, other.items)),
            -abs(len(self.items) - len(other.items)),
            -len(self.fields ^ other.fields),
        )


def _answered(asked: Asked, question: Question) -> bytes | None:
    if asked.parent:
        return jsontext.digest(asked.parent)
    for item in reversed(question.items):
        mark = _mark_of_reply(item)
        if mark:
            return jsontext.digest(mark)
    return None


def _mark_of_reply(item: Any) -> Any:
    """What a client keeps of a reply, whatever else it changes: an id, or the words."""
    call_id = call_id_of(item)
    if call_id:
        return call_id
    if string_at(item, "role") == "assistant":
        return [string_at(part, "text") for part in list_at(item, "content")]
    if items.type_of(item) == "item_reference":
        return item.get("id")
    return None


@dataclass(frozen=True, eq=False)
class Scripted[R]:
    source: R
    outline: Outline
    run: RunNames
    response_id: str | None


def nearest[R](live: Outline, entries: Sequence[Scripted[R]]) -> Scripted[R]:
    """Of several that are as near, the first."""
    return max(entries, key=lambda entry: live.likeness(entry.outline))
