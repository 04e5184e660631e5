"""A recording that has lost its secrets replays, whatever the relay knows of the live ones."""

import pytest

from tests.harness.upstream import user
from tests.recording.test_secrets import RANDOM, SHAPES
from tests.replay.test_replay import asking, exchange, play

__all__ = ["play"]


@pytest.mark.parametrize("live", [SHAPES[0], SHAPES[3], RANDOM, "horse-battery-1", "None", ""])
def test_any_secret_matches_in_a_placeholders_place(play, live):
    ask = play(*(exchange(asking(user(f"{verb} {SHAPES[0]}.")), verb) for verb in ("Use", "Lose")))
    assert [ask(asking(user(f"{verb} {live}."))) for verb in ("Lose", "Use")] == ["Lose", "Use"]


@pytest.mark.parametrize("live", ["Use nothing.", f"Use {SHAPES[1]} twice.", f"Try {SHAPES[1]}."])
def test_other_text_around_a_secret_is_a_miss_that_quotes_no_key(play, live):
    miss = play(exchange(asking(user(f"Use {SHAPES[0]}.")), "hit"))(asking(user(live)))
    assert ("First difference" in miss, RANDOM in miss) == (True, False)


@pytest.mark.parametrize(
    ("recorded", "live", "matches"),
    [(RANDOM, "dummy", True), ("dummy", RANDOM, True), ("1", "0", False)],
)
def test_a_printed_variable_may_be_a_secret_in_only_one_run(play, recorded, live, matches):
    ask = play(exchange(asking(user(f"A_TOKEN={recorded}\nB=1")), "hit"))
    assert (ask(asking(user(f"A_TOKEN={live}\nB=1"))) == "hit") == matches
