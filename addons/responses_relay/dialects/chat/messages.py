"""A conversation's items as chat messages.

Invariants:
- There is at most one system message, and it is the first.
- Each call has exactly one result, and the results follow their assistant message at once.
- Once the conversation is `settled`, no later item changes the messages so far.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from responses_relay.api.items import type_of
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.api.text import clip
from responses_relay.dialects.base import Untranslatable
from responses_relay.dialects.chat import content, reasoning
from responses_relay.dialects.chat.tools import CUSTOM, FUNCTION, SEARCH, Tool, Tools
from responses_relay.dialects.chat.turns import AssistantStep
from responses_relay.dialects.chat.values import (
    encode,
    not_stored,
    objects,
    optional,
    quoted,
    required,
    unsupported,
)

_CALLS = {"function_call": FUNCTION, "custom_tool_call": CUSTOM, "tool_search_call": SEARCH}
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_HOSTED = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "mcp_list_tools",
)


@dataclass
class ChatHistory:
    tools: Tools
    system: list[str] = field(default_factory=list)
    effort: str | None = None
    """Set by an item, in place of the request's."""
    left_out: dict[str, None] = field(default_factory=dict)
    stray_results: list[str] = field(default_factory=list)
    _count: int = 0
    _blocks: tuple[bytes, ...] = ()
    _begun: bool = False
    _entries: list[bytes | AssistantStep] = field(default_factory=list)
    _callers: dict[str, AssistantStep] = field(default_factory=dict)
    _open: AssistantStep | None = None
    _after_text: bool = False

    @property
    def unanswered(self) -> list[str]:
        turns = (entry for entry in self._entries if isinstance(entry, AssistantStep))
        return [clip(call_id, 60) for turn in turns for call_id in turn.waiting.elements()]

    @property
    def settled(self) -> bool:
        return self._open is None and not self.unanswered

    def messages(self) -> tuple[bytes, ...]:
        """All but the system message, in blocks: one for each fork, so that none is copied."""
        groups = (e.messages() if isinstance(e, AssistantStep) else [e] for e in self._entries)
        block = b",".join([message for group in groups for message in group])
        return (*self._blocks, block) if block else self._blocks

    def fork(self) -> "ChatHistory":
        """A copy of a settled conversation."""
        return replace(
            self,
            tools=self.tools.copy(),
            system=list(self.system),
            left_out=dict(self.left_out),
            stray_results=list(self.stray_results),
            _blocks=self.messages(),
            _entries=[],
            _callers={},
        )

    def add(self, item: Any) -> None:
        try:
            self._add(item)
        except Untranslatable as refusal:
            place, error = f"input[{self._count}]", refusal.error
            refusal.error = replace(error, message=f"{place}: {error.message}", param=place)
            raise
        self._count += 1

    def _add(self, item: Any) -> None:
        kind, after_text, self._after_text = type_of(item), self._after_text, False
        if not kind:
            raise Untranslatable(None, "An item must be an object.", "invalid_type")
        if kind == "message":
            self._message(item, after_text)
        elif kind == "reasoning":
            if (carried := reasoning.unpack(item)) is None:
                self.left_out["another provider's reasoning"] = None
            else:
                reasoning.merge(self._turn().carried, carried)
        elif kind in _HOSTED or item.get("execution") == "server":
            self.left_out[clip(kind, 40)] = None
            self.tools.offer(objects(item, "tools") if kind == "tool_search_output" else [])
        elif kind in _CALLS:
            self._call(item, _CALLS[kind])
        elif kind in _RESULTS:
            self._result(item)
        elif kind == "additional_tools":
            self.tools.offer(objects(item, "tools"))
        elif kind == "agent_message":  # From another of Codex's agents. Its text names the sender.
            self._say(content.parts_of(item, "content"))
        elif kind == "configuration_update" and not (item.get("text") or item.get("tools")):
            self.effort = string_at(object_at(item, "reasoning"), "effort") or self.effort
        elif kind == "item_reference":
            raise not_stored("type", "an `item_reference`")
        else:
            raise unsupported("type", f"an item of type {quoted(kind)}")

    def _turn(self) -> AssistantStep:
        if self._open is None:
            self._open, self._begun = AssistantStep(), True
            self._entries.append(self._open)
        return self._open

    def _say(self, parts: list[Object]) -> None:
        self._open, self._begun = None, True
        self._entries.append(encode(content.from_user(parts)))

    def _message(self, item: Object, after_text: bool) -> None:
        role, parts = required(item, "role", str), content.parts_of(item, "content")
        media = content.media_of(parts)
        if role == "assistant":
            if media:
                raise unsupported("content", "an image or a file in an assistant message")
            # Text that reasoning or a call divides was one text when the server gave it.
            self._turn().text += ("\n\n" if after_text else "", content.text_of(parts))
            self._after_text = True
        elif role not in ("user", "system", "developer"):
            raise unsupported("role", f"the role {quoted(role)}")
        elif role == "user" or self._begun or media:
            self._say(parts)
        else:
            self.system.append(content.text_of(parts))

    def _call(self, item: Object, kind: str) -> None:
        given = {"input": required(item, "input", str)} if kind == CUSTOM else item.get("arguments")
        arguments = given if isinstance(given, str) else encode(given or {}).decode()
        name = self.tools.name_of(Tool.named_in(item, kind))
        call_id, turn = required(item, "call_id", str), self._turn()
        turn.add_call(call_id, name, arguments or "{}")
        self._callers[call_id] = turn

    def _result(self, item: Object) -> None:
        call_id, self._open = optional(item, "call_id", str) or "", None
        if item["type"] == "tool_search_output":
            found = ", ".join(self.tools.offer(objects(item, "tools")))
            parts = [content.text_part(f"Tools found, which you can now call: {found or 'none'}")]
        else:
            parts = content.parts_of(item, "output")
        turn = self._callers.get(call_id)
        if turn and turn.waiting[call_id]:
            turn.add_result(call_id, parts)
        else:
            self.stray_results.append(clip(call_id, 60))
            self._say([content.text_part(f"The result of tool call {call_id}:"), *parts])
