"""Every tool that the client runs, as a chat function with a name of its own.

Invariant: a name that has been given out never changes, whatever tools come after it.
"""

import re
from dataclasses import dataclass, field

from responses_relay.api import jsontext
from responses_relay.api.item_types import WEB_SEARCH, tool_type
from responses_relay.api.jsontext import Object, object_at, string_at
from responses_relay.dialects.chat import schemas
from responses_relay.dialects.chat.values import (
    encode,
    objects,
    optional,
    present,
    quoted,
    required,
    unsupported,
)
from responses_relay.dialects.chat.workarounds import Workarounds
from responses_relay.support.text import clip

FUNCTION = "function"
CUSTOM = "custom"
SEARCH = "tool_search"
TRANSLATED = (FUNCTION, CUSTOM, SEARCH)
"""The types of the tools that become functions."""

_LONGEST_NAME = 64
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_NO_PARAMETERS: Object = {"type": "object", "properties": {}}
_ONE_STRING: Object = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as text."}},
    "required": ["input"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Tool:
    kind: str
    name: str
    namespace: str | None = None

    @classmethod
    def named_in(cls, holder: Object, kind: str, namespace: str | None = None) -> "Tool":
        if kind == SEARCH:
            return cls(kind, kind)
        namespace = namespace or optional(holder, "namespace", str) or None
        return cls(kind, required(holder, "name", str), namespace)


@dataclass
class Tools:
    workarounds: Workarounds
    names: dict[Tool, str] = field(default_factory=dict)
    by_name: dict[str, Tool] = field(default_factory=dict)
    offered: dict[str, bytes] = field(default_factory=dict)
    """Each function's definition. A tool that only the history mentions has a name but none."""
    hosted: dict[str, None] = field(default_factory=dict)
    """The kinds of web search that are left out. Any other hosted tool is refused."""

    def copy(self, workarounds: Workarounds) -> "Tools":
        return Tools(
            workarounds,
            names=dict(self.names),
            by_name=dict(self.by_name),
            offered=dict(self.offered),
            hosted=dict(self.hosted),
        )

    def placeholders(self) -> list[bytes]:
        """A definition for each tool that has a name, which says not to call it."""
        about = {"description": "Not available now. Do not call it.", "parameters": _NO_PARAMETERS}
        return [_definition({"name": name, **about}) for name in self.by_name]

    def offer(self, specs: list[Object]) -> list[str]:
        """Returns the names that the model will know them by."""
        for spec in specs:  # Plain tools have the first claim to their own names.
            if spec.get("type") in (FUNCTION, CUSTOM):
                self.name_of(Tool.named_in(spec, spec["type"]))
        return [name for spec in specs for name in self._offer(spec)]

    def _offer_namespace(self, spec: Object) -> list[str]:
        namespace = required(spec, "name", str)
        description = optional(spec, "description", str)
        about = ""
        if description:
            about = f"About all the {namespace} tools: {description}"
        names: list[str] = []
        for member in objects(spec, "tools"):
            names += self._offer(member, namespace, about)
            if names:
                about = ""  # Only the first function carries it.
        return names

    def _offer(self, spec: Object, namespace: str | None = None, about: str = "") -> list[str]:
        kind = required(spec, "type", str)
        if kind == "namespace" and namespace is None:
            return self._offer_namespace(spec)
        if tool_type(kind).name == WEB_SEARCH.name:  # Codex offers it unasked, on every turn.
            self.hosted[clip(kind, 40)] = None
            return []
        if kind == SEARCH and spec.get("execution") != "client":
            raise unsupported("tools", "a `tool_search` that the server runs")
        if kind not in TRANSLATED:
            raise unsupported("tools", f"a tool of type {quoted(kind)}")
        name = self.name_of(Tool.named_in(spec, kind, namespace))
        texts = [optional(spec, "description", str), about]
        if kind == CUSTOM:
            texts.append(_input_rules(object_at(spec, "format")))
            parameters = _ONE_STRING
        else:
            parameters = optional(spec, "parameters", dict) or _NO_PARAMETERS
        strict = optional(spec, "strict", bool) or None  # False is the default, and some refuse it.
        # A strict schema is a demand on the arguments, which a simpler one would not keep.
        sent = schemas.parameters(parameters, Workarounds() if strict else self.workarounds)
        description = "\n\n".join(filter(None, texts)) or None
        function = present(name=name, description=description, parameters=sent, strict=strict)
        self.offered[name] = _definition(function)
        return [name]

    def name_of(self, tool: Tool) -> str:
        if tool not in self.names:
            attempt = 0
            name = _flat(tool, attempt)
            while not name or name in self.by_name:
                attempt += 1
                name = _flat(tool, attempt)
            self.names[tool] = name
            self.by_name[name] = tool
        return self.names[tool]

    def called(self, name: str) -> Tool:
        """The tool that a model means. Some leave out the namespace, or invent a tool."""
        if name not in self.offered:
            alike = [self.by_name[n] for n in self.offered if self.by_name[n].name == name]
            if len(alike) == 1:
                return alike[0]
        return self.by_name.get(name) or Tool(FUNCTION, name)

    def could_grow(self, name: str) -> bool:
        """Whether this is only the start of a function's name."""
        return name not in self.offered and any(n.startswith(name) for n in self.offered)


def _definition(function: Object) -> bytes:
    return encode({"type": "function", "function": function})


def _input_rules(form: Object) -> str:
    rules = "Call this tool with its raw input as the one string argument, `input`."
    grammar = string_at(form, "definition")
    if grammar:
        syntax = string_at(form, "syntax") or "formal"
        rules += f" That string must follow this {syntax} grammar:\n{grammar}"
    return rules


def _flat(tool: Tool, attempt: int) -> str:
    """A legal name that ends in the tool's own, or in as much of that as can fit."""
    own = _ILLEGAL.sub("_", tool.name)
    space = ""
    if tool.namespace:
        space = _ILLEGAL.sub("_", f"{tool.namespace}__")
    if attempt == 0 and len(space + own) <= _LONGEST_NAME:
        return space + own
    mark = f"t{jsontext.digest([tool.kind, tool.namespace, tool.name, attempt]).hex()[:6]}_"
    room = _LONGEST_NAME - len(own)
    if room >= len(mark):
        return space[: room - len(mark)] + mark + own
    if room >= 0 and attempt < 16:
        return mark[:room] + own
    return mark + own[len(mark) - _LONGEST_NAME :]
