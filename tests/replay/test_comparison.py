"""Two runs in which one prompt was sent several times at once."""

import pytest

from responses_relay.compare.comparison import compare
from responses_relay.recording.turns import RecordedTurn
from tests.harness.upstream import user
from tests.replay.test_replay import asking, drafting, exchange, timed


def run(drafts, seconds):
    flows = [
        timed(exchange(asking(user("Translate.")), drafting(text)), number, number + seconds)
        for number, text in enumerate(drafts)
    ]
    return lambda: map(RecordedTurn, flows)


@pytest.mark.parametrize(
    ("drafts", "seconds", "differ"), [("cab", 5, False), ("cad", 5, True), ("cab", 0.5, True)]
)
def test_replies_that_raced_may_end_in_any_order(drafts, seconds, differ):
    first = run([f"Draft {letter}." for letter in "abc"], seconds)
    second = run([f"Draft {letter}." for letter in drafts], seconds)
    assert compare(first, second).differ == differ
