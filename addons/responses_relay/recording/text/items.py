"""An item of a conversation as a person reads and writes it: who said what.

    - call: tide
      arguments: '{"harbour": "Dover"}'
      wire: {type: function_call, call_id: call_7, name: $call, arguments: $arguments}

`wire` is the item as it was sent, with `$KEY` where each text stood. A key with several texts has
a list of them. An item that someone wrote needs no `wire`.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

from responses_relay.api.item_types import CUSTOM, FUNCTION, item_type
from responses_relay.api.jsontext import Object, list_at, string_at
from responses_relay.recording.text.layout import OneLine
from responses_relay.recording.text.mistakes import Mistake, check_keys, line_of
from responses_relay.recording.text.references import OPERATORS, Resolver, packed, texts_in
from responses_relay.recording.text.spelling import spelled

_ROLES = ("system", "developer", "user", "assistant")
_TEXTS = (*_ROLES, "reasoning", "refusal", "call", "arguments", "result")
_HOLES = frozenset(f"${key}" for key in _TEXTS)
_CALL_KEYS: dict[str, tuple[type, ...]] = {
    "call": (str,),
    "arguments": (str, dict),
    "call_id": (str,),
}
_RESULT_KEYS: dict[str, tuple[type, ...]] = {"result": (str,), "call_id": (str,)}


def shown(item: Any, is_whole: bool = False) -> Any:
    """A packed item in its short form. With `is_whole`, even a plain message keeps its `wire`."""
    if isinstance(item, dict) and not OPERATORS.isdisjoint(item):
        return item
    if not isinstance(item, dict) or not (string_at(item, "type") or string_at(item, "role")):
        return {"wire": OneLine(item)}
    is_plain = list(item) == ["role", "content"] and item["role"] in _ROLES
    if is_plain and string_at(item, "content") and not is_whole:
        return {item["role"]: item["content"]}
    if any(text in _HOLES for _, text in texts_in(item, "", every_key=True)):
        return item
    texts: dict[str, list[str]] = {}
    template = _with_holes(item, _keys_for(item), texts)
    if not texts and item.get("type") == "reasoning":
        return {"wire": OneLine(item)}
    if not texts:
        return item
    found: Object = {}
    for key in _TEXTS:
        if len(texts.get(key, ())) == 1:
            found[key] = texts[key][0]
        elif key in texts:
            found[key] = texts[key]
    return found | {"wire": OneLine(template)}


def _keys_for(item: Object) -> dict[str, str]:
    """For each field that has something to read, the key under which it is shown."""
    kind = string_at(item, "type") or ""
    role = string_at(item, "role")
    row = item_type(kind)
    is_plain_tool = row.tool in (FUNCTION, CUSTOM)
    if role == "tool" or (is_plain_tool and row.is_output):
        return dict.fromkeys(("content", "output", "text"), "result")
    if is_plain_tool and row.is_call:
        return {"name": "call", "arguments": "arguments", "input": "arguments"}
    if kind == "reasoning":
        return {"text": "reasoning"}
    if role not in _ROLES or "tools" in item:
        return {}
    keys = {"content": role, "text": role, "refusal": "refusal"}
    keys |= dict.fromkeys(("reasoning", "reasoning_content"), "reasoning")
    if "tool_calls" in item:
        keys |= {"name": "call", "arguments": "arguments"}
    return keys


def _with_holes(value: Any, keys: dict[str, str], texts: dict[str, list[str]]) -> Any:
    if isinstance(value, list):
        return [_with_holes(element, keys, texts) for element in value]
    if not isinstance(value, dict):
        return value
    template = {}
    for name, member in value.items():
        if name in keys and isinstance(member, str) and member:
            texts.setdefault(keys[name], []).append(member)
            template[name] = f"${keys[name]}"
        else:
            template[name] = _with_holes(member, keys, texts)
    return template


class ItemReader:
    """Writes out the short forms of one turn's input, or of its reply."""

    def __init__(
        self, resolver: Resolver, name: str, is_chat: bool, is_handwritten: bool = False
    ) -> None:
        self._is_handwritten = is_handwritten
        self._resolver = resolver
        self._name = name
        self._is_chat = is_chat
        self._count = 0
        self._open_calls: Iterator[str] = iter(())

    def answer_calls_in(self, reply: list[Any]) -> None:
        """A `result` that names no call answers the next of these."""
        names = [string_at(item, "call_id") for item in reply]
        names += [string_at(call, "id") for item in reply for call in list_at(item, "tool_calls")]
        self._open_calls = filter(None, names)

    def item(self, written: Any, role: str) -> Any:
        """The item as the API has it. Bare text is a message of `role`."""
        self._count += 1
        if isinstance(written, str):
            written = {role: written}
        if not isinstance(written, dict):
            raise Mistake("an item must be text or a mapping. Put a number in quotes")
        if self._is_bare_message(written, role):
            written = {role: written["content"]}
        if "type" in written or "role" in written or not OPERATORS.isdisjoint(written):
            return self._resolver.unpacked(written)
        if "wire" in written:
            return self._resolver.unpacked(_filled(written))
        if "call" in written:
            return self._call(written)
        if "result" in written:
            return self._result(written)
        return self._message(written, is_reply=role == "assistant")

    def _is_bare_message(self, written: Object, role: str) -> bool:
        """Whether a reply is written as a request may be. A client would find no text in it."""
        is_bare = written.keys() <= {"type", "role", "content"} and string_at(written, "content")
        is_message = written.get("type", "message") == "message"
        return bool(is_bare and is_message and role == "assistant" and self._is_handwritten)

    def _message(self, written: Object, is_reply: bool) -> Object:
        if len(written) != 1 or next(iter(written)) not in _ROLES:
            problem = f"an item needs `call`, `result`, `type` or just one of {', '.join(_ROLES)}"
            problem += ". If this is text, put it in single quotes"
            raise Mistake(problem, line_of(written))
        check_keys(written, dict.fromkeys(_ROLES, (str,)))
        ((role, text),) = written.items()
        if self._is_chat or not is_reply:
            return {"role": role, "content": text}
        part = {"type": "output_text", "text": text, "annotations": []}
        head = {"type": "message", "id": f"msg_{self._name}_{self._count}", "role": role}
        return {**head, "status": "completed", "content": [part]}

    def _call(self, written: Object) -> Object:
        check_keys(written, _CALL_KEYS)
        name = f"{self._name}_{self._count}"
        call_id = written.get("call_id", f"call_{name}")
        arguments = written.get("arguments", {})
        if not isinstance(arguments, str):
            arguments = spelled(arguments).decode()
        function = {"name": written["call"], "arguments": arguments}
        if self._is_chat:
            call = {"id": call_id, "type": "function", "function": function}
            return {"role": "assistant", "content": None, "tool_calls": [call]}
        head = {"type": "function_call", "id": f"fc_{name}", "call_id": call_id}
        return {**head, **function, "status": "completed"}

    def _result(self, written: Object) -> Object:
        check_keys(written, _RESULT_KEYS)
        call_id = written.get("call_id") or next(self._open_calls, None)
        if call_id is None:
            problem = "this `result` answers no call. Give its turn `after`, or give it `call_id`"
            raise Mistake(problem, line_of(written))
        if self._is_chat:
            return {"role": "tool", "tool_call_id": call_id, "content": written["result"]}
        return {"type": "function_call_output", "call_id": call_id, "output": written["result"]}


def _filled(written: Object) -> Any:
    """The item's `wire`, with each text back in its place."""
    texts = {f"${key}": deque(_texts_at(written, key)) for key in written if key != "wire"}

    def fill(value: Any) -> Any:
        if isinstance(value, list):
            return [fill(element) for element in value]
        if isinstance(value, dict):
            return {name: fill(member) for name, member in value.items()}
        if not (texts and isinstance(value, str) and value in _HOLES):
            return value
        if not texts.get(value):
            problem = f"this item's `wire` needs a text of `{value[1:]}` that is not there"
            raise Mistake(problem, line_of(written, "wire"))
        return texts[value].popleft()

    item = fill(written["wire"])
    for hole, left in texts.items():
        if left:
            problem = f"this item's `wire` has no place for `{hole[1:]}`. Delete the `wire`"
            raise Mistake(problem, line_of(written, hole[1:]))
    return item


def _texts_at(written: Object, key: str) -> list[Any]:
    given = written[key]
    if key == "arguments" and isinstance(given, dict):
        return [packed(spelled(given).decode())]
    if not isinstance(given, list):
        given = [given]
    if not all(isinstance(text, str) for text in given):
        raise Mistake(f"`{key}` must be text. Put it in quotes", line_of(written, key))
    return given
