"""The deltas of one chat reply, as output items in the order that they came.

One item is open at a time, except for calls whose arguments may still be on their way.
"""

from responses_relay.api.jsontext import Object, list_at, string_at
from responses_relay.dialects.chat import events, reasoning
from responses_relay.dialects.chat.calls import CallItem
from responses_relay.dialects.chat.events import Events, Item, Kind
from responses_relay.dialects.chat.fragments import Call, Fragment, Sorter
from responses_relay.dialects.chat.tools import Tools


class Output:
    def __init__(self, out: Events, tools: Tools) -> None:
        self._out, self._tools = out, tools
        self._sorter = Sorter(tools)
        self._item: Item | None = None
        self._open_calls: dict[Call, CallItem] = {}
        self._call_ids: dict[Call, str] = {}
        self._taken_ids: set[str] = set()
        self._carried: Object = {}
        """Reasoning that no item holds yet. A signature can come long after its text."""
        self._call_fields: dict[Call, Object] = {}
        self._thought_in: set[str] = set()

    @property
    def size(self) -> int:
        return len(self._out.items) + len(self._sorter.calls)

    @property
    def mid_call(self) -> bool:
        return any(
            call.arguments.lstrip()[:1] == "{" and not call.whole for call in self._open_calls
        )

    @property
    def nameless_call(self) -> bool:
        return any(call.arguments and not call.name for call in self._sorter.calls)

    def add(self, delta: Object) -> None:
        if not reasoning.FIELDS.isdisjoint(delta):
            self._think(reasoning.fields_in(delta))
        content = delta.get("content")
        if isinstance(content, str):
            self._write(events.TEXT, content)
        elif content:
            for part in content if isinstance(content, list) else [content]:
                self._part(part)
        if "refusal" in delta:
            self._write(events.REFUSAL, string_at(delta, "refusal"))
        for fragment in list_at(delta, "tool_calls") or [delta.get("function_call")]:
            if isinstance(fragment, dict):
                self._fragment(fragment)

    def close(self, status: str) -> None:
        for call in self._sorter.calls:
            if call.name and call not in self._call_ids:
                self._open_call(call)
        self._close_calls(status)
        self._close_item(status)
        self._sign()

    def _part(self, part: object) -> None:
        if string_at(part, "type") in reasoning.PARTS:
            self._think({"content": [part]})
        else:
            self._write(events.TEXT, part if isinstance(part, str) else string_at(part, "text"))
            self._write(events.REFUSAL, string_at(part, "refusal"))

    def _think(self, fields: Object) -> None:
        self._write(events.SUMMARY, reasoning.text_in(fields, self._thought_in))
        reasoning.merge(self._carried, fields)

    def _write(self, kind: Kind, text: str | None) -> None:
        if not text:
            return
        if self._item is None or self._item.kind is not kind:
            self._make_way()
            fields = {} if kind is events.SUMMARY else {"role": "assistant"}
            self._item = self._out.open(kind, **fields)
        self._out.write(self._item, text)

    def _fragment(self, given: Object) -> None:
        call = self._sorter.add(Fragment.read(given))
        signature = reasoning.fields_in(given, reasoning.CALL_FIELDS)
        if call is None:
            return
        if signature:
            reasoning.merge(self._call_fields.setdefault(call, {}), signature)
        unopened = call.name and call not in self._call_ids
        if unopened and (call.arguments or not self._tools.could_grow(call.name)):
            self._open_call(call)
        elif item := self._open_calls.get(call):
            item.update(call.arguments)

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
        if item := self._item:
            if item.kind is events.SUMMARY:
                item.fields["encrypted_content"] = reasoning.pack(self._take_carried())
            self._out.close(item, status)
            self._item = None

    def _sign(self) -> None:
        """An item for reasoning that has no text to show."""
        if carried := self._take_carried():
            packed = reasoning.pack(carried)
            item = self._out.open(events.SIGNATURE, summary=[], encrypted_content=packed)
            self._out.close(item, "completed")

    def _take_carried(self) -> Object:
        carried, self._carried = self._carried, {}
        for call in [call for call in self._call_fields if call in self._call_ids]:
            carried.setdefault("calls", {})[self._call_ids[call]] = self._call_fields.pop(call)
        return carried
