"""A stateful stand-in for a Responses server. It rebuilds the context that a model would see."""

import asyncio
import contextlib
import hashlib
import itertools
import json
from dataclasses import dataclass

from mitmproxy.net import encoding

from tests.harness.server import RESET, Reply, Request, Server, play

JSON = {"content-type": "application/json"}
SSE = {"content-type": "text/event-stream"}
_numbers = itertools.count(1)


def user(text):
    return {"role": "user", "content": text}


def said(text):
    part = {"type": "output_text", "text": text, "annotations": []}
    head = {"type": "message", "id": f"msg_{next(_numbers)}", "status": "completed"}
    return {**head, "role": "assistant", "content": [part]}


def thought(text="Thinking."):
    number = next(_numbers)
    head = {"type": "reasoning", "id": f"rs_{number}", "encrypted_content": f"sealed{number}"}
    return {**head, "summary": [{"type": "summary_text", "text": text}]}


def called(name, **arguments):
    number = next(_numbers)
    head = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
    return {**head, "name": name, "arguments": json.dumps(arguments), "status": "completed"}


def result(call, output):
    return {"type": "function_call_output", "call_id": call["call_id"], "output": output}


def seen(items):
    """What a model reads of these items. Written apart from the relay's rules, to check them."""

    def read(item):
        match item.get("type", "message"):
            case "message":
                content = item["content"]
                texts = [content] if isinstance(content, str) else [p["text"] for p in content]
                return [item["role"], texts]
            case "function_call":
                return [item["call_id"], item["name"], json.loads(item["arguments"])]
            case "function_call_output":
                return [item["call_id"], item["output"]]
        return [item["type"], item.get("id")]

    return [read(item) for item in items]


def fingerprint(items):
    return hashlib.sha256(json.dumps(seen(items), sort_keys=True).encode()).hexdigest()[:16]


def listed(body):
    items = body.get("input", [])
    return [user(items)] if isinstance(items, str) else items


def is_reference(item):
    return isinstance(item, dict) and item.get("type") == "item_reference"


def event_bytes(event):
    data = json.dumps(event, ensure_ascii=False, separators=(",", ":"))
    return data.encode(errors="backslashreplace")


def sse(events):
    """Parts for a `Reply`. What is not a dict passes as it is."""
    return [
        b"event: %b\ndata: %b\n\n" % (e.get("type", "message").encode(), event_bytes(e))
        if isinstance(e, dict)
        else e
        for e in events
    ]


def json_reply(status, body):
    raw = json.dumps(body).encode()
    return Reply(status, {**JSON, "content-length": str(len(raw))}, [raw])


def error(status, code="bad", message="It went wrong."):
    """As a socket's error frame. Over HTTP it becomes that status."""
    return {"type": "error", "status": status, "error": {"code": code, "message": message}}


def failing(code="upstream_error", message="The gateway gave up.", keep_items=False):
    """A `tamper` that ends each turn with `response.failed`."""

    def tamper(call, events):
        failure = {"status": "failed", "output": [], "error": {"code": code, "message": message}}
        last = {"type": "response.failed", "response": events[-1]["response"] | failure}
        return [*(events[:-1] if keep_items else events[:1]), last]

    return tamper


@dataclass
class Call:
    request: Request
    body: dict | None
    size: int
    socket: object = None
    context: list | None = None
    """What the model saw. None if the request was turned down."""

    @property
    def parent(self):
        return self.body.get("previous_response_id")


class Upstream(Server):
    """
    `refuse` says how a request with a parent is mishandled: "400", "404" (an error event if
    streamed), "ignore" (answered without the history), or "forget" (echoed, yet without it).
    Unless it `echoes`, it honours a parent without naming it, as OGX does on a socket.
    `tamper(call, events)` may give other events, a `Reply`, or RESET.
    """

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.calls = []
        self.stored = {}
        self.stores = self.echoes = True
        self.items = {}
        self.refuse = None
        self.model = lambda context: [said(fingerprint(context))]
        self.tamper = lambda call, events: events

    @property
    def deltas(self):
        return sum(bool(call.parent and call.context) for call in self.calls if call.body)

    def refusal(self, call):
        return self.refuse

    def events_for(self, call, remembered):
        body, key = call.body, call.request.headers.get("authorization")
        parent, earlier = call.parent, []
        refuse = self.refusal(call) if parent else None
        if parent and refuse not in ("ignore", "forget"):
            earlier = remembered.get(parent, self.stored.get((key, parent)))
            if refuse == "404" and (call.socket or body.get("stream")):
                return [{"type": "error", "code": "404", "message": "No such response."}]
            if refuse or earlier is None:
                return [error(int(refuse or 400), "previous_response_not_found")]
        call.context = earlier + [
            self.items.get(item["id"], item) if is_reference(item) else item
            for item in listed(body)
        ]
        output = [] if body.get("generate") is False else self.model(call.context)
        response = {
            "id": f"resp_{next(_numbers)}",
            "object": "response",
            "created_at": 1,
            "model": body.get("model"),
            "status": "in_progress",
            "previous_response_id": parent if self.echoes and refuse != "ignore" else None,
            "store": self.stores and body.get("store") is not False,
            "output": [],
        }
        if response["store"]:
            self.items |= {item.get("id"): item for item in output}
            self.stored[key, response["id"]] = call.context + output
        remembered.clear()
        remembered[response["id"]] = call.context + output
        usage = {
            "input_tokens": 10 * len(call.context),
            "input_tokens_details": {"cached_tokens": 10 * len(earlier)},
            "output_tokens": 5,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 10 * len(call.context) + 5,
        }
        events = [{"type": "response.created", "response": response}]
        for index, item in enumerate(output):
            where = {"output_index": index}
            events.append({"type": "response.output_item.added", **where, "item": item})
            if item["type"] == "message" and "text" in item["content"][0]:
                piece = {"item_id": item["id"], "delta": item["content"][0]["text"]}
                events.append({"type": "response.output_text.delta", **where, **piece})
            events.append({"type": "response.output_item.done", **where, "item": item})
        final = response | {"status": "completed", "output": output, "usage": usage}
        return self.tamper(call, [*events, {"type": "response.completed", "response": final}])

    def _note(self, request, raw, coding="identity", socket=None):
        call = Call(request, None, len(raw), socket)
        self.calls.append(call)
        with contextlib.suppress(ValueError, RecursionError):
            if len(raw) < 50_000_000 and "x-unread" not in request.headers:
                call.body = json.loads(encoding.decode(raw, coding))
        return call

    def respond(self, request):
        if request.method != "POST":
            self.calls.append(Call(request, {}, 0))
            return json_reply(200, {"object": "list", "data": []})
        call = self._note(request, request.raw, request.headers.get("content-encoding", "identity"))
        if not isinstance(call.body, dict):
            return json_reply(400, {"error": {"message": "The upstream cannot parse this."}})
        events = self.events_for(call, {})
        if not isinstance(events, list):
            return events
        if isinstance(events[0], dict) and "status" in events[0]:
            return json_reply(events[0]["status"], {"error": events[0]["error"]})
        if call.body.get("stream"):
            return Reply(200, SSE, sse(events))
        if RESET in events:
            return RESET
        reply = json_reply(200, events[-1].get("response", events[-1]))
        reply.parts[:0] = [part for part in events if not isinstance(part, dict | bytes)]
        return reply

    async def on_message(self, socket, data):
        if socket.writer.is_closing():  # It was read before the close, and cannot be answered.
            return
        call = self._note(socket.request, data, socket=socket)
        if not isinstance(call.body, dict) or call.body.get("type") != "response.create":
            return
        lane = call.body.get("stream_id")
        route = {} if lane is None else {"stream_id": lane}
        async with socket.lanes.setdefault(lane, asyncio.Lock()):
            remembered = socket.latest.setdefault(lane, {})
            events = self.events_for(call, remembered)
            events = [RESET] if events is RESET else events
            if not (isinstance(events[-1], dict) and events[-1]["type"] == "response.completed"):
                remembered.clear()
            parts = [event_bytes(e | route) if isinstance(e, dict) else e for e in events]
            with contextlib.suppress(OSError):
                if not await play(parts, socket.send):
                    socket.close()


def tool_loop(steps, tool="exec_command", arguments=lambda step: {"cmd": f"echo step {step}"}):
    """A model that thinks and calls a tool `steps` times, then answers."""

    def model(context):
        done = sum(item.get("type") == "function_call_output" for item in context)
        if done >= steps:
            return [thought("That is all of it."), said(f"Finished after {done} steps.")]
        return [thought(f"Step {done + 1} is next."), called(tool, **arguments(done + 1))]

    return model
