"""What Codex itself writes into a tool's output, and what in that differs from run to run.

Codex's text is known by the tool's name and by its own form. What a command printed is not its.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from responses_relay.api.jsontext import list_at, string_at

SET_ASIDE = "<ignored>"
UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
SESSION_ARGUMENT = re.compile(r"""(session_id\\?["']?\s*:\s*)(\d+)""")
"""Where a call names a command that Codex left running."""

_COMMANDS = ("exec_command", "write_stdin", "shell", "shell_command", "apply_patch")
# These run a script, which may print what any other tool returned.
_SCRIPTS = ("exec", "wait")
_AGENTS = ("spawn_agent", "send_input", "wait_agent")
WRITES_INTO = (*_COMMANDS, *_SCRIPTS, *_AGENTS, "mcp__")
"""The output of a tool whose name starts otherwise has nothing of Codex's."""

# The lines that Codex puts before an output.
_HEADER = re.compile(
    r"(?:(?:Chunk ID:|Exit code:|Script) .*\n)?Wall time:? [\d.]+ seconds$"
    r"(?:\n(?:Process|Original token count:) .*)*",
    re.MULTILINE,
)
# The count of tokens goes with the length of any path in the output.
_IN_HEADER = re.compile(
    r"(Chunk ID: |Wall time:? |Original token count: |Process running with session ID )[\w.]+"
)
# Inside a JSON string every quote is escaped, so these do not match in what a command printed.
_RESULT = re.compile(
    r'"chunk_id": ?"\w+",\s*"wall_time_seconds": ?[\d.e-]+'
    r'(?:,\s*"(?:exit_code|session_id|original_token_count)": ?-?\w+)*'
)
_IN_RESULT = re.compile(r'("(?:chunk_id|wall_time_seconds|original_token_count|session_id)":)[^,]+')
_DURATION = re.compile(r'("metadata": ?\{"exit_code": ?-?\d+, ?"duration_seconds": ?)[\d.]+')
_NICKNAME = re.compile(r'("(?:agent_id|task_name)": ?"[^"]+",\s*"nickname": ?)"[^"]*"')
_SUBMISSION = re.compile(rf'(\{{\s*"submission_id": ?)"{UUID.pattern}"')
_SPAWNED = re.compile(rf'\{{\s*"agent_id": ?"({UUID.pattern})",\s*"nickname"')
_CUT = re.compile(r"…\d+ (?:tokens|chars) truncated…")
_ORIGINAL_COUNT = re.compile(r"\(original token count: \d+\)")
_LONGEST_LINE = 500
_SESSION = re.compile(r'session(?: ID |_id": ?)(\d+)')


def tool_name(name: str, namespace: str) -> str:
    """Codex names an MCP server either in a tool's name or in its namespace."""
    if namespace.startswith("mcp__"):
        return f"{namespace}__{name}"
    return name


def _has_header(tool: str | None) -> bool:
    """`tool` is None if the request does not hold the call."""
    return tool is None or tool in (*_COMMANDS, *_SCRIPTS) or tool.startswith("mcp__")


def _has_json(tool: str | None, text: str) -> bool:
    if tool in _SCRIPTS:
        return True
    return tool in (None, *_COMMANDS, *_AGENTS) and not _HEADER.match(text)


def steadied(tool: str | None, text: str) -> str:
    """A tool's output, without what Codex would write otherwise in another run."""
    if _has_json(tool, text):
        text = _RESULT.sub(lambda result: _set_aside(_IN_RESULT, result[0]), text)
        for varying in (_DURATION, _NICKNAME, _SUBMISSION):
            text = _set_aside(varying, text)
    header = _HEADER.match(text)
    if header and _has_header(tool):
        return _set_aside(_IN_HEADER, header[0]) + text[header.end() :]
    return text


def without_cut(text: str) -> str:
    """A long output, without the line in which Codex cut it. A longer time moves that place."""
    cut = _CUT.search(text)
    if cut is None:
        return text
    before, _, head = text[: cut.start()].rpartition("\n")
    tail, _, after = text[cut.end() :].partition("\n")
    if len(head) + len(tail) > _LONGEST_LINE:
        return text
    return _ORIGINAL_COUNT.sub("", f"{before}\n{after}")


def _set_aside(varying: re.Pattern[str], text: str) -> str:
    return varying.sub(rf"\1{SET_ASIDE}", text)


def sessions_started(tool: str | None, text: str) -> Iterator[str]:
    """Codex's numbers for the commands that this output says are still running."""
    header = _HEADER.match(text)
    if header and _has_header(tool):
        yield from _SESSION.findall(header[0])
    if _has_json(tool, text) and '"session_id"' in text:
        for result in _RESULT.findall(text):
            yield from _SESSION.findall(result)


def agents_spawned(tool: str | None, text: str) -> list[str]:
    if tool in (None, "spawn_agent", *_SCRIPTS) and _has_json(tool, text):
        return _SPAWNED.findall(text)
    return []


def in_one_order(statuses: str) -> str:
    """What `wait_agent` returned, which lists the subagents in no fixed order."""
    try:
        return json.dumps(json.loads(statuses, object_pairs_hook=_sorted), ensure_ascii=False)
    except ValueError:
        return statuses


def _sorted(members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Once their ids are set aside, several subagents have one key. Each repeat is numbered."""
    ordered: dict[str, Any] = {}
    for key, value in sorted(members, key=repr):
        if key in ordered:
            ordered[f"{key} {len(ordered) + 1}"] = value
        else:
            ordered[key] = value
    return ordered


def is_subagent_notice(item: Any) -> bool:
    """Whether this tells of a subagent's end. Codex adds it whenever that happens to come."""
    text = string_at(item, "content")
    parts = list_at(item, "content")
    if len(parts) == 1:
        text = string_at(parts[0], "text")
    if not text:
        return False
    if item.get("type") == "agent_message":
        return text.startswith("Message Type: FINAL_ANSWER\n")
    return text.startswith("<subagent_notification>") and text.endswith("</subagent_notification>")
