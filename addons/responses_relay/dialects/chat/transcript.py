"""Chat messages as JSON text, in an order that the server takes.

Invariants:
- No two user messages are neighbours: they are joined.
- Only a last user message can still change, and it only grows.
"""

from dataclasses import dataclass, field, replace

from responses_relay.api.jsontext import Object
from responses_relay.dialects.chat import content, reasoning
from responses_relay.dialects.chat.values import encode
from responses_relay.dialects.chat.workarounds import Workaround, Workarounds
from responses_relay.support import pacing

_USER_TEXT = b'{"role":"user","content":"'
_USER_PARTS = b'{"role":"user","content":['
_PARAGRAPH = rb"\n\n"
_BLANK = "(empty)"


@dataclass(frozen=True, slots=True)
class UserPart:
    """It is kept encoded, so that joining it to a later one costs only a copy."""

    data: bytes
    """The inside of a JSON string if it is text, and otherwise a whole content part."""
    is_text: bool = True

    @classmethod
    def of_text(cls, text: str) -> "UserPart":
        return cls(encode(text)[1:-1])

    def as_part(self) -> bytes:
        if self.is_text:
            return b"".join((b'{"type":"text","text":"', self.data, b'"}'))
        return self.data


def user_parts(parts: list[Object]) -> list[UserPart]:
    if not content.media_of(parts):
        return [UserPart.of_text(content.text_of(parts))]
    encoded = []
    for part in parts:
        if part["type"] == "text":
            encoded.append(UserPart.of_text(part["text"]))
        else:
            encoded.append(UserPart(encode(part), is_text=False))
    return encoded


@dataclass
class Transcript:
    workarounds: Workarounds
    _blocks: tuple[bytes, ...] = ()
    """Runs of finished messages. Copies share them, so a long history is not copied each turn."""
    _messages: list[bytes] = field(default_factory=list)
    _user_parts: list[UserPart] = field(default_factory=list)
    _last_role: str | None = None

    @property
    def size(self) -> int:
        parts = sum(len(part.data) for part in self._user_parts)
        return parts + sum(map(len, (*self._blocks, *self._messages)))

    def copy(self) -> "Transcript":
        return replace(
            self,
            workarounds=self.workarounds.copy(),
            _messages=list(self._messages),
            _user_parts=list(self._user_parts),
        )

    def close_block(self) -> None:
        if self._messages:
            self._blocks = (*self._blocks, b",".join(self._messages))
            self._messages = []

    def user(self, parts: list[UserPart]) -> None:
        if self._last_role == "tool" and self.workarounds.use(Workaround.ALTERNATE_ROLES):
            self.assistant({"role": "assistant", "content": "I have the results."})
        self._user_parts += (part for part in parts if part.data)
        self._last_role = "user"

    def assistant(self, message: Object) -> None:
        if self._last_role is None and self.workarounds.use(Workaround.ALTERNATE_ROLES):
            self.user([UserPart.of_text("Begin.")])
        self._end_user_message()
        use = self.workarounds.use
        if _is_blank(message["content"]) and use(Workaround.NO_BLANK_CONTENT):
            message["content"] = _BLANK
            if "tool_calls" in message:
                message["content"] = None
        if message["content"] is None and use(Workaround.NO_NULL_CONTENT):
            message["content"] = ""
        if not message.get("reasoning_content") and use(Workaround.FILL_REASONING):
            # Some servers take an empty string for a missing one.
            message["reasoning_content"] = reasoning.text_in(message, set()) or " "
        self._messages.append(encode(message))
        self._last_role = "assistant"

    def tool(self, call_id: str, text: str) -> None:
        if _is_blank(text) and self.workarounds.use(Workaround.NO_BLANK_CONTENT):
            text = _BLANK
        self._messages.append(encode({"role": "tool", "tool_call_id": call_id, "content": text}))
        self._last_role = "tool"

    def finish(self, system: str) -> list[bytes]:
        """Every message, in runs that want a comma between them. Nothing may be added after."""
        if self._last_role == "assistant" and self.workarounds.use(Workaround.END_WITH_USER):
            self.user([UserPart.of_text("Continue.")])
        self._end_user_message()
        self.close_block()
        if not system:
            return list(self._blocks)
        if self.workarounds.use(Workaround.NO_SYSTEM_ROLE):
            return _opened_with(UserPart.of_text(system), self._blocks)
        return [encode({"role": "system", "content": system}), *self._blocks]

    def _end_user_message(self) -> None:
        if self._last_role != "user":
            return
        parts = self._user_parts
        if not parts and self.workarounds.use(Workaround.NO_BLANK_CONTENT):
            parts = [UserPart.of_text(_BLANK)]
        self._messages.append(_user_message(parts))
        self._user_parts = []


def _is_blank(text: object) -> bool:
    return isinstance(text, str) and (not text or text.isspace())


def _user_message(parts: list[UserPart]) -> bytes:
    """Text alone goes as a string, which every server takes."""
    if all(part.is_text for part in parts):
        return b"".join((_USER_TEXT, _PARAGRAPH.join([part.data for part in parts]), b'"}'))
    return b"".join((_USER_PARTS, b",".join([part.as_part() for part in parts]), b"]}"))


def _opened_with(text: UserPart, blocks: tuple[bytes, ...]) -> list[bytes]:
    """The messages with this text at the start of the first, or before it if it is no user's."""
    if blocks and blocks[0].startswith(_USER_TEXT):
        head = _USER_TEXT
        added = text.data + _PARAGRAPH
    elif blocks and blocks[0].startswith(_USER_PARTS):
        head = _USER_PARTS
        added = text.as_part() + b","
    else:
        return [_user_message([text]), *blocks]
    return [pacing.join([head, added, memoryview(blocks[0])[len(head) :]]), *blocks[1:]]
