"""Stand-ins with a small window and no compaction, and a job that is longer than that window."""

import json
import re

from tests.harness import chat
from tests.harness.server import Reply
from tests.harness.upstream import Upstream, called, error, json_reply, said

TRIGGER = {"type": "compaction_trigger"}
SEALED = {"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"}


def tokens_in(*values):
    return len(json.dumps(values)) // 4


def asks_for_summary(last):
    """In the relay's words or in Codex's own."""
    return bool(re.search("write a summary|CHECKPOINT COMPACTION", json.dumps(last)))


class Job:
    """A model that knows how far it has come only from its context, so a lost summary shows."""

    def __init__(self, window=32_768, steps=3):
        self.window = window
        self.steps = steps
        self.commands = []
        self.summaries = 0
        self.output_tokens = 0
        self.overflows = 0

    def listing(self):
        return json_reply(200, {"data": [{"id": "stand-in", "context_length": self.window}]})

    def overflow(self, tokens):
        """The message for a prompt that does not fit."""
        if tokens <= self.window:
            return None
        self.overflows += 1
        return f"This model's maximum context length is {self.window} tokens, not {tokens}."

    def next_move(self, context):
        """A text to say, or else a command to run."""
        done = max(map(int, re.findall(r"step (\d+) is done", json.dumps(context))), default=0)
        if asks_for_summary(context[-1]):
            self.summaries += 1
            return f"So far, step {done} is done.", None
        if done:
            self.output_tokens += tokens_in(context[-1]) * ("100001" in json.dumps(context[-1]))
        if done >= self.steps:
            return f"Finished after {done} steps.", None
        self.commands.append(done + 1)
        return None, f"printf 'step %s is done\\n' {done + 1}; seq -s ' ' 100000 101100"


class ResponsesWindow(Upstream):
    """At a `compaction_trigger` it `refuses`, `ignores` or `compacts`."""

    def __init__(self, job, trigger="refuses"):
        super().__init__()
        self.job = job
        self.trigger = trigger
        self.model = self._work
        self.tamper = self._judge

    def respond(self, request):
        if request.method == "GET":
            return self.job.listing()
        return super().respond(request)

    def _work(self, context):
        if context[-1].get("type") == "compaction_trigger":
            return [SEALED if self.trigger == "compacts" else said("What next?")]
        if tokens_in(context) > self.job.window:
            return []
        text, command = self.job.next_move(context)
        if command:
            return [called("exec_command", cmd=command)]
        return [said(text)]

    def _judge(self, call, events):
        kinds = {item.get("type") for item in call.context}
        if "relay-" in json.dumps([item.get("encrypted_content") for item in call.context]):
            return [error(400, "invalid_encrypted_content", "It could not be decrypted.")]
        if self.trigger == "refuses" and kinds & {"compaction", "compaction_trigger"}:
            return [error(400, "invalid_value", "Cannot determine the kind of an element.")]
        tokens = tokens_in(call.context, call.body.get("tools"), call.body.get("instructions"))
        message = self.job.overflow(tokens)
        if message:
            return [error(400, "context_length_exceeded", message)]
        usage = {"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20}
        events[-1]["response"]["usage"] = usage
        return events


class ChatWindow(chat.ChatServer):
    def __init__(self, job):
        super().__init__()
        self.job = job
        self.paths = []
        self.model = self._work

    def respond(self, request):
        if request.method == "GET":
            return self.job.listing()
        self.paths.append(request.path)
        return super().respond(request)

    def _work(self, body):
        tokens = tokens_in(body["messages"], body.get("tools"))
        message = self.job.overflow(tokens)
        if message:
            return json_reply(400, {"error": {"message": message}})
        text, command = self.job.next_move(body["messages"])
        answer = {"content": text}
        if command:
            answer = {"tool_calls": [chat.call("exec_command", cmd=command)]}
        reply = chat.completion(body, answer)
        usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
        usual = json.dumps(chat.USAGE).encode()
        parts = [part.replace(usual, json.dumps(usage).encode()) for part in reply.parts]
        return Reply(200, {"content-type": reply.headers["content-type"]}, parts)
