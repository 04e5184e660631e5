"""A turn of the text form with its references resolved, as the reader and the writer hold it."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from responses_relay.api import endpoints
from responses_relay.api.endpoints import Api
from responses_relay.api.jsontext import Object, string_at
from responses_relay.recording.text import limits, spelling
from responses_relay.recording.text.references import texts_in

DEFAULT_REQUEST = "POST https://api.openai.com/v1/responses"
AUTOMATIC_LENGTH = "auto"
# A turn gives the body of its response under one of these.
BODY_KEYS = ("reply", "response", "response_body")
# Codex sends a kilobyte of these, in another order each time, and no model reads them.
LABELS = "client_metadata"
_INPUT = b"\0"  # No JSON has this byte.


class HeldItem:
    """An item of a request. The turns of a conversation share it, and spell it only once."""

    __slots__ = ("_in_style", "_style", "_weight", "compact", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.compact = spelling.spelled(value)
        self._style = spelling.COMPACT
        self._in_style = self.compact
        self._weight = 0

    @property
    def weight(self) -> int:
        if not self._weight:
            self._weight = limits.weight(self.value)
        return self._weight

    def spelled(self, style: str) -> bytes:
        if style == spelling.COMPACT:
            return self.compact
        if style != self._style:
            self._style = style
            self._in_style = spelling.spelled(self.value, style)
        return self._in_style


@dataclass(frozen=True)
class HeldItems:
    """A request's items. The turns of a conversation share one list, of which each has a start."""

    shared: list[HeldItem]
    count: int

    @classmethod
    def of(cls, items: list[HeldItem]) -> "HeldItems":
        return cls(items, len(items))

    def extended(self, more: list[HeldItem]) -> "HeldItems":
        shared = self.shared
        if len(shared) > self.count:  # Another turn has gone on from here.
            shared = shared[: self.count]
        shared += more
        return HeldItems.of(shared)


@dataclass
class TextTurn:
    number: int = 0
    request: str = DEFAULT_REQUEST
    settings: Object = field(default_factory=dict)
    """The members of a JSON request, less its input and its labels."""
    labels: Object = field(default_factory=dict)
    input: HeldItems | str | None = None
    reply: list[Any] = field(default_factory=list)
    is_rewritten: bool = False
    """Whether the reply is no longer what the recorded events, and echoes of it, were made for."""
    wire: Object = field(default_factory=dict)
    """What a later turn takes over, unless it says otherwise."""

    @property
    def is_chat(self) -> bool:
        return endpoints.api_at(self.request.partition(" ")[2]) is Api.CHAT

    @property
    def input_key(self) -> str:
        if self.is_chat:
            return "messages"
        return "input"

    @property
    def items(self) -> list[HeldItem]:
        """The input, as a later request repeats it."""
        held = self._held()
        return held.shared[: held.count]

    def followed_by(self, more: list[HeldItem]) -> HeldItems:
        return self._held().extended(more)

    def _held(self) -> HeldItems:
        if isinstance(self.input, str):
            return self._text_as_items
        return self.input or HeldItems.of([])

    @cached_property
    def _text_as_items(self) -> HeldItems:
        return HeldItems.of([HeldItem({"role": "user", "content": self.input})])

    def inherited_settings(self, base: "TextTurn") -> Object:
        """The settings of `base`, unless it asked another endpoint."""
        if self.request == base.request:
            return base.settings
        return {}

    def inherited_labels(self, base: "TextTurn") -> Object:
        """The labels of `base`, in the order of their names, which `label_order` counts by."""
        if self.request == base.request:
            return dict(sorted(base.labels.items()))
        return {}

    def _fields(self) -> Object:
        if self.labels:
            return self.settings | {LABELS: self.labels}
        return self.settings

    def member_names(self) -> list[str]:
        names = list(self._fields())
        if self.input is not None:
            names.append(self.input_key)
        order = {name: place for place, name in enumerate(self.wire.get("order", []))}
        return sorted(names, key=lambda name: order.get(name, len(order)))

    def json_value(self) -> Object:
        members = self._fields() | {self.input_key: self.input}
        if isinstance(self.input, HeldItems):
            members[self.input_key] = [item.value for item in self.items]
        elif self.input is None:
            members = self._fields()
        return {name: members[name] for name in self.member_names()}

    def json_body(self, style: str) -> bytes:
        if not isinstance(self.input, HeldItems) or style not in spelling.FLAT_STYLES:
            return spelling.spelled(self.json_value(), style)
        members = {name: spelling.spelled(value, style) for name, value in self._fields().items()}
        members[self.input_key] = _INPUT
        whole = spelling.object_of({name: members[name] for name in self.member_names()}, style)
        before, _, after = whole.partition(_INPUT)
        items = spelling.array_of([item.spelled(style) for item in self.items], style)
        return b"".join((before, items, after))


def usual_status(is_socket: bool) -> int:
    if is_socket:
        return 101
    return 200


def outline(reply: list[Any]) -> str:
    """A digest of the reply's shape, which stays the same while only its texts are edited."""
    places = sorted(place for place, _ in texts_in(reply, ""))
    kinds = [string_at(item, "type") for item in reply]
    return f"x{zlib.crc32(ascii([places, kinds]).encode()):08x}"


def checksum(reply: list[Any]) -> str:
    """A digest of the whole reply, for one whose recorded events could not follow an edit."""
    return f"y{zlib.crc32(spelling.spelled(reply)):08x}"
