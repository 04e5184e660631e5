"""The state machine, as tables: the events that an attempt receives, and the commands for each."""

import json

import pytest

from responses_relay.api.events import Ended, Event, Filler, Head, Lost, Transport, Unread, Whole
from responses_relay.api.outcome import Cut
from responses_relay.delta.plan import Socket
from responses_relay.exchange.attempt import first_attempt, save
from responses_relay.exchange.commands import Deliver, Resend, Save
from responses_relay.exchange.states import TABLE, Sign, Stage
from tests.harness.rig import Rig, at_once
from tests.harness.upstream import said, user

SAID = said("Hello.")


def response(name, parent="first", tokens=30):
    usage = {"input_tokens": tokens}
    return {"id": name, "previous_response_id": parent, "store": True, "usage": usage}


def event(kind, **fields):
    return Event.read(json.dumps({"type": kind, **fields}).encode())


def whole(status, body):
    return Whole(status, json.dumps(body).encode())


DONE = {"status": "completed", "output": [SAID]}
CREATED, UNECHOED = (event("response.created", response=response("r", p)) for p in ("first", None))
COMPLETED = event("response.completed", response=response("r") | DONE)
FAILED = event("response.failed", response=response("r") | {"error": {"code": "invalid_image"}})
TEXT, PING, HEAD = event("response.output_text.delta"), Filler(b":\n\n"), Head(200)
ERROR, LEFT = event("error", code="server_error"), Ended(Cut.CLIENT_LEFT)
FINISH, REPLACE = "Save Deliver End", "Save Resend"


def started(transport, delta):
    rig, socket = Rig(), None if transport is Transport.HTTP else Socket()
    attempt, _ = first_attempt(rig.services, rig.admitted({"input": "a"}), transport, socket)
    first = event("response.completed", response=response("first", None, 10) | DONE)
    for command in attempt.receive(first):
        if isinstance(command, Save):
            at_once(save(rig.services, command))
    admitted = rig.admitted({"input": [user("a"), *([SAID] if delta else []), user("b")]})
    socket = socket and Socket(checkpoints=command.checkpoints)
    attempt, send = first_attempt(rig.services, admitted, transport, socket)
    assert (b"previous_response_id" in send.body) is delta
    return attempt


def check(attempt, steps):
    given = [" ".join(type(c).__name__ for c in attempt.receive(event)) for event, _ in steps]
    assert given == [commands for _, commands in steps]


@pytest.mark.parametrize(
    "steps",
    [
        [
            (HEAD, "Hold"),
            (PING, "Hold"),
            (CREATED, "Deliver"),
            (PING, "Deliver"),
            (COMPLETED, FINISH),
        ],
        [(Head(504), "Hold"), (whole(504, {"error": "Timed out."}), FINISH)],
        [(event("response.metadata"), "Hold"), (event("keepalive"), "Hold"), (UNECHOED, REPLACE)],
        [(HEAD, "Hold"), (ERROR, REPLACE), (FAILED, "")],
        [(Head(400), REPLACE)],
        [(Head(502), REPLACE)],
        [(Head(502, begun=True), "Deliver"), (whole(502, {}), FINISH)],
        [(Head(429), "Hold"), (whole(429, {"error": "Slow down."}), FINISH)],
        [(Head(403), "Hold"), (whole(403, {"error": "first is not yours."}), REPLACE)],
        [(whole(401, {"error": {"param": "previous_response_id"}}), REPLACE)],
        [(whole(200, response("r") | DONE), FINISH)],
        [(whole(200, response("r", tokens=5) | DONE), REPLACE)],
        [(Whole(200, None), REPLACE)],
        [(Unread(oversized=True), REPLACE)],
        [(PING, "Hold"), (Ended(Cut.BETWEEN_EVENTS, clean=True), REPLACE)],
        [(Ended(Cut.BETWEEN_EVENTS), "Save End")],
        [(CREATED, "Deliver"), (ERROR, FINISH), (FAILED, "Save Deliver"), (LEFT, "")],
        [(CREATED, "Deliver"), (LEFT, "Save End"), (TEXT, "Deliver")],
    ],
)
def test_a_delta_over_http(steps):
    check(started(Transport.HTTP, delta=True), steps)


@pytest.mark.parametrize(
    ("transport", "delta", "steps"),
    [
        ("http", False, [(Head(500), "Deliver"), (whole(500, {}), "Deliver End")]),
        ("http", False, [(HEAD, "Deliver"), (UNECHOED, "Deliver"), (COMPLETED, FINISH)]),
        ("bridged", False, [(Lost(), "Resend")]),
        ("bridged", False, [(CREATED, "Deliver"), (Lost(), "")]),
        ("bridged", True, [(Lost(), "Resend")]),
        ("bridged", True, [(UNECHOED, "Deliver"), (TEXT, "Deliver")]),
        ("bridged", True, [(event("response.created", response=response("r", "other")), "Resend")]),
        ("socket", True, [(event("error", status=504), "Deliver End")]),
        ("bridged", True, [(PING, "Hold"), (event("error", status=504), "Deliver End")]),
        ("socket", True, [(event("error", status_code=429), "Deliver End")]),
        ("socket", True, [(event("error", status=500), "Resend")]),
        ("socket", True, [(Unread(True), ""), (TEXT, ""), (ERROR, "Resend")]),
        ("socket", True, [(CREATED, "Deliver"), (event("error", status=400), "Deliver End")]),
    ],
)
def test_other_attempts(transport, delta, steps):
    check(started(Transport(transport), delta), steps)


def test_no_row_delivers_a_response_and_can_still_resend():
    may_resend = {s for s, row in TABLE.items() if any(Resend in c for _, c in row.values())}
    assert TABLE.keys() == set(Stage)
    for row in TABLE.values():
        for sign, (state, commands) in row.items():
            assert not (Deliver in commands and sign is not Sign.FILLER and state in may_resend)
            assert Save not in commands[1:]
