"""A stand-in for `check` to find out about. It has both APIs, and counts tokens by their bytes."""

import json
from dataclasses import dataclass

from tests.harness import chat
from tests.harness.upstream import Upstream, json_reply, said, thought


def tokens_in(*parts):
    return len(json.dumps(parts)) // 4


@dataclass(frozen=True)
class Held:
    """An item of a delta's history."""

    item: dict
    place: int
    turns_back: int
    made: bool
    """By the model. Otherwise the server was sent it."""
    on_socket: bool

    @property
    def kind(self):
        return self.item.get("role") or self.item["type"]


class Checked(Upstream):
    """
    `recalls(held)` gives what reaches the model of an item in a delta's history, or None.
    `template(items)` gives what any prompt holds of its items, and `offers(tool)` says whether it
    holds a tool. `count(tokens)` gives the number to report, or None.
    `intercept(request, body)` may give a reply in place of the usual one.
    """

    def __init__(self, *arguments, **changes):
        super().__init__(*arguments)
        self.requests = []
        self.models = [{"id": "m", "context_length": 32768}]
        self.apis = ("/v1/responses", "/v1/chat/completions")
        self.model = lambda context: [thought(), said("Hm.")]
        self.recalls = lambda held: held.item
        self.template = lambda items: items
        self._origins = {}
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
        tools = list(filter(self.offers, body.get("tools", [])))
        return self.count(tokens_in(body.get("instructions"), self.template(items), tools))

    def _counted(self, call, events):
        new = call.body["input"]
        response = events[-1]["response"]
        origins = self._origins[call.parent] if len(call.context) > len(new) else []
        turn = origins[-1][0] + 1 if origins else 0
        held = [
            Held(call.context[place], place, turn - since, made, bool(call.socket))
            for place, (since, made) in enumerate(origins)
        ]
        added = [(turn, False)] * len(new) + [(turn, True)] * len(response["output"])
        self._origins[response["id"]] = origins + added
        tokens = self._tokens([*filter(None, map(self.recalls, held)), *new], call.body)
        response["usage"]["input_tokens"] = tokens
        if tokens is None:
            del response["usage"]
        return events
