"""One reply of the model's and the results of its calls, as messages that stay together.

Invariant: each call has exactly one result, and the results follow their call's message at once.
"""

from dataclasses import dataclass, field

from responses_relay.api.jsontext import Object
from responses_relay.dialects.chat import content, reasoning
from responses_relay.dialects.chat.transcript import Transcript, user_parts
from responses_relay.dialects.chat.workarounds import Workaround, Workarounds

_NO_RESULT = "This call has no result."


@dataclass(slots=True)
class PastCall:
    id: str
    """The client's."""
    sent_id: str
    name: str
    arguments: str
    result: str = _NO_RESULT

    def as_chat(self) -> Object:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.sent_id, "type": "function", "function": function}


@dataclass
class AssistantStep:
    calls: list[PastCall] = field(default_factory=list)
    _text: list[str] = field(default_factory=list)
    _carried: Object = field(default_factory=dict)
    _mid_text: bool = False
    """The next text is known to be the rest of the last one."""
    _waiting: dict[str, list[PastCall]] = field(default_factory=dict)
    _answered: list[PastCall] = field(default_factory=list)
    _media: list[Object] = field(default_factory=list)

    @property
    def unanswered(self) -> list[PastCall]:
        return [call for calls in self._waiting.values() for call in calls]

    def awaits(self, call_id: str) -> bool:
        return call_id in self._waiting

    def add_reasoning(self, carried: Object) -> None:
        if carried.pop(reasoning.MID_TEXT, False):
            self._mid_text = True
        reasoning.merge(self._carried, carried)

    def add_text(self, text: str, divided: bool) -> None:
        """`divided` says that another item stands between this text and the last."""
        if not text:
            return
        if self._text and not self._mid_text:
            spaced = self._text[-1][-1].isspace() or text[0].isspace()
            if not (divided and spaced):
                self._text.append("\n\n")
        self._text.append(text)
        self._mid_text = False

    def add_call(self, call: PastCall) -> None:
        self.calls.append(call)
        self._waiting.setdefault(call.id, []).append(call)

    def add_result(self, call_id: str, parts: list[Object]) -> None:
        call = self._waiting[call_id].pop(0)
        if not self._waiting[call_id]:
            del self._waiting[call_id]
        call.result = content.text_of(parts)
        media = content.media_of(parts)
        if media:  # A tool message takes only text.
            self._media.append(content.text_part(f"From the result of tool call {call.sent_id}:"))
            self._media += media
            call.result = call.result or "The result is in the next user message."
        self._answered.append(call)

    def write(self, transcript: Transcript) -> None:
        text = "".join(self._text)
        if not (text or self.calls):
            return  # Strict servers refuse an empty assistant message.
        workarounds = transcript.workarounds
        if self.calls and workarounds.use(Workaround.CALLS_AS_TEXT):
            self._write_as_text(text, transcript)
        elif len(self.calls) > 1 and workarounds.use(Workaround.ONE_CALL_EACH):
            self._write_one_by_one(text, transcript)
        else:
            transcript.assistant(self._message(text, self.calls, workarounds))
            for call in (*self._answered, *self.unanswered):
                transcript.tool(call.sent_id, call.result)
        if self._media:
            transcript.user(user_parts(self._media))

    def _write_as_text(self, text: str, transcript: Transcript) -> None:
        made = [f"Tool call {call.sent_id}: {call.name}({call.arguments})" for call in self.calls]
        text = "\n\n".join(filter(None, (text, *made)))
        transcript.assistant(self._message(text, [], transcript.workarounds))
        for call in self.calls:
            result = content.text_part(call.result)
            transcript.user(user_parts(content.as_result(call.sent_id, [result])))

    def _write_one_by_one(self, text: str, transcript: Transcript) -> None:
        for call in self.calls:
            message: Object = {"role": "assistant", "content": None}
            if call is self.calls[0]:
                message = self._message(text, [], transcript.workarounds)
            message["tool_calls"] = self._chat_calls([call], transcript.workarounds)
            transcript.assistant(message)
            transcript.tool(call.sent_id, call.result)

    def _message(self, text: str, calls: list[PastCall], workarounds: Workarounds) -> Object:
        message: Object = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = self._chat_calls(calls, workarounds)
        if self._carried:
            reasoning.restore(self._carried, message, workarounds)
        return message

    def _chat_calls(self, calls: list[PastCall], workarounds: Workarounds) -> list[Object]:
        written = [call.as_chat() for call in calls]
        if self._carried:
            for call, chat_call in zip(calls, written, strict=True):
                chat_call |= reasoning.of_call(self._carried, call.id, workarounds)
        signed = not reasoning.CALL_FIELDS.isdisjoint(written[0])
        if not signed and workarounds.use(Workaround.FILL_SIGNATURES):
            written[0] |= reasoning.NO_SIGNATURE
        return written
