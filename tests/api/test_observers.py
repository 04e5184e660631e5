import json

import pytest

from responses_relay.api.observers import ResponsesObserver
from responses_relay.api.outcome import Cut, Failure, Outcome, Result

COMPLETED = {"type": "response.completed", "response": {"id": "r"}}
FAILED = {"type": "response.failed", "response": {"error": {"code": "c", "message": "m"}}}
INCOMPLETE = {
    "type": "response.incomplete",
    "response": {"incomplete_details": {"reason": "length"}},
}


def failed(*details):
    return Outcome(Result.FAILED, None, Failure(*details))


@pytest.mark.parametrize(
    ("events", "outcome"),
    [
        ([COMPLETED, FAILED], Outcome(Result.COMPLETED)),
        ([FAILED, COMPLETED], failed("c", None, "m")),
        ([INCOMPLETE], Outcome(Result.INCOMPLETE, "length")),
        ([FAILED | {"type": "response.completed", "response": {"status": "failed"}}], failed()),
        ([{"type": "error", "code": 404, "message": "m"}], failed("404", None, "m")),
        ([{"type": "error", "error": {"type": "t"}}, FAILED], failed("c", "t", "m")),
        ([{"error": "m"}], failed(None, None, "m")),
        (
            [{"type": ["response.completed"]}, {"type": "response.created", "error": None}, 7],
            Outcome(Result.INTERRUPTED, Cut.IDLE),
        ),
    ],
)
def test_the_first_terminal_event_decides(events, outcome):
    observer = ResponsesObserver(1000)
    for event in events:
        observer.read_event(json.dumps(event).encode())
    observer.read_event(b"[DONE]")
    assert observer.end(Cut.IDLE) == outcome


def test_finished_items_are_bounded_and_then_the_output_is_unknown():
    observer = ResponsesObserver(1000)
    for event in [{"type": "response.output_item.done", "item": {}}] * 100 + [COMPLETED]:
        observer.read_event(json.dumps(event).encode())
    assert len(observer.finished_items()) < 10
    assert observer.output() is None
