"""Compaction for an upstream that has none: its model is asked for a summary.

A client asks with a last `compaction_trigger` item, and wants exactly one `compaction` item back.
`own_items.py` has that item's format, and turns it into a message in later requests.
"""

from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.errors import ApiError
from responses_relay.api.events import Event
from responses_relay.api.item_types import item_type
from responses_relay.api.jsontext import Object, dumps, list_at, string_at
from responses_relay.api.observers import ResponsesObserver, observe_stream
from responses_relay.api.outcome import Cut, Result, Usage
from responses_relay.api.writer import as_sse, events_of
from responses_relay.dialects import own_items, shortening
from responses_relay.dialects.base import Dialect, Outgoing, Reply
from responses_relay.dialects.chat.failures import CONTEXT_FULL

SHARES = (1.0, 0.6, 0.3, 0.12, 0.04)
"""How much of the conversation is sent, at each further try that the window calls for."""

_PROMPT = (
    "Stop here, and write a summary of this conversation. It will replace everything above, and "
    "you will go on from it alone. Say what the user wants and any rules they set, what is done "
    "and what it showed, and what is left to do. Keep the exact names, paths, commands and values "
    "that you will need, also those from an earlier summary. Be brief, and call no tool."
)
# Without tools the model can only answer in words, and has the room that they took.
_LEFT_OUT = ("tools", "tool_choice", "parallel_tool_calls", "max_tool_calls", "text")
_SHORTEST_CUT_SUMMARY = 500
_NO_ROOM = ApiError(400, "The context window has no room for a summary.", CONTEXT_FULL)
_NO_TEXT = ApiError(
    502, "The relay asked the model for a summary, and got no text.", "server_error", "api_error"
)
_CUT = ApiError(502, "The model's summary was cut short.", "server_error", "api_error")


class Summary(Dialect):
    name = "a summary request"

    def __init__(self, limit: int, name: str, share: float) -> None:
        self._observer = ResponsesObserver(limit)
        self._item_id = f"{item_type('compaction').id_prefix}_{name}"
        self._share = share
        self._lane: str | None = None
        self._streams = False

    @property
    def usage(self) -> Usage:
        return self._observer.usage

    def request(self, outgoing: Outgoing) -> Outgoing:
        document = jsontext.scan(outgoing.body)
        fields = {member.key: member.value for member in document.members}
        self._lane = string_at(fields, "stream_id")
        self._streams = fields.get("stream") is True
        conversation = _without_tools(fields["input"][:-1])
        remark = "compacted by the relay"
        if self._share < 1:
            conversation = shortening.shortened(conversation, self._share)
            remark += f", from {self._share:.0%} of the history to fit the window"
        changes: dict[str, bytes | None] = dict.fromkeys(_LEFT_OUT)
        changes["input"] = dumps([*conversation, own_items.user_message(_PROMPT)])
        return Outgoing(outgoing.target, document.edit(changes), remarks=(remark,))

    def reply(self, reply: Reply) -> Reply:
        if reply.status >= 300:
            return reply
        body = reply.body or b""
        observer = self._observer
        whole = jsontext.load_object(body)
        if whole is None:
            observe_stream(observer, body + b"\n\n")  # Some servers leave out the last blank line.
        else:
            observer.see_reply(whole, body)
        if observer.end(Cut.BETWEEN_EVENTS).result is Result.FAILED:
            return Reply(reply.status, body, streamed=whole is None)
        response = self._response()
        if isinstance(response, ApiError):
            return Reply(response.status, response.body())
        if not self._streams:
            return Reply(200, dumps(response))
        return Reply(200, as_sse(events_of(response)), streamed=True)

    def message(self, event: Event) -> list[Event]:
        self._observer.see(event.fields, event.data, event.name)
        outcome = self._observer.outcome
        if outcome is None:
            return []
        if outcome.result is Result.FAILED:
            return [event]
        response = self._response()
        if isinstance(response, ApiError):
            return [Event.read(response.frame(self._lane))]
        lane = {} if self._lane is None else {"stream_id": self._lane}
        return [Event.read(dumps(written | lane)) for written in events_of(response)]

    def _response(self) -> Object | ApiError:
        """The model's response, with one `compaction` item as all its output."""
        observer = self._observer
        if not (observer.outcome and observer.outcome.answered):
            return _CUT
        text = _text_of(observer.output() or [])
        if observer.outcome.why == "max_output_tokens" and len(text) < _SHORTEST_CUT_SUMMARY:
            return _NO_ROOM
        if not text:
            return _NO_TEXT
        output = [own_items.summary_item(self._item_id, text)]
        finished = {"status": "completed", "incomplete_details": None, "output": output}
        return observer.response | finished


def _without_tools(conversation: list[Any]) -> list[Any]:
    """The items, less the tools that some offer. An output stays, since its call needs it."""
    kept = []
    for item in conversation:
        row = item_type(items.type_of(item))
        if not row.offers_tools:
            kept.append(item)
        elif row.is_output:
            kept.append(item | {"tools": []})
    return kept


def _text_of(output: list[Any]) -> str:
    messages = [item for item in output if items.type_of(item) == "message"]
    texts = [string_at(part, "text") for item in messages for part in list_at(item, "content")]
    return "\n\n".join(filter(None, texts)).strip()
