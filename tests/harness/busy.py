"""Stand-ins that turn some requests away as busy, in each of the ways that real servers do."""

import itertools
import json
import time

from tests.harness import chat
from tests.harness.server import Reply
from tests.harness.upstream import SSE, Upstream, json_reply

OVERLOADED = {
    "type": "service_unavailable_error",
    "code": "server_is_overloaded",
    "message": "We are at capacity.",
}
LIMITED = {"type": "requests", "code": "rate_limit_exceeded", "message": "Slow down."}
_numbers = itertools.count(1)


def status(number, problem=None, headers=None):
    """An HTTP error, or a socket's error frame."""
    problem = problem or (LIMITED if number == 429 else OVERLOADED)
    return [{"type": "error", "status": number, "error": problem, "headers": headers or {}}]


def failure(*between, problem=OVERLOADED, error_first=False):
    """A response that begins, has these parts, and fails."""
    response = {"id": f"resp_busy_{next(_numbers)}", "status": "in_progress", "output": []}
    opening = [{"type": f"response.{k}", "response": response} for k in ("created", "in_progress")]
    error = [{"type": "error", "error": problem}] if error_first else []
    failed = response | {"status": "failed", "error": problem}
    return [*opening, *between, *error, {"type": "response.failed", "response": failed}]


WAYS = {
    "429": lambda: status(429),
    "503": lambda: status(503),
    "529": lambda: status(529, {"type": "overloaded_error", "message": "Overloaded"}),
    "failed": failure,
    "error, then failed": lambda: failure(error_first=True),
    "bare error": lambda: [{"type": "error", "error": OVERLOADED}],
}


def every_third(ways):
    """A schedule that turns every third request away, in each of these ways by turns."""
    return (each for way in itertools.cycle(ways) for each in (None, None, way()))


class BusyUpstream(Upstream):
    """Each request takes the next of `schedule`: the events that turn it away, or None."""

    def __init__(self, schedule=(), **options):
        super().__init__(**options)
        self.schedule = iter(schedule)
        self.times = []
        self.turned_away = 0
        self._headers = {}

    @property
    def runs(self):
        return [call for call in self.calls if call.context is not None]

    def events_for(self, call, remembered):
        self.times.append(time.time())
        events = next(self.schedule, None)
        self._headers = events[0].get("headers", {}) if events else {}
        if events is None:
            return super().events_for(call, remembered)
        self.turned_away += 1
        if "response" in events[0]:
            events[0]["response"]["previous_response_id"] = call.parent
        return events

    def respond(self, request):
        reply = super().respond(request)
        if isinstance(reply, Reply):
            reply.headers = reply.headers | self._headers
        return reply


def chat_status(number):
    return json_reply(number, {"error": LIMITED if number == 429 else OVERLOADED})


def chat_failure(*before):
    return Reply(200, SSE, [chat.sse(*before, {"error": OVERLOADED | {"code": 503}})])


CHAT_WAYS = {
    "429": lambda: chat_status(429),
    "503": lambda: chat_status(503),
    "first event": chat_failure,
    "after the role": lambda: chat_failure(chat.chunk(role="assistant", content="")),
}


class BusyChatServer(chat.ChatServer):
    """Each chat request takes the next of `schedule`: the reply that turns it away, or None."""

    def __init__(self, schedule=()):
        super().__init__()
        self.schedule = iter(schedule)
        self.turned_away = 0

    def respond(self, request):
        refusal = request.path.endswith("/chat/completions") and next(self.schedule, None)
        if not refusal:
            return super().respond(request)
        assert json.loads(request.raw)["messages"]
        self.turned_away += 1
        return refusal
