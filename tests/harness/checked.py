"""A stand-in for `check` to find out about. It has both APIs, and counts tokens by their bytes."""

import json

from tests.harness import chat
from tests.harness.upstream import Upstream, json_reply, said, thought


def tokens_in(*parts):
    return len(json.dumps(parts)) // 4


class Checked(Upstream):
    """
    `sees(call, item)` says whether an item of a delta's parent reaches the model, and
    `offers(tool)` whether a tool does. `count(tokens)` gives the number to report, or None.
    `intercept(request, body)` may give a reply in place of the usual one.
    """

    def __init__(self, *arguments, **changes):
        super().__init__(*arguments)
        self.requests = []
        self.models = [{"id": "m", "context_length": 32768}]
        self.apis = ("/v1/responses", "/v1/chat/completions")
        self.model = lambda context: [thought(), said("Hm.")]
        self.sees = lambda call, item: True
        self.offers = lambda tool: True
        self.count = lambda tokens: tokens
        self.intercept = lambda request, body: None
        self.tamper = self._counted
        vars(self).update(changes)

    @property
    def spent(self):
        on_sockets = [call for call in self.calls if call.socket]
        return len(self.requests) + len(self.upgrades) + len(on_sockets)

    def respond(self, request):
        self.requests.append(request)
        path = request.path.partition("?")[0]
        body = json.loads(request.raw or "{}")
        reply = self.intercept(request, body)
        if reply:
            return reply
        if path == "/v1/models":
            return json_reply(200, {"data": self.models})
        if request.method == "DELETE":
            del self.stored[request.headers.get("authorization"), path.rpartition("/")[2]]
            return json_reply(200, {"deleted": True})
        if path not in self.apis:
            return json_reply(404, {"detail": "Not Found"})
        if body["model"] not in ("m", "n"):
            return json_reply(404, {"error": {"message": f"{body['model']} does not exist."}})
        if path == "/v1/responses":
            return super().respond(request)
        usage = {"prompt_tokens": self._tokens(body["messages"], body)}
        choice = {"index": 0, "message": {"content": "Hm."}, "finish_reason": "stop"}
        return json_reply(200, chat.chunk() | {"choices": [choice], "usage": usage})

    def _tokens(self, items, body):
        return self.count(tokens_in(items, list(filter(self.offers, body.get("tools", [])))))

    def _counted(self, call, events):
        new = call.body["input"]
        earlier = [item for item in call.context[: -len(new)] if self.sees(call, item)]
        tokens = self._tokens(earlier + new, call.body)
        response = events[-1]["response"]
        response["usage"]["input_tokens"] = tokens
        if tokens is None:
            del response["usage"]
        return events
