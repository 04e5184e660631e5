"""A stand-in for Ollama, which cuts a prompt to its window and says nothing."""

import json

from tests.harness import chat
from tests.harness.upstream import Upstream, json_reply

HARBOUR = "The pilots read the table of tides before they bring a ship in past the north pier. "


def prose(tokens):
    return HARBOUR * (tokens // tokens_in(HARBOUR))


def tokens_in(value):
    """One for each word or stop, wherever it stands."""
    if isinstance(value, dict):
        return tokens_in(list(value.values()))
    if isinstance(value, list):
        return sum(map(tokens_in, value))
    return len(value.replace(".", " .").split()) if isinstance(value, str) else 0


class Ollama(Upstream):
    """`loaded` names the models in memory. A request for one loads it."""

    upgrade_status = 404

    def __init__(self, window=4096, loaded=()):
        super().__init__()
        self.window = window
        self.loaded = list(loaded)
        self.asked = []
        self.tamper = self._counted

    def respond(self, request):
        self.asked.append(request.path)
        if request.path == "/v1/models":
            names = ("stand-in:latest", "other:7b")
            return json_reply(200, {"data": [{"id": name} for name in names]})
        if request.path == "/api/ps":
            models = [{"name": name, "context_length": self.window} for name in self.loaded]
            return json_reply(200, {"models": models})
        if request.method != "POST":
            return json_reply(404, {"error": "not found"})
        body = json.loads(request.raw)
        self.loaded.append(f"{body['model']}:latest")
        if request.path == "/api/generate":
            return json_reply(200, {"done": True, "done_reason": "load"})
        if request.path == "/v1/chat/completions":
            usage = {"prompt_tokens": self._kept(body, body["messages"]), "completion_tokens": 2}
            choice = {"index": 0, "message": {"content": "Hm."}, "finish_reason": "stop"}
            return json_reply(200, chat.chunk() | {"choices": [choice], "usage": usage})
        return super().respond(request)

    def _kept(self, body, items):
        """The oldest messages go first, and then the start of what is left."""
        for start in range(len(items)):
            system = [item for item in items[:start] if item.get("role") == "system"]
            prompt = [body.get("instructions"), body.get("tools"), system, items[start:]]
            tokens = 5 + tokens_in(prompt)
            if tokens <= self.window:
                return tokens
        return self.window

    def _counted(self, call, events):
        tokens = self._kept(call.body, call.context)
        usage = {"input_tokens": tokens, "output_tokens": 2, "total_tokens": tokens + 2}
        events[-1]["response"]["usage"] = usage
        return events
