"""One reply of the model's and the results of its calls, as chat messages that stay together."""

from collections import Counter
from dataclasses import dataclass, field

from responses_relay.api.jsontext import Object
from responses_relay.dialects.chat import content, reasoning
from responses_relay.dialects.chat.values import encode


@dataclass
class AssistantStep:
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
        text, media = content.text_of(parts), content.media_of(parts)
        if media:  # A tool message takes only text.
            self._media += (content.text_part(f"From the result of tool call {call_id}:"), *media)
            text = text or "The result is in the next user message."
        self.waiting[call_id] -= 1
        self._results.append(_result(call_id, text))

    def messages(self) -> list[bytes]:
        text = "".join(self.text)
        if not (text or self._calls):
            return []  # Strict servers refuse an empty assistant message.
        message: Object = {"role": "assistant", "content": text or None}
        if self._calls:
            message["tool_calls"] = self._calls
        reasoning.restore(self.carried, message)
        missing = [_result(name, "This call has no result.") for name in self.waiting.elements()]
        shown = [encode(content.from_user(self._media))] if self._media else []
        return [encode(message), *self._results, *missing, *shown]


def _result(call_id: str, text: str) -> bytes:
    return encode({"role": "tool", "tool_call_id": call_id, "content": text})
