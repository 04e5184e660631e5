"""Digests and shapes are keys and values in stores that outlive a release, so none may change."""

import json
from pathlib import Path

import pytest

from responses_relay.api import items
from responses_relay.delta import echo
from responses_relay.recording.parsed_request import ParsedRequest
from responses_relay.replay.normalised_request import Normaliser
from responses_relay.replay.volatile import RunNames

PINNED = json.loads(Path(__file__).with_name("stored_digests.json").read_text())


def computed(item):
    asked = ParsedRequest("/responses", {"input": [item]})
    return {
        "item": item,
        "digest": items.digest_of(item).hex(),
        "details": items.details_of(item).hex(),
        "marks": [mark.hex() for mark in echo.marks_of(item)],
        "shape": json.dumps(echo.shape_of([item], [])),
        "replay": Normaliser(()).normalise(asked, RunNames()).digests[0].hex(),
    }


@pytest.mark.parametrize("pinned", PINNED, ids=range(len(PINNED)))
def test_an_item_keeps_its_digests_and_its_shape(pinned):
    assert computed(pinned["item"]) == pinned
