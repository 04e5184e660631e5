"""A short simulation passes, fails on each planted fault, and repeats a failure from its seed."""

import re

import pytest

from tests.simulation import spellings
from tests.simulation.__main__ import simulate
from tests.simulation.plants import PLANTS
from tests.simulation.server import Habit
from tests.simulation.turns import Wire


def test_the_relay_keeps_its_promises_in_every_setting():
    result = simulate(1, 2500)
    assert result.failure is None, result.failure
    settings = [
        *(f"on {wire}" for wire in Wire),
        *(f"busy servers outlasted on {wire}" for wire in Wire),
        *(f"under {policy}" for policy in ("client", "never", "always", "local")),
        *(f"spelt with {name}" for name in (*spellings.SPELLINGS, "a chained id")),
        *(f"episodes with a server that {habit}" for habit in Habit),
        "episodes with an unlisted server",
        *("translated for chat", "translated for Petals", "deletes", "compactions"),
    ]
    assert [setting for setting in settings if not result.counts[setting]] == []
    assert result.counts["deltas that were due"] > 100


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.slow
def test_a_planted_fault_is_found_and_its_seed_repeats_it(plant):
    seed, finding = 0, f"FAILED: {PLANTS[plant].finding}"
    for _ in range(5):  # A plant may break another promise first.
        failure = simulate(seed + 1, 20_000, plant=plant).failure
        assert failure, "Nothing was found."
        seed = int(re.search(r"--seed (\d+)", failure)[1])
        if finding in failure:
            break
    assert finding in failure
    assert simulate(seed, 1, plant=plant).failure == failure
