"""An addon that puts our own words in place of Codex's prompts, tools and tool output."""

import json
from typing import Any

from mitmproxy import http

JOB = "Find a day this week when we can sail from every harbour."
_PROMPT = "You plan passages for a small boat. Read the tide tables before you answer. " * 12
_TOOL = {
    "type": "function",
    "name": "exec_command",
    "description": "Run a command.",
    "parameters": {"type": "object", "properties": {"cmd": {"type": "string"}}},
}
_TIDES = "".join(f"Day {day}: high water {day + 5:02}:40, {day + 16}:05\n" for day in range(1, 8))


def _reworded(item: dict[str, Any]) -> dict[str, Any]:
    if item.get("type") == "function_call_output":
        return item | {"output": _TIDES}
    if item.get("role") == "developer":
        return item | {"content": [{"type": "input_text", "text": _PROMPT}]}
    if item.get("role") == "user" and item["content"][0]["text"] != JOB:
        return item | {"content": [{"type": "input_text", "text": "The tables are in tides/."}]}
    return item


def request(flow: http.HTTPFlow) -> None:
    body = flow.request.json()
    body |= {"input": [_reworded(item) for item in body["input"]], "tools": [_TOOL]}
    del body["client_metadata"]  # Like these headers, it describes the installation.
    for name in [name for name in flow.request.headers if name.startswith("x-codex-")]:
        del flow.request.headers[name]
    flow.request.headers["user-agent"] = flow.request.headers["user-agent"].split()[0]
    flow.request.text = json.dumps(body)
