"""Turns that rest on an earlier response, where only a rare order of events shows a fault."""

import json

from responses_relay.api.config import Policy
from responses_relay.api.outcome import Usage
from responses_relay.delta.check import TestingCheck as Check
from responses_relay.delta.checkpoints import Delta
from tests.exchange.test_session import FIRST, THIRD, create, follow, name, server, turn
from tests.harness.rig import Rig, output_of
from tests.harness.upstream import thought, user


def last_steps(*messages):
    return [name(command) for _, command in follow(Rig(), [(m, "") for m in messages])[-1]]


def test_one_lane_at_a_time_finds_out_whether_a_socket_server_reads_the_parent():
    started = [
        message
        for lane in ({"stream_id": "x"}, {"stream_id": "y"})
        for message in (
            create("a", **lane),
            *(server(kind, "1", **lane) for kind in ("created", "completed")),
        )
    ]
    first, second = (create("a", "b", stream_id=lane) for lane in "xy")
    echo, no_echo = (server("created", "2", parent, stream_id="x") for parent in ("1", None))
    for reply, expected in ((echo, ["Deliver", "delta"]), (no_echo, ["whole"])):
        assert last_steps(*started, first, second) == []
        assert last_steps(*started, first, second, reply) == expected


def test_a_resend_that_ends_does_not_free_the_place_of_the_turn_that_is_finding_out():
    rig = Rig()
    context, request = rig.services.deltas, rig.exchange({"input": "a"}).request
    delta, servers = Delta(b"", "1", 2, None), context.servers
    refused = Check(context.backoff, b"caller", delta, request, servers, b"model", frozenset())
    refused.replaced(Usage())
    context.servers.begin_test(b"model", object())
    refused.conclude(Usage(), refused=True)
    assert context.servers.is_testing(b"model")


def test_no_delta_rests_on_a_turn_whose_own_parent_may_have_been_ignored():
    for echo, expected in (("1", "delta"), (None, "whole")):
        chained = [*FIRST, (create("b", previous_response_id="1"), ""), *turn("2", echo)]
        assert last_steps(*(message for message, _ in chained), THIRD) == [expected]


def test_local_keeps_an_edit_to_reasoning_that_is_named_by_its_id():
    rig = Rig(store=Policy.LOCAL)
    rig.upstream.model = lambda context: [thought("A secret.")]
    (kept,) = output_of(rig.send({"input": "a"})[1])
    summary = [{"type": "summary_text", "text": "[removed]"}]
    edited = {"type": "reasoning", "id": kept["id"], "summary": summary}
    rig.send({"input": [user("a"), edited, user("b")]})
    context = rig.upstream.calls[-1].context
    assert context[1] == kept | {"summary": summary}
    assert "secret" not in json.dumps(context)
