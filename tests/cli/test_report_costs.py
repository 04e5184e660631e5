"""`report` puts the dearest first, says what a figure leaves out, and names every failure."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from responses_relay.usage.spend import Spend, leading
from responses_relay.views.report.lists import Located
from tests.harness import costly
from tests.harness.recorded import Recording, usage


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "run.flows")


def lines_of(recording):
    return [" ".join(line.split()) for line in recording.report().splitlines()]


def test_a_late_output_that_cost_the_most_comes_first(recording):
    costly.late_output(recording)
    outputs = recording.conversations()[0]["large_outputs"]
    assert outputs[0]["command"] == "cat 39.log"
    assert outputs[0]["input_tokens"] < outputs[-1]["input_tokens"]
    assert re.search(r"large outputs .* in turn 41: .*\n.*cat 39.log", recording.report())


def test_the_dearest_break_comes_first_however_many_lost_more_tokens(recording):
    costly.late_break(recording, breaks=55)
    lines = lines_of(recording)
    breaks = [line for line in lines if line.startswith("cache break ")]
    assert breaks[0].startswith("cache break turn 56: model")
    assert lines[lines.index(breaks[0]) + 1] == f"which cost ${recording.breaks()[56]['cost']:.4f}"
    assert len(breaks) == 50


SPENDS = st.builds(Spend.on, st.integers(1, 10**6), st.none() | st.floats(0, 100))


@given(st.lists(SPENDS, min_size=1, max_size=12), st.integers(1, 4))
def test_a_list_that_is_cut_keeps_its_dearest_and_its_largest(spends, most):
    kept = [one.spend for one in leading([Located(1, 1, None, one) for one in spends], most)]
    assert max(one.tokens for one in kept) == max(one.tokens for one in spends)
    assert max(one.cost or 0 for one in kept) == max(one.cost or 0 for one in spends)
    assert len(kept) <= most + 2


def test_the_cost_of_output_is_given_apart(recording):
    costly.long_answer(recording)
    assert {"input cost $0.0300", "output cost $1.44"} <= set(lines_of(recording))
    (conversation,) = recording.conversations()
    assert conversation["output_cost"] == conversation["turns"][0]["output_cost"]
    assert conversation["output_cost"] == pytest.approx(1.44)


@pytest.mark.parametrize("run", [costly.partly_unpriced, costly.partly_uncounted])
def test_sources_that_leave_a_turn_out_say_at_least(recording, run):
    run(recording)
    assert re.search(r"\d+%  [\d,]+  user, at least \$0\.0", recording.report())
    assert recording.conversations()[0]["sources_are_partial"]


def test_tokens_that_leave_a_turn_out_say_so_and_whole_figures_do_not(recording):
    recording.turn("Alone.", usage(500))
    assert not re.search("at least|or more", recording.report())
    assert not recording.conversations()[0]["sources_are_partial"]
    costly.partly_uncounted(recording)
    lines = lines_of(recording)
    assert {"input tokens 2,500 or more (0 cached)", "output tokens 20 or more"} <= set(lines)


def test_fees_and_estimates_have_lines_of_their_own(recording):
    costly.searches(recording)
    assert {
        "cost $0.1080 or more (list-price estimate)",
        "output cost $0.0030",
        "search fees $0.1000",
        "left out 1 call of code_interpreter (fee not known)",
    } <= set(lines_of(recording))
    costly.partly_uncounted(recording)
    assert re.search(r"cost +about \$.*\n(.*\n)+ +includes +\$.* estimated", recording.report())
    total = json.loads(recording.report("--json"))["total"]
    assert (total["fees"], total["estimated_replies"]) == (pytest.approx(0.1), 1)


def test_a_hit_rate_that_no_reply_gave_is_unknown(recording):
    costly.without_cache_counts(recording)
    assert "cache hit rate unknown" in lines_of(recording)
    report = json.loads(recording.report("--json"))
    rates = [one["cache_hit_rate"] for one in (report["total"], *report["conversations"])]
    assert rates == [None, None]


def test_a_run_whose_every_turn_was_refused_says_why(recording):
    costly.refused(recording)
    why = "turns 1, 2, 3 and 2 more: HTTP 401, invalid_api_key: Incorrect API key provided."
    assert lines_of(recording)[3:5] == ["failed turns 5 of 5", why]
    report = json.loads(recording.report("--json"))
    turn = report["conversations"][0]["turns"][0]
    assert (turn["why"], turn["error_code"]) == ("HTTP 401", "invalid_api_key")
    assert turn["error_message"] == "Incorrect API key provided."
    assert report["total"]["failed_turns"] == 5


def test_the_commonest_failure_is_named_although_it_came_last(recording):
    for number in [*range(9), 9, 9]:
        error = {"error": {"message": f"Fault {number}.\x1b]0;title\x07\nNext line"}}
        recording.exchange({"input": "Go."}, error, status=500, thread_id="t")
    recording.exchange({"input": "Stop."}, costly.BAD_KEY, status=401, thread_id="other")
    text = recording.report()
    assert r"turns 10, 11: HTTP 500: Fault 9.\x1b]0;title\x07 Next line" in text
    assert "and 5 turns with other causes or messages" in text
    assert "failed turns    12 of 12" in text.partition("all conversations")[2]


@pytest.mark.parametrize(("status", "why"), [(200, "not an API reply"), (502, "HTTP 502")])
def test_a_web_page_in_place_of_a_reply_is_named_by_its_title(recording, status, why):
    recording.exchange({"stream": True, "input": "Go."}, costly.SIGN_IN, status=status)
    assert f'turn 1: {why}: an HTML page titled "Sign in to Harbour Corp"' in lines_of(recording)
