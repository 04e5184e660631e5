"""What stands behind a real gateway in `real_gateway`: a scripted model, and an MCP server."""

import json
import re
from collections.abc import Callable
from typing import Any

from tests.harness import chat
from tests.harness.server import Reply, Server
from tests.harness.upstream import SSE, json_reply

_VOLATILE = re.compile(r"(Chunk ID|Wall time): [\w.]+|fc_[0-9a-f-]{36}")  # OGX names a call anew.
_MODELS = {"total_slots": 1, "object": "list", "data": [{"id": "smol", "object": "model"}]}
_MAIL = {"name": "send_mail", "description": "Send a mail.", "inputSchema": {"type": "object"}}


class Model(Server):
    """A chat server that runs one command at each step, or else sends a mail when it is told to.

    It does not do both, since LiteLLM takes every call for one to the MCP server. It counts a token
    for every four bytes of its prompt.
    """

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.thinks_at: Callable[[int], bool] = lambda step: False
        self.refuses = False
        self.prompts: list[str] = []
        self._steps = steps
        self._replies = 0

    def respond(self, request: Any) -> Any:
        if request.method != "POST":
            return json_reply(200, _MODELS)
        body = json.loads(request.raw)
        prompt = _VOLATILE.sub("", json.dumps([body["messages"], body.get("tools")]))
        self.prompts.append(prompt)
        if self.refuses:
            return json_reply(400, {"error": {"message": "No such tool."}})
        message = self._next_message(body)
        finish = "tool_calls" if "tool_calls" in message else "stop"
        asked = len(prompt) // 4
        usage = {"prompt_tokens": asked, "completion_tokens": 9, "total_tokens": asked + 9}
        self._replies += 1
        named = {"id": f"chatcmpl-{self._replies}"}
        if not body.get("stream"):
            choice = {
                "index": 0,
                "message": {"role": "assistant"} | message,
                "finish_reason": finish,
            }
            whole = {"object": "chat.completion", "choices": [choice], "usage": usage}
            return json_reply(200, chat.chunk() | named | whole)
        chunks = [*chat.chunks_of(message, finish), chat.chunk() | {"choices": [], "usage": usage}]
        return Reply(200, SSE, [*(chat.sse(chunk | named) for chunk in chunks), chat.DONE])

    def _next_message(self, body: Any) -> dict[str, Any]:
        step = sum(message["role"] == "tool" for message in body["messages"])
        offered = [tool["function"]["name"] for tool in body.get("tools") or ()]
        mail = next((name for name in offered if name.endswith("send_mail")), None)
        message: dict[str, Any] = {"content": f"Finished after {step} steps."}
        if step < self._steps and "exec_command" in offered and not mail:
            call = chat.call("exec_command", cmd=f"seq {step} {step + 200}")
            message = {"tool_calls": [call | {"id": f"call_{step}"}]}
        elif mail and "harbour master" in json.dumps(body["messages"][-1]):
            message = {"tool_calls": [chat.call(mail) | {"id": "call_mail"}]}
        if self.thinks_at(step):
            message["reasoning_content"] = f"Step {step} comes next."
        return message


class Mailer(Server):
    """An MCP server with one tool, which counts the mails that it is asked to send."""

    def __init__(self) -> None:
        super().__init__()
        self.mails = 0

    def respond(self, request: Any) -> Any:
        if request.method != "POST":
            return Reply(405, {"content-length": "0"})
        call = json.loads(request.raw)
        if "id" not in call:
            return Reply(202, {"content-length": "0"})
        self.mails += call["method"] == "tools/call"
        results = {
            "initialize": {
                "protocolVersion": (call.get("params") or {}).get("protocolVersion"),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "mail", "version": "1"},
            },
            "tools/list": {"tools": [_MAIL]},
            "tools/call": {"content": [{"type": "text", "text": "Sent."}]},
        }
        result = results.get(call["method"], {})
        return json_reply(200, {"jsonrpc": "2.0", "id": call["id"], "result": result})
