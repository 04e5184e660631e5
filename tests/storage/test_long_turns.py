"""A long list of items is kept in parts, and nobody can tell."""

import json

import pytest

from responses_relay.api.caller import Caller
from responses_relay.api.endpoints import stored_response_at
from responses_relay.config.values import Policy
from responses_relay.storage import parts
from responses_relay.storage.local import Conversations
from responses_relay.storage.state.interface import Retention
from tests.harness.rig import Rig, at_once, response_of

CALLER = Caller.of("http://upstream:80", "/responses", [("authorization", "key")])


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr(parts, "PART_ITEMS", 3)
    return Rig(store=Policy.LOCAL)


def said(count, roles=("user",), stem="m"):
    return [
        {"id": f"{stem}{n}", "role": roles[n % len(roles)], "content": f"é{n}"}
        for n in range(count)
    ]


def send(rig, items, **fields):
    report, shown = rig.send({"model": "m", "input": items, **fields})
    return report, response_of(shown)["id"]


def ask(rig, method, path):
    target = stored_response_at(f"/responses/{path}")
    return json.loads(at_once(rig.services.local.serve(CALLER, method, target, {"order": "asc"})))


def turns(rig):
    return [entry.turn for entry in rig.services.local.guard.state._turns.values()]


@pytest.mark.parametrize("count", [3, 9, 11])
@pytest.mark.parametrize("roles", [("user",), ("user", "assistant")])
def test_its_items_are_continued_listed_named_and_deleted_as_one_turns(rig, count, roles):
    items, more = said(count, roles), said(7, stem="n")
    _, first = send(rig, items)
    _, second = send(rig, more, previous_response_id=first)
    assert max(len(json.loads(turn.input)) for turn in turns(rig)) == 3

    listed = [item["id"] for item in ask(rig, "GET", f"{second}/input_items")["data"]]
    assert listed[:count] + listed[-7:] == [item["id"] for item in items + more]
    named = rig.admitted({"input": [{"id": "n0"}], "previous_response_id": second}).request.items()
    assert (named[:count], named[count + 1 : count + 8], named[-1]) == (items, more, more[0])
    assert rig.admitted({"input": [{"id": "m1"}]}).request.items() == [items[1]]

    assert all(ask(rig, "DELETE", name)["deleted"] for name in (second, first))
    assert turns(rig) == []


@pytest.mark.parametrize("room", [2000, 4000, 4500])
def test_one_that_does_not_fit_leaves_no_part_behind(rig, room, caplog):
    rig.services.local = Conversations(rig.services.local.guard, Retention(10**6, room))
    report, _ = send(rig, said(19))
    assert (report.kept, turns(rig)) == (False, [])
    assert "larger than relay_local_size" in caplog.text
