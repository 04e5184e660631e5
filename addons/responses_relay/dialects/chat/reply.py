"""Reads a chat reply, and decides how its response ends.

Invariants:
- Where the bytes are cut into chunks changes nothing.
- A response is finished by `[DONE]`, or by a finish reason and then the clean end of the body. A
  finish reason alone is not enough: usage or an error may follow it.
- A stream that was cut gets no final event, just as a cut Responses stream has none.
"""

import re
from collections.abc import Iterable

from responses_relay.api import jsontext, sse
from responses_relay.api.chat_outcome import ChatUsage
from responses_relay.api.jsontext import Object, list_at, object_at
from responses_relay.api.observers import DONE
from responses_relay.api.outcome import Failure
from responses_relay.api.writer import SseWriter
from responses_relay.config.values import Config
from responses_relay.dialects.base import StreamTranslator
from responses_relay.dialects.chat import failures
from responses_relay.dialects.chat.output import OutputItems
from responses_relay.dialects.chat.response import usage_object
from responses_relay.dialects.chat.tools import Tools
from responses_relay.dialects.chat.values import encode

_ONE_EVENT = re.compile(rb"data: (.*)\n\n")
_MOST_ITEMS = 2000
_INCOMPLETE = {
    **dict.fromkeys(("length", "max_tokens", "model_length"), "max_output_tokens"),
    **dict.fromkeys(
        ("content_filter", "safety", "sensitive", "recitation", "prohibited_content"),
        "content_filter",
    ),
}
_FAILED = (
    "error",
    "abort",
    "network_error",
    "insufficient_system_resource",
    "malformed_function_call",
    "model_context_window_exceeded",
)


class Translator(StreamTranslator):
    def __init__(self, started: Object, tools: Tools, config: Config) -> None:
        self.writer = SseWriter(started, encode)
        self._output = OutputItems(self.writer, tools)
        self._config = config
        self._framer = sse.Framer(config.max_event)
        self._room = config.max_request  # More could not come back in the next request.
        self._finish = ""
        self.counts = ChatUsage()
        self._over = False

    def feed(self, chunk: bytes) -> bytes:
        if self._over:
            self._see_late_counts(self._framer.feed(chunk))
            return b""
        plain = self._framer.at_rest and len(chunk) < self._config.max_event and b"\r" not in chunk
        if plain:
            event = _ONE_EVENT.fullmatch(chunk)
            if event:  # Nearly every chunk is one whole event.
                self._event(event[1], b"")
                return self.writer.take()
        frames = iter(self._framer.feed(chunk))
        for frame in frames:
            if isinstance(frame, sse.Message):
                self._event(frame.data, frame.name)
            elif isinstance(frame, sse.ErrorField):
                self._fail(failures.read(frame.value))
            elif isinstance(frame, sse.Oversized):
                self._fail(Failure(message="The upstream sent an event over relay_max_event."))
            elif frame.startswith(b":"):
                self.writer.keep_alive()
            elif frame.startswith((b"{", b"[")):  # An error or a whole reply, mislabelled as SSE.
                self._whole(frame)
            if self._over:
                break
        self._see_late_counts(frames)
        return self.writer.take()

    def _see_late_counts(self, frames: Iterable[sse.Frame]) -> None:
        """They may follow an error. The client's reply has ended by then, but they are billed."""
        for frame in frames:
            if isinstance(frame, sse.Message) and b'"usage"' in frame.data:
                self.counts.see_chunk(jsontext.load_object(frame.data) or {})

    def end(self, clean: bool) -> bytes:
        if not clean or self._over:
            return self.writer.take()
        # Some servers leave out the blank line after their last event.
        rest = self._framer.flush().strip()
        data = rest.rpartition(b"data:")[2].strip()
        if data == DONE or jsontext.load_object(data.removeprefix(b"error:")) is not None:
            self._framer = sse.Framer(self._config.max_event)
            return self.feed(rest + b"\n\n") + self.end(clean)
        if self._finish and not rest:
            self._conclude()
        return self.writer.take()

    def whole(self, body: bytes) -> bytes:
        """Read a reply that was not streamed."""
        self._whole(body)
        return self.writer.take()

    def _whole(self, body: bytes) -> None:
        completion = jsontext.load_object(body) or {}
        messages = [object_at(choice, "message") for choice in list_at(completion, "choices")]
        if not messages or not messages[0]:
            self._fail(failures.read(body.strip()))
            return
        # Copilot gives a reply's text and its calls as separate choices.
        calls: list[Object] = []
        for message in messages:
            calls += (call for call in list_at(message, "tool_calls") if isinstance(call, dict))
        messages[0]["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
        self._read(completion)
        self._conclude()

    def _event(self, data: bytes, name: bytes) -> None:
        if name == b"error":
            self._fail(failures.read(data))
            return
        chunk = jsontext.load_object(data)
        if chunk is not None:
            self._read(chunk)
        elif data.strip() == DONE:
            # A gateway may add this to a stream that was cut.
            if self._finish or not self._output.mid_call:
                self._conclude()
            self._over = True
        elif data.lstrip().startswith(b"{"):  # Part of the answer is lost.
            self._fail(Failure(message="The upstream sent an event that is not valid JSON."))

    def _read(self, chunk: Object) -> None:
        self.counts.see_chunk(chunk)
        choices = chunk.get("choices")
        try:
            if isinstance(choices, list) and choices and isinstance(choices[0], dict):
                self._choice(choices[0])
        except RecursionError:
            self._fail(Failure(message="The upstream's reply is nested too deeply."))
        if chunk.get("error") or (not choices and _is_flat_error(chunk)):
            self._fail(failures.in_object(chunk))
        elif "x_groq" in chunk and object_at(chunk, "x_groq").get("error"):
            self._fail(failures.in_object(chunk["x_groq"]))
        elif self._finish in _FAILED:
            message = f"The upstream stopped with the finish reason {self._finish}."
            self._fail(Failure(self._finish, None, message))

    def _choice(self, choice: Object) -> None:
        delta = choice.get("delta")
        if not delta and not self.writer.output:  # Beside deltas, `message` only repeats them.
            delta = choice.get("message")
        if isinstance(delta, dict):
            self._room -= len(str(delta))
            self._output.add(delta)
            if self._room < 0 or self._output.size > _MOST_ITEMS:
                limits = f"relay_max_request, or has more than {_MOST_ITEMS // 2} parts"
                self._fail(Failure(message=f"The upstream's reply is larger than {limits}."))
        self.counts.see(choice)
        if choice.get("error"):
            self._fail(failures.in_object(choice))
        reason = choice.get("finish_reason")
        if reason and isinstance(reason, str) and self._finish not in _INCOMPLETE:
            self._finish = reason.lower()

    def _conclude(self) -> None:
        if self._over:
            return
        reason = _INCOMPLETE.get(self._finish)
        if reason:
            self._output.close("incomplete")
            self._end("incomplete", incomplete_details={"reason": reason})
        elif self._output.nameless_call:
            self._fail(Failure(message="The upstream sent a tool call with no name."))
        else:
            self._output.close("completed")
            self._end("completed", completed_at=self.writer.response["created_at"])

    def _fail(self, failure: Failure) -> None:
        self._end("failed", error=failures.response_error(failure, self._config.terminal_codes))

    def _end(self, status: str, **fields: object) -> None:
        if self._over:
            return
        self._over = True
        self.writer.end(status, usage=usage_object(self.counts), **fields)


def _is_flat_error(chunk: Object) -> bool:
    if "error" in (chunk.get("object"), chunk.get("type")):
        return True
    if chunk.get("code") and "message" in chunk:
        return True
    return "detail" in chunk
