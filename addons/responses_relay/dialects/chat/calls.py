"""A chat tool call on its way to the client, as the item that its kind of tool takes."""

import json
import re

from responses_relay.api import jsontext
from responses_relay.dialects.chat import events
from responses_relay.dialects.chat.events import Events
from responses_relay.dialects.chat.tools import CUSTOM, SEARCH, Tool
from responses_relay.dialects.chat.values import present

_OPENING = re.compile(r'\s*\{\s*"input"\s*:\s*"')
# Whole characters of a JSON string. The first half of a surrogate pair waits for the second.
_CHARACTERS = re.compile(
    r'(?:[^"\\]++|\\["\\/bfnrt]|(?:\\u[dD][89abAB][0-9a-fA-F]{2})?+\\u[0-9a-fA-F]{4})*+'
)
_LENIENT = json.JSONDecoder(strict=False)  # Models put bare line breaks in strings.


class CallItem:
    def __init__(self, out: Events, tool: Tool, call_id: str) -> None:
        self._out, self._kind = out, tool.kind
        self._sent = 0  # How much of the arguments has gone out.
        if tool.kind == SEARCH:
            self._item = out.open(
                events.SEARCH_CALL, call_id=call_id, execution="client", arguments={}
            )
        else:
            kind = events.CUSTOM_CALL if tool.kind == CUSTOM else events.FUNCTION_CALL
            names = present(call_id=call_id, name=tool.name, namespace=tool.namespace)
            self._item = out.open(kind, **names)

    def update(self, arguments: str) -> None:
        """Send what is new in the arguments so far."""
        if self._kind == CUSTOM:
            text = self._more_input(arguments)
        elif self._kind == SEARCH or arguments == "{}":  # Other arguments may yet replace these.
            return
        else:
            text, self._sent = arguments[self._sent :], len(arguments)
        if text:
            self._out.write(self._item, text)

    def _more_input(self, arguments: str) -> str:
        if not self._sent:
            if not (opening := _OPENING.match(arguments)):
                return ""
            self._sent = opening.end()
        characters = _CHARACTERS.match(arguments, self._sent)
        assert characters
        self._sent = characters.end()
        return str(_LENIENT.decode(f'"{characters[0]}"'))

    def close(self, arguments: str, status: str) -> None:
        sent = "".join(self._item.pieces)
        if self._kind == CUSTOM:
            text = sent if sent and status == "incomplete" else _input(arguments)
        else:
            text = arguments if arguments.strip() or status == "incomplete" else arguments + "{}"
        if self._kind == SEARCH:
            parsed = jsontext.load_object(text.encode(errors="replace"))
            self._item.fields["arguments"] = text if parsed is None else parsed
        elif text != sent and text.startswith(sent):
            self._out.write(self._item, text.removeprefix(sent))
        self._out.close(self._item, status, text)


def _input(arguments: str) -> str:
    """A custom tool's input. Models also give it another name, or send it bare."""
    try:
        value = _LENIENT.decode(arguments)
    except (ValueError, RecursionError):
        return arguments
    if isinstance(value, dict) and (len(value) <= 1 or "input" in value):
        value = value.get("input", next(iter(value.values()), ""))
    return value if isinstance(value, str) else arguments
