"""Serving a recording's first replies whatever is asked, and knowing which were never served."""

import pytest

from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.replay.matching import Matcher
from tests.harness.upstream import user
from tests.replay.test_matching import asking, loop_turn, matcher_of, served


def first(until, recorded):
    matcher = Matcher(recorded.__getitem__, (), False, until)
    for name, asked in recorded.items():
        matcher.add(name, asked, name)
    matcher.end_recording()
    return matcher


@pytest.mark.parametrize("style", ["calling", "talking", "chained", "shown an example"])
@pytest.mark.parametrize("until", [0, 2, 3, 9])
def test_the_first_replies_are_served_whatever_has_changed(style, until):
    steps = ["a1", "a2", "a3"]
    matcher = first(until, {step: loop_turn(style, step, "old") for step in steps})
    for step in steps[:until]:
        assert not matcher.is_spent
        match = matcher.match(loop_turn(style, step, "new"))
        assert (match.source, '"new"' in match.difference) == (step, True)
    assert (matcher.is_spent, matcher.turns, matcher.unused()) == (True, 3, [])
    assert served(matcher, loop_turn(style, "a1", "old")) is None


def test_requests_that_resemble_none_get_the_replies_in_recorded_order():
    matcher = first(3, {step: loop_turn("calling", step, "old") for step in ("a1", "a2", "b1")})
    assert [served(matcher, asking(user(text))) for text in "xyz"] == ["a1", "a2", "b1"]


def test_loops_that_run_side_by_side_keep_their_own_replies():
    matcher = first(4, {s: loop_turn("calling", s, "old") for s in ("a1", "b1", "a2", "b2")})
    live = ["a1", "a2", "b1", "b2"]
    assert [served(matcher, loop_turn("calling", step, "new")) for step in live] == live


def test_only_requests_to_a_model_are_counted():
    def embed(text):
        return ParsedRequest("POST /v1/embeddings", {"input": text})

    matcher = first(1, {"e1": embed("a"), "t1": asking(), "t2": asking(), "e2": embed("b")})
    live = [embed("b"), embed("b"), asking(), embed("a")]
    assert [served(matcher, asked) for asked in live] == ["e1", None, "t1", None]


@pytest.mark.parametrize(
    ("live", "words"),
    [
        (asking(model="new", stream=True), "stream is true"),
        (ParsedRequest("POST /v1/chat/completions", {}), "chat/completions"),
    ],
)
def test_a_reply_in_another_form_is_not_served(live, words):
    matcher = first(1, {"a": asking(model="old")})
    assert words in matcher.match(live).difference
    assert matcher.unused() == ["a"]


@pytest.mark.parametrize("in_order", [False, True])
def test_replies_that_were_never_served_are_unused(in_order):
    a, b = asking(user("a")), asking(user("b"))
    matcher = matcher_of({"a1": a, "b": b, "a2": a}, in_order)
    assert (served(matcher, a), matcher.unused()) == ("a1", ["b", "a2"])
    assert (served(matcher, a), matcher.unused(), matcher.is_spent) == ("a2", ["b"], False)
