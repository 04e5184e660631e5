"""Which tools *act*: the server runs them, and running one twice may do harm."""

from typing import Any

from responses_relay.api.jsontext import list_at, object_at, string_at

_RUN_BY_CLIENT = frozenset(
    {"function", "custom", "apply_patch", "local_shell", "computer", "computer_use_preview"}
)
# A program only calls other tools, each of which counts by itself.
_CHANGE_NOTHING = frozenset(
    {"clock", "image_generation", "programmatic_tool_calling", "video_read"}
)


def acts(tool: Any) -> bool:
    """Whether a tool acts, as MCP and a code interpreter do. One of an unknown type may."""
    kind = string_at(tool, "type") or "function"
    if kind == "namespace":
        return any(map(acts, list_at(tool, "tools")))
    if kind == "shell":
        return string_at(object_at(tool, "environment"), "type") not in (None, "local")
    return not (kind in _RUN_BY_CLIENT or kind in _CHANGE_NOTHING or "search" in kind.split("_"))
