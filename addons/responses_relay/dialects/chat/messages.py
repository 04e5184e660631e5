"""A conversation's items as chat messages.

Invariants:
- There is at most one system message, and it is the first.
- Each call has exactly one result, and the results follow their assistant message at once.
- Once the conversation is `settled`, no later item changes the messages so far.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from responses_relay.api.items import type_of
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.api.text import clip
from responses_relay.dialects.base import Untranslatable
from responses_relay.dialects.chat import content, reasoning
from responses_relay.dialects.chat.tools import CUSTOM, FUNCTION, SEARCH, Tool, Tools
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
class AssistantStep:
    """One reply of the model's and the results of its calls, as messages that stay together."""

    text: list[str] = field(default_factory=list)
    carried: Object = field(default_factory=dict)
    """Its reasoning."""
    waiting: Counter[str] = field(default_factory=Counter)
    """The ids of the calls that have no result yet."""
    _calls: list[Object] = field(default_factory=list)
    _results: list[bytes] = field(default_factory=list)
    _media: list[Object] = field(default_factory=list)

    def add_call(self, call_id: str, name: str, arguments: str) -> None:
        function = {"name": name, "arguments": arguments}
        self._calls.append({"id": call_id, "type": "function", "function": function})
        self.waiting[call_id] += 1

    def add_result(self, call_id: str, parts: list[Object]) -> None:
        text = content.text_of(parts)
        media = content.media_of(parts)
        if media:  # A tool message takes only text.
            self._media += (content.text_part(f"From the result of tool call {call_id}:"), *media)
            text = text or "The result is in the next user message."
        self.waiting[call_id] -= 1
        self._results.append(_tool_message(call_id, text))

    def messages(self) -> list[bytes]:
        text = "".join(self.text)
        if not (text or self._calls):
            return []  # Strict servers refuse an empty assistant message.
        message: Object = {"role": "assistant", "content": text or None}
        if self._calls:
            message["tool_calls"] = self._calls
        reasoning.restore(self.carried, message)
        messages = [encode(message), *self._results]
        for call_id in self.waiting.elements():
            messages.append(_tool_message(call_id, "This call has no result."))
        if self._media:
            messages.append(encode(content.from_user(self._media)))
        return messages


def _tool_message(call_id: str, text: str) -> bytes:
    return encode({"role": "tool", "tool_call_id": call_id, "content": text})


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
        steps = (entry for entry in self._entries if isinstance(entry, AssistantStep))
        return [clip(call_id, 60) for step in steps for call_id in step.waiting.elements()]

    @property
    def settled(self) -> bool:
        return self._open is None and not self.unanswered

    def messages(self) -> tuple[bytes, ...]:
        """All but the system message, in blocks: one for each fork, so that none is copied."""
        messages = []
        for entry in self._entries:
            if isinstance(entry, AssistantStep):
                messages += entry.messages()
            else:
                messages.append(entry)
        if not messages:
            return self._blocks
        return (*self._blocks, b",".join(messages))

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
            place = f"input[{self._count}]"
            error = refusal.error
            refusal.error = replace(error, message=f"{place}: {error.message}", param=place)
            raise
        self._count += 1

    def _add(self, item: Any) -> None:
        kind = type_of(item)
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
                reasoning.merge(self._step().carried, carried)
        elif kind in _HOSTED or item.get("execution") == "server":
            self.left_out[clip(kind, 40)] = None
            if kind == "tool_search_output":
                self.tools.offer(objects(item, "tools"))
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

    def _step(self) -> AssistantStep:
        if self._open is None:
            self._open = AssistantStep()
            self._begun = True
            self._entries.append(self._open)
        return self._open

    def _say(self, parts: list[Object]) -> None:
        self._open = None
        self._begun = True
        self._entries.append(encode(content.from_user(parts)))

    def _message(self, item: Object, after_text: bool) -> None:
        role = required(item, "role", str)
        parts = content.parts_of(item, "content")
        media = content.media_of(parts)
        if role == "assistant":
            if media:
                raise unsupported("content", "an image or a file in an assistant message")
            # Text that reasoning or a call divides was one text when the server gave it.
            step = self._step()
            if after_text:
                step.text.append("\n\n")
            step.text.append(content.text_of(parts))
            self._after_text = True
        elif role not in ("user", "system", "developer"):
            raise unsupported("role", f"the role {quoted(role)}")
        elif role == "user" or self._begun or media:
            self._say(parts)
        else:
            self.system.append(content.text_of(parts))

    def _call(self, item: Object, kind: str) -> None:
        arguments = item.get("arguments")
        if kind == CUSTOM:
            arguments = {"input": required(item, "input", str)}
        if not isinstance(arguments, str):
            arguments = encode(arguments or {}).decode()
        name = self.tools.name_of(Tool.named_in(item, kind))
        call_id = required(item, "call_id", str)
        step = self._step()
        step.add_call(call_id, name, arguments or "{}")
        self._callers[call_id] = step

    def _result(self, item: Object) -> None:
        call_id = optional(item, "call_id", str) or ""
        self._open = None
        if item["type"] == "tool_search_output":
            found = ", ".join(self.tools.offer(objects(item, "tools")))
            parts = [content.text_part(f"Tools found, which you can now call: {found or 'none'}")]
        else:
            parts = content.parts_of(item, "output")
        step = self._callers.get(call_id)
        if step and step.waiting[call_id]:
            step.add_result(call_id, parts)
        else:
            self.stray_results.append(clip(call_id, 60))
            self._say([content.text_part(f"The result of tool call {call_id}:"), *parts])
