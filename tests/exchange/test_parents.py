"""Turns that rest on an earlier response, where only a rare order of events shows a fault."""

import json

from responses_relay.config.values import Policy
from tests.exchange.test_session import FIRST, THIRD, create, follow, name, turn
from tests.harness.rig import Rig, output_of
from tests.harness.upstream import thought, user


def last_steps(*messages):
    return [name(command) for _, command in follow(Rig(), [(m, "") for m in messages])[-1]]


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
