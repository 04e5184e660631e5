"""Checks events against the openai SDK's types."""

from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

_EVENT = TypeAdapter(ResponseStreamEvent)


def assert_sdk_types(events):
    """Each event has every field that its type requires, and none that its type lacks."""
    assert events
    for event in events:
        assert not _EVENT.validate_python(event).model_extra, event
