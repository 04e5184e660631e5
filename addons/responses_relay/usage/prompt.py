"""A request as a prompt cache sees it: digests of its parts. Only names are kept as text."""

from dataclasses import dataclass, field
from typing import Any

from responses_relay.api import jsontext
from responses_relay.api.items import History
from responses_relay.api.jsontext import Object, list_at, object_at, string_at
from responses_relay.api.request import Request

# The settings that OpenAI's cache depends on, then the same as chat completions spell them.
SETTINGS = (
    "parallel_tool_calls",
    "text.format",
    "text.verbosity",
    "reasoning.effort",
    "service_tier",
    "prompt_cache_key",
    "response_format",
    "verbosity",
    "reasoning_effort",
)
PARTS = ("model", "tools", "instructions", *SETTINGS)
"""What comes before the items, in the order that a change is blamed."""
COMPACTIONS = ("compaction", "compaction_summary")
"""The types of the items that stand for a compacted history."""
MAX_NAME = 100

_FIELDS = tuple(dict.fromkeys(name.partition(".")[0] for name in PARTS))
_MAX_TOOLS = 512


@dataclass(frozen=True, slots=True)
class Prompt:
    history: History = field(default_factory=History)
    parts: dict[str, bytes] = field(default_factory=dict)
    tools: tuple[tuple[str, bytes], ...] = ()
    """Each tool's name and digest."""
    fields: bytes = b""
    """The digests of the fields that `parts` and `tools` were made from."""

    def followed_by(self, request: Request, history: History) -> "Prompt":
        """The next turn's prompt. Most turns change only the history, and cost no new digest."""
        digests = request.field_digests
        fields = b"".join(digests.get(name, b"-") for name in _FIELDS)
        if fields == self.fields:
            return Prompt(history, self.parts, self.tools, fields)
        parts = {
            name: digests.get(name) or jsontext.digest(value)
            for name in PARTS
            if (value := part_of(request.fields, name)) is not None
        }
        listed = list_at(request.fields, "tools")[:_MAX_TOOLS]
        tools = tuple((tool_name(tool), jsontext.digest(tool)) for tool in listed)
        return Prompt(history, parts, tools, fields)


def shared(history: History, earlier: History) -> int:
    """How many first items they have in common. Nearly always, that is all of the earlier."""
    whole = history.digests.startswith(earlier.digests)
    return len(earlier) if whole else history.shared_with(earlier)


def part_of(fields: Object, name: str) -> Any:
    outer, _, inner = name.partition(".")
    value = object_at(fields, outer).get(inner) if inner else fields.get(outer)
    return None if value in ([], "") else value


def tool_name(tool: Any) -> str:
    named = string_at(tool, "name") or string_at(object_at(tool, "function"), "name")
    return (named or string_at(tool, "server_label") or string_at(tool, "type") or "?")[:MAX_NAME]
