"""A conversation's items as chat messages.

Invariants:
- There is at most one system message, and it is the first.
- No two assistant messages are neighbours.
- Once the conversation is `settled`, later items only add to its transcript.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from responses_relay.api.item_types import WEB_SEARCH, item_type
from responses_relay.api.items import type_of
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.dialects.base import Untranslatable
from responses_relay.dialects.chat import arguments, content, nested_fields, reasoning
from responses_relay.dialects.chat.steps import AssistantStep, PastCall
from responses_relay.dialects.chat.tools import CUSTOM, TRANSLATED, Tool, Tools
from responses_relay.dialects.chat.transcript import Transcript, UserPart, user_parts
from responses_relay.dialects.chat.values import (
    encode,
    not_stored,
    objects,
    optional,
    quoted,
    required,
    unsupported,
)
from responses_relay.dialects.chat.workarounds import Workaround, Workarounds
from responses_relay.support.text import clip


@dataclass
class ChatHistory:
    tools: Tools
    _written: Transcript
    """What came before the last fork."""
    system: list[str] = field(default_factory=list)
    effort: str | None = None
    """Set by an item, in place of the request's."""
    ruled_out: frozenset[Workaround] = frozenset()
    """The workarounds that would hide an image or a file of the newest user message."""
    left_out: dict[str, None] = field(default_factory=dict)
    stray_results: list[str] = field(default_factory=list)
    invalid_calls: list[str] = field(default_factory=list)
    _count: int = 0
    _begun: bool = False
    _entries: list[list[UserPart] | AssistantStep] = field(default_factory=list)
    _callers: dict[str, AssistantStep] = field(default_factory=dict)
    _open: AssistantStep | None = None
    _after_text: bool = False

    @classmethod
    def empty(cls, in_force: frozenset[Workaround]) -> "ChatHistory":
        workarounds = Workarounds(in_force)
        return cls(Tools(workarounds), Transcript(workarounds))

    @property
    def unanswered(self) -> list[str]:
        steps = (entry for entry in self._entries if isinstance(entry, AssistantStep))
        return [clip(call.id, 60) for step in steps for call in step.unanswered]

    @property
    def settled(self) -> bool:
        return self._open is None and not self.unanswered

    def transcript(self) -> Transcript:
        """All but the system message. It is the caller's own to change."""
        transcript = self._written.copy()
        for entry in self._entries:
            if isinstance(entry, AssistantStep):
                entry.write(transcript)
            else:
                transcript.user(entry)
        transcript.close_block()
        return transcript

    def fork(self) -> "ChatHistory":
        """A copy of a settled conversation."""
        written = self.transcript()
        return replace(
            self,
            tools=self.tools.copy(written.workarounds),
            system=list(self.system),
            left_out=dict(self.left_out),
            stray_results=list(self.stray_results),
            invalid_calls=list(self.invalid_calls),
            _written=written,
            _entries=[],
            _callers={},
        )

    def add(self, item: Any) -> None:
        try:
            self._add(item)
        except Untranslatable as refusal:
            place = f"input[{self._count}]"
            error = refusal.error
            refusal.error = replace(error, message=f"{place}: {error.message}", param=place)
            raise
        self._count += 1

    def _add(self, item: Any) -> None:
        kind = type_of(item)
        row = item_type(kind)
        tool = row.tool.name if row.tool else None
        after_text = self._after_text
        self._after_text = False
        if not kind:
            raise Untranslatable(None, "An item must be an object.", "invalid_type")
        if kind == "message":
            self._message(item, after_text)
        elif kind == "reasoning":
            carried = reasoning.unpack(item)
            if carried is None:
                self.left_out["another provider's reasoning"] = None
            else:
                self._step().add_reasoning(carried)
        elif row.tool is WEB_SEARCH:
            self.left_out[kind] = None
        elif item.get("execution") == "server":
            raise unsupported("type", f"a {quoted(kind)} that the server ran")
        elif row.is_call and tool in TRANSLATED:
            self._call(item, tool)
        elif row.is_output and tool in TRANSLATED:
            self._result(item)
        elif kind == "additional_tools":
            self.tools.offer(objects(item, "tools"))
        elif kind == "agent_message":  # From another of Codex's agents. Its text names the sender.
            self._say(self._parts(item, "content"))
        elif kind == "configuration_update" and not (item.get("text") or item.get("tools")):
            nested_fields.check(item)
            self.effort = string_at(object_at(item, "reasoning"), "effort") or self.effort
        elif kind == "item_reference":
            raise not_stored("type", "an `item_reference`")
        else:
            raise unsupported("type", f"an item of type {quoted(kind)}")

    def _parts(self, item: Object, key: str) -> list[Object]:
        return content.with_notes(content.parts_of(item, key), self._written.workarounds)

    def _step(self) -> AssistantStep:
        if self._open is None:
            self._open = AssistantStep()
            self._begun = True
            self._entries.append(self._open)
        return self._open

    def _say(self, parts: list[Object]) -> None:
        self._open = None
        self._begun = True
        self._entries.append(user_parts(parts))

    def _message(self, item: Object, after_text: bool) -> None:
        role = required(item, "role", str)
        parts = content.parts_of(item, "content")
        if role == "user":
            self.ruled_out = frozenset()
        if role != "assistant":
            self.ruled_out = self.ruled_out.union(*map(content.leaving_out, parts))
        parts = content.with_notes(parts, self._written.workarounds)
        media = content.media_of(parts)
        if role == "assistant":
            if media:
                raise unsupported("content", "an image or a file in an assistant message")
            self._step().add_text(content.text_of(parts), divided=not after_text)
            self._after_text = True
        elif role not in ("user", "system", "developer"):
            raise unsupported("role", f"the role {quoted(role)}")
        elif role == "user" or self._begun or media:
            self._say(parts)
        else:
            self.system.append(content.text_of(parts))

    def _call(self, item: Object, kind: str) -> None:
        name = self.tools.name_of(Tool.named_in(item, kind))
        call_id = required(item, "call_id", str)
        sent_id = call_id
        if self._written.workarounds.use(Workaround.SHORT_CALL_IDS):
            sent_id = f"c{self._count:08d}"  # The strictest rule is nine letters or digits.
        step = self._step()
        step.add_call(PastCall(call_id, sent_id, name, self._arguments(item, kind)))
        self._callers[call_id] = step

    def _arguments(self, item: Object, kind: str) -> str:
        if kind == CUSTOM:
            return encode({"input": required(item, "input", str)}).decode()
        text = item.get("arguments") or "{}"
        if not isinstance(text, str):
            text = encode(text).decode()
        if text.isspace():
            return "{}"
        if arguments.is_object(text):
            return text
        self.invalid_calls.append(clip(item["call_id"], 60))
        return arguments.wrapped(text)

    def _result(self, item: Object) -> None:
        call_id = optional(item, "call_id", str) or ""
        # A late result moves up to its call, so it does not divide a reply that has only text.
        if self._open and self._open.calls:
            self._open = None
        if item_type(item["type"]).offers_tools:
            found = ", ".join(self.tools.offer(objects(item, "tools")))
            parts = [content.text_part(f"Tools found, which you can now call: {found or 'none'}")]
        else:
            parts = self._parts(item, "output")
        step = self._callers.get(call_id)
        if step and step.awaits(call_id):
            step.add_result(call_id, parts)
        else:
            self.stray_results.append(clip(call_id, 60))
            self._say(content.as_result(call_id, parts))
