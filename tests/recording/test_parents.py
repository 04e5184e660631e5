"""A request that names a parent gets its conversation in place of the id."""

from responses_relay.recording.parents import Parents
from responses_relay.recording.parsed_request import ParsedRequest
from tests.harness.upstream import said, user


def sent(text, parent=None):
    return ParsedRequest("POST /responses", {"input": [user(text)], "previous_response_id": parent})


def test_each_fork_has_its_own_conversation_and_knows_the_replies_in_it():
    parents, replies = Parents(), {name: said(name) for name in "abc"}
    for name, parent in [("a", None), ("b", "a"), ("c", "a")]:
        parents.add(name, sent(name, parent), [replies[name]])
    for name in "bc":
        whole = parents.expand(sent("next", name))
        items = [user("a"), replies["a"], user(name), replies[name], user("next")]
        assert (whole.body, whole.supplied) == ({"input": items}, {1, 3})


def test_a_request_with_an_unknown_parent_stays_as_it_is():
    request = sent("next", "unknown")
    assert Parents().expand(request) is request


def test_old_parents_are_forgotten_but_a_long_conversation_stays_whole():
    parents, text = Parents(), "tide " * 1000
    for turn in range(5000):
        parents.add(str(turn), sent(text, str(turn - 1)), [])
    assert "0" not in parents
    assert len(parents.expand(sent("next", "4999")).items) == 5001
