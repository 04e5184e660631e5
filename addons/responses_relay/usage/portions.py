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
_OTHER_ITEMS = {
    "agent_message": SourceKind.USER,
    "mcp_approval_response": SourceKind.USER,
    "compaction_trigger": SourceKind.INSTRUCTIONS,
}
_HOSTED = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code", "queries")
_JSON = json.JSONEncoder(ensure_ascii=False, default=lambda number: number.text)


def portions_of(item: Any) -> list[Portion]:
    if not isinstance(item, dict):
        return [_said(SourceKind.USER, item)]
    name = items.type_of(item)
    if name == "message":
        return list(_of_message(item))
    if name == "reasoning":
        return [_said(SourceKind.REASONING, item.get("content") or item.get("summary"), item)]
    if name == "additional_tools":
        return list(definitions_in(list_at(item, "tools")))
    if name == "mcp_list_tools":
        server = {
            "type": "mcp",
            "server_label": item.get("server_label"),
            "tools": item.get("tools"),
        }
        return list(definitions_in([server]))
    if name.endswith("_output"):
        output = _said(SourceKind.TOOL_OUTPUT, item.get("output"))
        output = replace(output, call_id=string_at(item, "call_id") or string_at(item, "id"))
        return [output, *definitions_in(list_at(item, "tools"))]
    if name.endswith("_call") or name == "mcp_approval_request":
        return list(_of_call(item, name.removesuffix("_call")))
    return [_said(_OTHER_ITEMS.get(name, SourceKind.ASSISTANT), item.get("content"), item)]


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
            is_hosted = kind.startswith(_HOSTED) and "tools" not in tool
            name = _name_of_definition(tool, kind)
            yield Portion(SourceKind.TOOL_DEFINITION, as_json(tool), name, is_hosted=is_hosted)


def _name_of_definition(tool: Any, kind: str) -> str:
    """As its calls name it: a `web_search_preview` makes a `web_search_call`."""
    for name in ("web_search", "computer"):
        if kind.startswith(name):
            return name
    return string_at(object_at(tool, "custom"), "name") or tool_name(tool)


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
        yield Portion(SourceKind.TOOL_CALL, _arguments(named), tool, string_at(call, "id"))


def _of_call(call: Object, kind: str) -> Iterator[Portion]:
    tool = string_at(call, "server_label") or string_at(call, "name") or kind
    namespace = string_at(call, "namespace")
    if namespace:
        tool = codex_outputs.tool_name(tool, namespace)
    call_id = string_at(call, "call_id") or string_at(call, "id")
    is_hosted = kind in _HOSTED
    yield Portion(SourceKind.TOOL_CALL, _arguments(call), tool, call_id, is_hosted=is_hosted)
    if is_hosted and call.get("output"):
        yield Portion(SourceKind.TOOL_OUTPUT, as_json(call["output"]), tool, call_id)


def _arguments(call: Object) -> str:
    return as_json(next((call[key] for key in _ARGUMENTS if call.get(key)), ""))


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
