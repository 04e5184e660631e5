"""Checks events against the openai SDK's types."""

from openai import omit
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

_EVENT = TypeAdapter(ResponseStreamEvent)


def assert_sdk_types(events):
    """Each event has every field that its type requires, and none that its type lacks."""
    assert events
    for event in events:
        assert not _EVENT.validate_python(event).model_extra, event


def read_by_stream_helper(events):
    """What `responses.stream()` yields for these events, which must be of the SDK's types."""
    assert_sdk_types(events)
    state = ResponseStreamState(input_tools=omit, text_format=omit)
    return [told for event in events for told in state.handle_event(_EVENT.validate_python(event))]
