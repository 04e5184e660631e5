"""A client's socket, as tables: each message, and the steps that it leads to."""

import json

import pytest

from responses_relay.api.caller import Caller
from responses_relay.config.values import Policy
from responses_relay.exchange.commands import Send
from responses_relay.exchange.session import Session
from tests.harness.rig import Rig, at_once
from tests.harness.upstream import said, user

SAID = said("Hello.")


def create(*texts, **fields):
    items = [item for text in texts for item in (user(text), SAID)][:-1]
    return "client", {"type": "response.create", "input": items, **fields}


def server(kind, name, parent=None, tokens=None, **fields):
    response = {"id": name, "previous_response_id": parent, "usage": {"input_tokens": tokens}}
    output = [SAID] if kind == "completed" else []
    return "server", {
        "type": f"response.{kind}",
        "response": response | {"output": output},
    } | fields


def error(**fields):
    return "server", {"type": "error", "error": {"code": "oops"}, **fields}


def turn(name, parent=None, tokens=None):
    events = [server("created", name, parent), server("completed", name, parent, tokens)]
    return list(zip(events, ("Deliver", "Deliver End"), strict=True))


FIRST = [(create("a"), "whole"), *turn("1", None, 10)]
SECOND, THIRD = (create("a", "b"), "delta"), create("a", "b", "c")
INTERRUPT = "client", {"type": "response.interrupt", "response_id": "1"}
TOO_LATE = "server", {"type": "response.interrupt.failed", "response_id": "1"}
TABLES = {
    "a delta": [*FIRST, SECOND, *turn("2", "1")],
    "a refusal": [*FIRST, SECOND, (error(status=400), "whole"), *turn("2"), (THIRD, "delta")],
    "a refusal in two events": [
        *[*FIRST, SECOND, (error(), "whole"), (server("failed", "2"), ""), *turn("3")]
    ],
    "an error in two events": [
        *[FIRST[0], FIRST[1], (error(), "Deliver End"), (server("failed", "1"), "Deliver")]
    ],
    "a rate limit": [*FIRST, SECOND, (error(status_code=429), "Deliver End")],
    "an error of the socket's": [*FIRST, (error(status=400), "Deliver"), (SECOND[0], "whole")],
    "a turn behind a delta waits": [
        *[*FIRST, SECOND, (create("x"), ""), (server("created", "2", "1"), "Deliver whole")]
    ],
    "another lane does not wait": [*FIRST, SECOND, (create("x", stream_id="other"), "whole")],
    "a server that reads the parent unechoed": [
        *[*FIRST, SECOND, *turn("2", None, 30), (THIRD, "delta"), *turn("3", None, 50)]
    ],
    "a server that counts fewer tokens": [*FIRST, SECOND, *turn("2", None, 8), (THIRD, "whole")],
    "a server that stops echoing": [
        *[*FIRST, SECOND, *turn("2", "1"), (THIRD, "delta"), (server("created", "3"), "")],
        *[(server("completed", "3"), "whole"), *turn("4")],
    ],
    "an interrupt that is answered late": [
        *[FIRST[0], FIRST[1], (INTERRUPT, "passes"), FIRST[2], (TOO_LATE, "Deliver")],
        *[SECOND, (TOO_LATE, "Deliver"), *turn("2", "1")],
    ],
    "a message that is not followed": [
        *[*FIRST, (("client", {"type": "response.steer"}), "passes"), (SECOND[0], "whole")]
    ],
}


def follow(rig, table):
    session, given = Session(rig.services, Caller.of("http://upstream:80", "/responses", [])), []
    for (side, message), _ in table:
        data = json.dumps(message).encode()
        if side == "server":
            given.append(at_once(session.from_server(data)))
        else:
            exchange = at_once(session.read(data, rig.config))
            given.append(exchange and at_once(session.start(exchange)))
    return given


def name(command):
    if isinstance(command, Send):
        return "delta" if b"previous_response_id" in command.body else "whole"
    return type(command).__name__


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_each_message_leads_to_its_steps(table):
    given = [
        "passes" if steps is None else " ".join(name(command) for _, command in steps)
        for steps in follow(Rig(), table)
    ]
    assert given == [steps for _, steps in table]


@pytest.mark.parametrize(
    ("between", "steps"),
    [([], ["Postpone"]), ([(("client", {"type": "response.steer"}), "")], ["Deliver", "End"])],
)
def test_a_resent_turn_is_not_repeated_for_an_error_that_may_be_another_messages(between, steps):
    table = [*FIRST, SECOND, *between, (error(status=400), ""), (error(status=429), "")]
    *_, resent, after_busy = follow(Rig(retry=60), table)
    assert [name(command) for _, command in resent] == ["whole"]
    assert [name(command) for _, command in after_busy] == steps


@pytest.mark.parametrize("kind", [{}, {"type": None}, {"type": "Response.Create"}, {"type": 7}])
def test_never_holds_for_a_message_of_any_type(kind):
    message = {"model": "m", "store": True, "input": "a", **kind}
    (((_, send),),) = follow(Rig(store=Policy.NEVER), [(("client", message), "")])
    assert json.loads(send.body) == message | {"store": False}


def test_never_refuses_a_request_that_is_nested():
    message = {"type": "response.create", "response": {"store": True}}
    (steps,) = follow(Rig(store=Policy.NEVER), [(("client", message), "")])
    assert [name(command) for _, command in steps] == ["Answer", "End"]
