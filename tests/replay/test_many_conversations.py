"""Replay and `diff` find what a full search would, and compare no more as a recording grows."""

from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from responses_relay.compare.comparison import compare
from responses_relay.recording import files
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.recording.turns import turns_in
from responses_relay.replay import difference
from responses_relay.replay.matching import Matcher
from responses_relay.replay.nearest import Candidates, Features
from responses_relay.replay.normalised_request import Normaliser
from responses_relay.replay.request_digest import RequestDigest
from responses_relay.replay.volatile import RunNames
from tests.harness.recorded import Recording
from tests.harness.upstream import called, result, user


def digest(route, fields, texts):
    parsed = ParsedRequest(route, {**fields, "input": [user(text) for text in texts]})
    return RequestDigest.of(parsed, Normaliser(()).normalise(parsed, RunNames()), None)


DIGESTS = st.builds(
    digest,
    st.sampled_from(["POST /responses"] * 4 + ["POST /responses/compact", "GET /files/a"]),
    st.dictionaries(st.sampled_from(["model", "top_p"]), st.integers(0, 2)),
    st.lists(st.sampled_from("aaaabcd"), max_size=3),
)


@given(st.lists(st.tuples(DIGESTS, st.booleans()), min_size=8, max_size=25), DIGESTS)
def test_the_nearest_is_the_first_that_a_full_search_finds(recorded, live):
    candidates = Candidates(Features([entry for entry, _ in recorded]))
    for rank, (entry, is_used) in enumerate(recorded):
        candidates.add(entry, rank)
        if is_used:
            candidates.remove(entry)
    left = [entry for entry, is_used in recorded if not is_used]
    assert candidates.nearest(live) is max(left, key=live.likeness, default=None)


def opening(number, model):
    return ParsedRequest("POST /responses", {"model": model, "input": [user(f"Job {number}.")]})


@pytest.mark.parametrize(("in_order", "until"), [(True, None), (False, 999), (False, None)])
def test_a_changed_request_is_compared_with_few_of_many_conversations(in_order, until):
    matcher = Matcher(lambda number: opening(number, "old"), (), in_order, until)
    for number in range(200):
        matcher.add(number, opening(number, "old"), None)
    matcher.end_recording()
    likeness = RequestDigest.likeness
    with mock.patch.object(RequestDigest, "likeness", autospec=True, side_effect=likeness) as spy:
        found = matcher.match(opening(150, "new"))
    assert (found.source if in_order or until else found.nearest) == 150
    assert spy.call_count <= 2


def chain(path, outputs):
    recording, sent, parent = Recording(path), [user("Go.")], {}
    for output in outputs:
        call = called("tide")
        parent = {"previous_response_id": recording.turn(sent, output=[call], **parent)["id"]}
        sent = [result(call, output)]
    return lambda: (turn for flow in files.read(path) for turn in turns_in(flow))


def test_diff_compares_each_item_of_a_chain_once_and_finds_a_late_change(tmp_path):
    first = chain(tmp_path / "a.flows", ["Same."] * 30)
    second = chain(tmp_path / "b.flows", ["Same."] * 28 + ["Other.", "Same."])
    with mock.patch.object(difference, "ItemPair", wraps=difference.ItemPair) as pairs:
        parting = compare(first, second).turns.requests
    assert (parting.number, parting.places[0].path) == (30, "input[58].output")
    assert pairs.call_count < 4 * 30
