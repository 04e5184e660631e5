"""An item, a chat message or a list of tools, taken apart by the source of its tokens.

A portion that is a tool call also shows what the call does: run a command, poll, or wait.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import Any

from responses_relay.api import items, jsontext
from responses_relay.api.caller import Caller, shown
from responses_relay.api.item_types import Category, ItemType, Maker, item_type, tool_type
from responses_relay.api.jsontext import Object, Unparsable, list_at, object_at, string_at
from responses_relay.usage import codex_outputs
from responses_relay.usage.breaks import tool_name


class SourceKind(StrEnum):
    INSTRUCTIONS = "instructions"
    TOOL_DEFINITION = "tool_definition"
    USER = "user"
    ASSISTANT = "assistant"
    REASONING = "reasoning"
    TOOL_CALL = "tool_call"
    TOOL_OUTPUT = "tool_output"


@dataclass(frozen=True, slots=True)
class Portion:
    kind: SourceKind
    text: str = ""
    tool: str | None = None
    """An output seldom names its tool. Its call does."""
    call_id: str | None = None
    attachments: tuple[Any, ...] = ()
    """Images, files and the like, whose length says little of their tokens."""
    sealed: int = 0
    """The length of its encrypted content."""
    is_hosted: bool = False
    """The upstream runs the tool, and adds to the prompt what the request does not show."""


class Purpose(Enum):
    WORK = auto()
    POLL = auto()
    """It reads on in the output of a command that is still running."""
    WAIT = auto()
    """It lets time pass, after which the same call may well give another result."""


@dataclass(frozen=True, slots=True)
class CallDigest:
    """A call without its text."""

    tool: str
    digest: bytes
    purpose: Purpose


_COMMAND_KEYS = ("cmd", "command", "commands")
_SHELL_FLAGS = (["-c"], ["-lc"], ["-Command"])
_RUNNING = ("session_id", "cell_id")
_WAITING_TOOL = re.compile(r"(?:^|__)(?:wait|sleep|poll)(?:$|_|[A-Z])")
_SLEEP = re.compile(r"\s*(?:sleep|Start-Sleep(?: -Seconds)?) +[1-9]")
# Some models reach Codex's tools only from a script.
_SCRIPT_CALL = re.compile(r"\btools\.(\w+)\(")
_SCRIPT_TYPES = re.compile(r"""\bchars["']?\s*:\s*(?!\s|""|''|``)""")
_SCRIPT_SLEEPS = re.compile(rf"""\bcmd["']?\s*:\s*["'`]{_SLEEP.pattern}""")
_ROLES = {
    "system": SourceKind.INSTRUCTIONS,
    "developer": SourceKind.INSTRUCTIONS,
    "assistant": SourceKind.ASSISTANT,
    "tool": SourceKind.TOOL_OUTPUT,
    "function": SourceKind.TOOL_OUTPUT,
}
_MAKERS = {Maker.USER: SourceKind.USER, Maker.CLIENT: SourceKind.INSTRUCTIONS}
_JSON = json.JSONEncoder(ensure_ascii=False, default=lambda number: number.text)


def portions_of(item: Any) -> list[Portion]:
    if not isinstance(item, dict):
        return [_said(SourceKind.USER, item)]
    name = items.type_of(item)
    row = item_type(name)
    match row.category:
        case Category.MESSAGE:
            return list(_of_message(item))
        case Category.REASONING:
            return [_said(SourceKind.REASONING, row.text_in(item), item)]
        case Category.CALL | Category.APPROVAL_REQUEST:
            return list(_of_call(item, name, row))
        case Category.OUTPUT:
            output = _said(SourceKind.TOOL_OUTPUT, row.text_in(item))
            output = replace(output, call_id=string_at(item, "call_id") or string_at(item, "id"))
            return [output, *definitions_in(list_at(item, "tools"))]
        case Category.TOOL_LIST if row.tool:  # A server's tools count together, under its label.
            listed = {key: item.get(key) for key in ("server_label", "tools")}
            return list(definitions_in([{"type": row.tool.name} | listed]))
        case Category.TOOL_LIST:
            return list(definitions_in(list_at(item, "tools")))
        case _:
            return [_said(_MAKERS.get(row.maker, SourceKind.ASSISTANT), row.text_in(item), item)]


def definitions_in(tools: list[Any]) -> Iterator[Portion]:
    """Each tool of a namespace stands by itself."""
    for tool in tools:
        kind = string_at(tool, "type") or ""
        if kind == "namespace":
            namespace = string_at(tool, "name") or ""
            for member in list_at(tool, "tools"):
                name = codex_outputs.tool_name(tool_name(member), namespace)
                yield Portion(SourceKind.TOOL_DEFINITION, as_json(member), name)
        else:
            is_hosted = tool_type(kind).is_hosted and "tools" not in tool
            name = _name_of_definition(tool, kind)
            yield Portion(SourceKind.TOOL_DEFINITION, as_json(tool), name, is_hosted=is_hosted)


def _name_of_definition(tool: Any, kind: str) -> str:
    """A tool's name as its calls give it: a `web_search_preview` makes a `web_search_call`."""
    as_listed = tool | {"type": tool_type(kind).name} if kind else tool
    return string_at(object_at(tool, "custom"), "name") or tool_name(as_listed)


def _of_message(message: Object) -> Iterator[Portion]:
    thoughts = message.get("reasoning_content") or message.get("reasoning")
    if thoughts:
        yield _said(SourceKind.REASONING, thoughts)
    kind = _ROLES.get(string_at(message, "role") or "", SourceKind.USER)
    said = _said(kind, message.get("content") or message.get("refusal"))
    calls = list_at(message, "tool_calls")
    if object_at(message, "function_call"):
        calls = [{"function": message["function_call"]}]
    if kind is SourceKind.TOOL_OUTPUT:
        call_id = string_at(message, "tool_call_id")
        yield replace(said, tool=string_at(message, "name"), call_id=call_id)
    elif said.text or said.attachments or not calls:
        yield said
    for call in calls:
        named = object_at(call, "function") or object_at(call, "custom")
        tool = string_at(named, "name")
        arguments = as_json(named.get("arguments") or named.get("input") or "")
        yield Portion(SourceKind.TOOL_CALL, arguments, tool, string_at(call, "id"))


def _of_call(call: Object, name: str, row: ItemType) -> Iterator[Portion]:
    built_in = row.tool.name if row.tool else name.removesuffix("_call")
    tool = string_at(call, "server_label") or string_at(call, "name") or built_in
    namespace = string_at(call, "namespace")
    if namespace:
        tool = codex_outputs.tool_name(tool, namespace)
    call_id = string_at(call, "call_id") or string_at(call, "id")
    arguments = as_json(row.text_in(call) or "")
    yield Portion(SourceKind.TOOL_CALL, arguments, tool, call_id, is_hosted=row.is_hosted)
    if row.is_hosted and call.get("output"):
        yield Portion(SourceKind.TOOL_OUTPUT, as_json(call["output"]), tool, call_id)


def _said(kind: SourceKind, content: Any, item: Object | None = None) -> Portion:
    parts = content
    if not isinstance(content, list):
        parts = [content]
    texts = []
    attachments = []
    for part in parts:
        text = _text_of(part)
        if text is None:
            attachments.append(part)
        else:
            texts.append(text)
    sealed = len(string_at(item, "encrypted_content") or "")
    return Portion(kind, "\n".join(texts), attachments=tuple(attachments), sealed=sealed)


def _text_of(part: Any) -> str | None:
    if part is None:
        return ""
    kind = string_at(part, "type") or ""
    if any(word in kind for word in ("image", "file", "audio", "video", "screenshot")):
        return None
    for key in ("text", "refusal"):
        if string_at(part, key) is not None:
            return string_at(part, key)
    return as_json(part)


def as_json(value: Any) -> str:
    """A text stays as it is."""
    if isinstance(value, str):
        return value
    return _JSON.encode(value)


def digest_of_call(caller: Caller, call: Portion) -> CallDigest:
    tool = shown(caller, call.tool) or "?"
    arguments = _parsed(call.text)
    digest = jsontext.digest([tool, arguments or call.text])
    if not arguments and tool == "exec":
        return CallDigest(tool, digest, _purpose_of_script(call.text))
    return CallDigest(tool, digest, _purpose(tool, arguments))


def command_of(call: Portion) -> str:
    """The shell command, or else the arguments as they are."""
    return _command_in(_parsed(call.text)) or call.text


def _parsed(arguments: str) -> Object:
    try:
        value = jsontext.loads_unambiguous(arguments)
    except Unparsable:
        return {}
    if isinstance(value, dict):
        return value
    return {}


def _command_in(arguments: Object) -> str:
    command: Any = next((arguments[key] for key in _COMMAND_KEYS if key in arguments), "")
    if isinstance(command, list):
        if command[1:2] in _SHELL_FLAGS:
            command = command[2:]
        return " ".join(map(str, command))
    if isinstance(command, str):
        return command
    return ""


def _purpose(tool: str, arguments: Object) -> Purpose:
    if tool == "write_stdin" and not arguments.get("chars"):
        return Purpose.POLL
    if _WAITING_TOOL.search(tool):
        if any(key in arguments for key in _RUNNING):
            return Purpose.POLL
        return Purpose.WAIT
    if _SLEEP.match(_command_in(arguments)):
        return Purpose.WAIT
    return Purpose.WORK


def _purpose_of_script(script: str) -> Purpose:
    tools = set(_SCRIPT_CALL.findall(script))
    if tools == {"write_stdin"} and not _SCRIPT_TYPES.search(script):
        return Purpose.POLL
    if tools and all(map(_WAITING_TOOL.search, tools)):
        return Purpose.WAIT
    if _SCRIPT_SLEEPS.search(script):
        return Purpose.WAIT
    return Purpose.WORK
