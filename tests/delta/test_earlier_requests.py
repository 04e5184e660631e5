"""Why a request that edits a history which the relay has just seen goes whole."""

import pytest

from tests.harness.rig import Rig, output_of
from tests.harness.upstream import said, user


def conversation(rig, turns):
    items = []
    for turn in range(turns):
        items.append(user(f"Question {turn}."))
        items += output_of(rig.send({"model": "m", "input": items})[1])
    return items


@pytest.mark.parametrize("sent", [3, 5, 7], ids=["an old turn", "the last turn", "the next turn"])
@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda items: {"input": [user("Another."), *items[1:]]}, "item 1 differs"),
        (lambda items: {"input": items[1:]}, "item 1 differs"),
        (lambda items: {"input": [items[0], said("Another."), *items[2:]]}, "item 2 differs"),
        (lambda items: {"model": "other"}, "model changed"),
    ],
    ids=["first message", "first message deleted", "reply", "setting"],
)
def test_an_edit_is_named_each_time_that_it_is_sent(sent, edit, reason):
    rig = Rig()
    items = [*conversation(rig, 3), user("More.")][:sent]
    body = {"model": "m", "input": items} | edit(items)
    assert [rig.send(body)[0].reason for _ in range(2)] == [reason, reason]


def test_another_callers_turns_were_not_seen():
    rig = Rig()
    body = {"model": "m", "input": [user("Another."), *conversation(rig, 2)[1:], user("More.")]}
    for _ in range(2):
        assert "were not seen" in rig.send(body, key="other")[0].reason
