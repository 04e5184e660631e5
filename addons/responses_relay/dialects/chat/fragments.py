"""Which tool call each fragment of a stream belongs to.

By the book, `index` says so. Real servers leave out or repeat indexes and ids, so a call's name and
the state of its arguments count too.
"""

from dataclasses import dataclass

from responses_relay.api import jsontext
from responses_relay.api.jsontext import Object, integer_at, object_at, string_at
from responses_relay.dialects.chat.tools import Tools
from responses_relay.dialects.chat.values import encode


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
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else encode(arguments).decode()
        name, call_id = string_at(function, "name") or "", string_at(given, "id") or ""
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
        return text.endswith("}") and (
            jsontext.load_object(text.encode(errors="replace")) is not None
        )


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
            same = not fragment.name or (fragment.id and fragment.id == call.id)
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
        self._last = self._by_index[fragment.index] = self._by_id[call.id] = call
        return call

    def _earlier(self, fragment: Fragment) -> Call | None:
        named = self._by_id.get(fragment.id) if fragment.id else None
        if fragment.index is None:
            return named or self._last
        if call := self._by_index.get(fragment.index):
            return named if named and call.id != fragment.id else call
        if fragment.name:
            return None
        # A new index with no name: a new call whose name comes later, or more of an unfinished one.
        last = named or (None if fragment.id else self._last)
        return last if last and not (fragment.opens and last.arguments) else None

    def _is_another(self, call: Call, fragment: Fragment) -> bool:
        if not (call.name and fragment.name):
            return False
        if fragment.id and call.id and fragment.id != call.id:
            # Some servers make up an id for each fragment.
            midway = call.arguments and fragment.arguments and not fragment.opens
            return not midway or fragment.name != call.name or call.whole
        return fragment.name != call.name and not self._grows(call, fragment)

    def _grows(self, call: Call, fragment: Fragment) -> bool:
        name, tools = call.name + fragment.name, self._tools
        if call.arguments or not (fragment.name and tools.could_grow(call.name)):
            return False
        return name in tools.offered or tools.could_grow(name)
