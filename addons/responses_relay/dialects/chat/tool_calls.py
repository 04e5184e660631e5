"""A chat reply's tool calls: which call each fragment belongs to, and the item that it becomes.

In the specification, `index` says which call is meant. Real servers leave out or repeat indexes
and ids, so a call's name and the state of its arguments count too.
"""

import json
import re
from dataclasses import dataclass

from responses_relay.api import jsontext
from responses_relay.api.item_types import ARGUMENTS, CUSTOM_INPUT
from responses_relay.api.jsontext import Object, integer_at, object_at, string_at
from responses_relay.api.writer import EventWriter
from responses_relay.dialects.chat.tools import CUSTOM, SEARCH, Tool, Tools
from responses_relay.dialects.chat.values import encode, present

_OPENING = re.compile(r'\s*\{\s*"input"\s*:\s*"')
# Whole characters of a JSON string. The first half of a surrogate pair waits for the second.
_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\["\\/bfnrt]|(?:\\u[dD][89abAB][0-9a-fA-F]{2})?+\\u[0-9a-fA-F]{4})*+'
)
_LENIENT = json.JSONDecoder(strict=False)  # Models put bare line breaks in strings.


@dataclass(frozen=True)
class Fragment:
    index: int | None
    id: str
    name: str
    arguments: str

    @classmethod
    def read(cls, given: Object) -> "Fragment":
        function = object_at(given, "function") or given
        arguments = function.get("arguments")
        if arguments is None:
            arguments = ""
        elif not isinstance(arguments, str):
            arguments = encode(arguments).decode()
        name = string_at(function, "name") or ""
        call_id = string_at(given, "id") or ""
        return cls(integer_at(given, "index"), call_id, name, arguments)

    @property
    def opens(self) -> bool:
        return self.arguments.lstrip().startswith("{")


@dataclass(eq=False)
class Call:
    id: str
    name: str
    arguments: str = ""

    @property
    def whole(self) -> bool:
        text = self.arguments.rstrip()
        if not text.endswith("}"):
            return False
        return jsontext.load_object(text.encode(errors="replace")) is not None


class Sorter:
    def __init__(self, tools: Tools) -> None:
        self.calls: list[Call] = []
        self._tools = tools
        self._by_index: dict[int | None, Call] = {}
        self._by_id: dict[str, Call] = {}
        self._last: Call | None = None

    def add(self, fragment: Fragment) -> Call | None:
        """Returns the call that it went to."""
        call = self._earlier(fragment)
        if not (fragment.id or fragment.name or fragment.arguments):
            return call
        arguments = fragment.arguments
        if call is None or self._is_another(call, fragment):
            call = Call("", "")
            self.calls.append(call)
        elif fragment.opens and call.whole:
            same_id = bool(fragment.id) and fragment.id == call.id
            same = same_id or not fragment.name
            if same and arguments.strip() == call.arguments.strip():
                arguments = ""  # Some servers end with the whole call once more.
            elif same and call.arguments == "{}":
                call.arguments = ""  # And some begin with this, whatever follows.
            else:
                call = Call("", call.name)
                self.calls.append(call)
        if not call.name or self._grows(call, fragment):
            call.name += fragment.name
        call.id = call.id or fragment.id
        call.arguments += arguments
        self._last = call
        self._by_index[fragment.index] = call
        self._by_id[call.id] = call
        return call

    def _earlier(self, fragment: Fragment) -> Call | None:
        named = self._by_id.get(fragment.id) if fragment.id else None
        if fragment.index is None:
            return named or self._last
        call = self._by_index.get(fragment.index)
        if call:
            if named and call.id != fragment.id:
                return named
            return call
        if fragment.name:
            return None
        # A new index with no name: a new call whose name comes later, or more of an unfinished one.
        last = named if fragment.id else self._last
        if last and last.arguments and fragment.opens:
            return None
        return last

    def _is_another(self, call: Call, fragment: Fragment) -> bool:
        if not (call.name and fragment.name):
            return False
        if fragment.id and call.id and fragment.id != call.id:
            # Some servers make up an id for each fragment.
            midway = call.arguments and fragment.arguments and not fragment.opens
            return not midway or fragment.name != call.name or call.whole
        return fragment.name != call.name and not self._grows(call, fragment)

    def _grows(self, call: Call, fragment: Fragment) -> bool:
        name = call.name + fragment.name
        tools = self._tools
        if call.arguments or not fragment.name:
            return False
        if not tools.could_grow(call.name):
            return False
        return name in tools.offered or tools.could_grow(name)


class CallItem:
    def __init__(self, out: EventWriter, tool: Tool, call_id: str) -> None:
        self._out = out
        self._kind = tool.kind
        self._sent = 0  # How much of the arguments has gone out.
        names = present(call_id=call_id, name=tool.name, namespace=tool.namespace)
        if tool.kind == SEARCH:
            self._item = out.open(
                "tool_search_call", call_id=call_id, execution="client", arguments={}
            )
        elif tool.kind == CUSTOM:
            self._item = out.open("custom_tool_call", CUSTOM_INPUT, **names)
        else:
            self._item = out.open("function_call", ARGUMENTS, **names)

    def update(self, arguments: str) -> None:
        """Send what is new in the arguments so far."""
        if self._kind == CUSTOM:
            text = self._more_input(arguments)
        elif self._kind == SEARCH or arguments == "{}":  # Other arguments may yet replace these.
            return
        else:
            text = arguments[self._sent :]
            self._sent = len(arguments)
        if text:
            self._out.write(self._item, text)

    def _more_input(self, arguments: str) -> str:
        if not self._sent:
            opening = _OPENING.match(arguments)
            if not opening:
                return ""
            self._sent = opening.end()
        characters = _CHARACTERS.match(arguments, self._sent)
        assert characters
        self._sent = characters.end()
        return str(_LENIENT.decode(f'"{characters[0]}"'))

    def close(self, arguments: str, status: str) -> None:
        sent = "".join(self._item.deltas)
        text = self._whole_text(arguments, sent, status)
        if self._kind == SEARCH:
            parsed = jsontext.load_object(text.encode(errors="replace"))
            self._item.fields["arguments"] = text if parsed is None else parsed
        elif text != sent and text.startswith(sent):
            self._out.write(self._item, text.removeprefix(sent))
        self._out.close(self._item, status, text)

    def _whole_text(self, arguments: str, sent: str, status: str) -> str:
        cut_short = status == "incomplete"
        if self._kind == CUSTOM:
            if sent and cut_short:
                return sent
            return _input(arguments)
        if arguments.strip() or cut_short:
            return arguments
        return arguments + "{}"


def _input(arguments: str) -> str:
    """A custom tool's input. Models also give it another name, or send it bare."""
    try:
        value = _LENIENT.decode(arguments)
    except (ValueError, RecursionError):
        return arguments
    if isinstance(value, dict):
        if "input" in value:
            value = value["input"]
        elif len(value) <= 1:
            value = next(iter(value.values()), "")
    if isinstance(value, str):
        return value
    return arguments
