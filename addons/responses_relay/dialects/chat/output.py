"""The deltas of one chat reply, as output items in the order that they came.

One item is open at a time, except for calls whose arguments may still be on their way.
"""

from responses_relay.api.item_types import OUTPUT_TEXT, REASONING_SUMMARY, REFUSAL, TextStream
from responses_relay.api.jsontext import Object, list_at, string_at
from responses_relay.api.writer import EventWriter, OpenItem
from responses_relay.dialects.chat import reasoning
from responses_relay.dialects.chat.think_tags import SortedText, ThinkTags
from responses_relay.dialects.chat.tool_calls import Call, CallItem, Fragment, Sorter
from responses_relay.dialects.chat.tools import Tools


class OutputItems:
    def __init__(self, out: EventWriter, tools: Tools) -> None:
        self._out = out
        self._tools = tools
        self._sorter = Sorter(tools)
        self._item: OpenItem | None = None
        self._open_calls: dict[Call, CallItem] = {}
        self._call_ids: dict[Call, str] = {}
        self._taken_ids: set[str] = set()
        self._carried: Object = {}
        """Reasoning that no item holds yet. A signature can come long after its text."""
        self._call_fields: dict[Call, Object] = {}
        self._thought_in: set[str] = set()
        self._tags: ThinkTags | None = ThinkTags()
        """None once the answer has begun."""
        self._has_empty_reasoning = False
        self._gave_reasoning_content = False

    @property
    def size(self) -> int:
        return len(self._out.output) + len(self._sorter.calls)

    @property
    def mid_call(self) -> bool:
        """Whether the last call, or one whose arguments have begun, may have more to come."""
        calls = self._sorter.calls
        return any(not call.whole for call in calls if call.arguments or call is calls[-1])

    @property
    def nameless_call(self) -> bool:
        return any(call.arguments and not call.name for call in self._sorter.calls)

    def add(self, delta: Object) -> None:
        if not reasoning.FIELDS.isdisjoint(delta):
            self._think(reasoning.fields_in(delta))
            if delta.get("reasoning_content") == "":
                self._has_empty_reasoning = True
        content = delta.get("content")
        if isinstance(content, str) and self._tags is None:
            self._write(OUTPUT_TEXT, content)
        elif isinstance(content, list):
            for part in content:
                self._part(part)
        elif content:
            self._part(content)
        if "refusal" in delta:
            self._write(REFUSAL, string_at(delta, "refusal"))
        if "tool_calls" in delta or "function_call" in delta:
            for fragment in list_at(delta, "tool_calls") or [delta.get("function_call")]:
                if isinstance(fragment, dict):
                    self._fragment(fragment)

    def close(self, status: str) -> None:
        self._end_tags()
        for call in self._sorter.calls:
            if call.name and call not in self._call_ids:
                self._open_call(call)
        self._close_calls(status)
        self._close_item(status)
        self._sign()

    def _part(self, part: object) -> None:
        if isinstance(part, str):
            self._say(part)
        elif string_at(part, "type") in reasoning.PARTS:
            self._think({"content": [part]})
        else:
            self._say(string_at(part, "text") or "")
            self._write(REFUSAL, string_at(part, "refusal"))

    def _say(self, text: str) -> None:
        if self._tags is None:
            self._write(OUTPUT_TEXT, text)
            return
        self._write_sorted(self._tags.feed(text))
        if self._tags.passed:
            self._tags = None

    def _end_tags(self) -> None:
        if self._tags:
            self._write_sorted(self._tags.end())
            self._tags = None

    def _write_sorted(self, text: SortedText) -> None:
        self._write(REASONING_SUMMARY, text.thought)
        if text.source:
            reasoning.merge(self._carried, {reasoning.TAGGED: text.source})
        self._write(OUTPUT_TEXT, text.answer)

    def _think(self, fields: Object) -> None:
        self._write(REASONING_SUMMARY, reasoning.text_in(fields, self._thought_in))
        reasoning.merge(self._carried, fields)

    def _write(self, stream: TextStream, text: str | None) -> None:
        if not text:
            return
        if self._item is None or self._item.stream is not stream:
            if stream is REASONING_SUMMARY and self._item:
                self._carried[reasoning.MID_TEXT] = True
            self._make_way()
            if stream is REASONING_SUMMARY:
                self._item = self._out.open("reasoning", stream)
            else:
                self._item = self._out.open("message", stream, role="assistant")
        self._out.write(self._item, text)

    def _fragment(self, given: Object) -> None:
        call = self._sorter.add(Fragment.read(given))
        signature = reasoning.fields_in(given, reasoning.CALL_FIELDS)
        if call is None:
            return
        if self._tags and self._tags.undecided:
            self._end_tags()
        if signature:
            reasoning.merge(self._call_fields.setdefault(call, {}), signature)
        unopened = call.name and call not in self._call_ids
        if unopened and (call.arguments or not self._tools.could_grow(call.name)):
            self._open_call(call)
        elif call in self._open_calls:
            self._open_calls[call].update(call.arguments)

    def _open_call(self, call: Call) -> None:
        call_id = call.id
        if not call_id or call_id in self._taken_ids:
            call_id = f"call_{self._out.response['id'][-20:]}{len(self._call_ids):02x}"
        self._call_ids[call] = call_id
        self._taken_ids.add(call_id)
        self._make_way()
        if not self._open_calls:
            self._sign()
        self._open_calls[call] = CallItem(self._out, self._tools.called(call.name), call_id)
        self._open_calls[call].update(call.arguments)

    def _make_way(self) -> None:
        if all(call.whole for call in self._open_calls):
            self._close_calls("completed")
        self._close_item("completed")

    def _close_calls(self, status: str) -> None:
        for call, item in self._open_calls.items():
            item.close(call.arguments, "completed" if call.whole else status)
        self._open_calls.clear()

    def _close_item(self, status: str) -> None:
        item = self._item
        if item:
            if item.stream is REASONING_SUMMARY:
                item.fields["encrypted_content"] = reasoning.pack(self._take_carried())
            self._out.close(item, status)
            self._item = None

    def _sign(self) -> None:
        """An item for reasoning that has no text to show."""
        carried = self._take_carried()
        if carried:
            packed = reasoning.pack(carried)
            item = self._out.open("reasoning", summary=[], encrypted_content=packed)
            self._out.close(item, "completed")

    def _take_carried(self) -> Object:
        carried = self._carried
        self._carried = {}
        if self._has_empty_reasoning and self._call_ids and not self._gave_reasoning_content:
            # A server that gave this field may want it back with its calls, even if it is empty.
            carried.setdefault("reasoning_content", "")
        if "reasoning_content" in carried:
            self._gave_reasoning_content = True
        opened = [call for call in self._call_fields if call in self._call_ids]
        for call in opened:
            by_call = carried.setdefault("calls", {})
            by_call[self._call_ids[call]] = self._call_fields.pop(call)
        return carried
