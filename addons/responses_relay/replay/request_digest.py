"""What replay holds of each recorded request. Its text is read again to explain a difference."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import chain, takewhile
from operator import eq
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import list_at, string_at
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.replay.normalised_request import NormalisedRequest, call_id_of
from responses_relay.replay.volatile import RunNames

_STEP = re.compile(r"[ /?&]")
_OPENING_ROLES = ("system", "developer", "user")


@dataclass(frozen=True, slots=True, eq=False)
class RequestDigest:
    """What a request is matched by: digests, and no text. Each request has an object of its own."""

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
    run: RunNames

    @classmethod
    def of(
        cls, parsed: ParsedRequest, normalised: NormalisedRequest, inherited: bytes | None
    ) -> "RequestDigest":
        """Digest a request. `inherited` is the conversation of the parent that it names."""
        fields = sorted(map(jsontext.digest, normalised.fields.items()))
        compared = tuple([normalised.digests[index] for index in normalised.compared])
        replied = [normalised.digests[index] for index in normalised.from_model]
        key = jsontext.digest([normalised.route, b"".join([*fields, *compared]).hex()])
        roles = (string_at(item, "role") for item in normalised.items)
        opening = list(takewhile(_OPENING_ROLES.__contains__, roles))
        said = [normalised.digests[i].hex() for i, role in enumerate(opening) if role == "user"]
        only_opening = len(opening) == len(normalised.items)
        name = jsontext.digest([normalised.route, parsed.conversation or said])
        return cls(
            key=key,
            route=normalised.route,
            model_api=parsed.model_api,
            streamed=bool(normalised.fields.get("stream")),
            fields=frozenset(fields),
            items=compared,
            conversation=inherited or name,
            opens=only_opening and not parsed.conversation and not parsed.parent,
            answers=_answered(parsed, normalised),
            replies=jsontext.digest(b"".join(replied).hex()),
            labels=jsontext.digest(parsed.body.get("metadata")),
            run=normalised.run,
        )

    @property
    def kind(self) -> tuple[str, bool]:
        """A reply can serve only a request of its own kind."""
        return self.route, self.streamed

    def features(self) -> Iterator[Hashable]:
        """All that `likeness` looks for in another request, apart from lengths."""
        steps = enumerate(_STEP.split(self.route))
        return chain([self.route], steps, enumerate(self.items), self.fields)

    def likeness(self, other: "RequestDigest") -> tuple[bool, int, int, int, int]:
        return (
            self.route == other.route,
            sum(map(eq, _STEP.split(self.route), _STEP.split(other.route))),
            sum(map(eq, self.items, other.items)),
            -abs(len(self.items) - len(other.items)),
            -len(self.fields ^ other.fields),
        )


def _answered(parsed: ParsedRequest, normalised: NormalisedRequest) -> bytes | None:
    if parsed.parent:
        return jsontext.digest(parsed.parent)
    for item in reversed(normalised.items):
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
