"""Observing a stream that has all arrived."""

from responses_relay.api import sse
from responses_relay.api.outcome import Observer


def observe_stream(observer: Observer, body: bytes) -> None:
    """An event that the body breaks off in is not seen."""
    for frame in sse.Framer(len(body)).feed(body):
        if isinstance(frame, sse.Message):
            observer.read_event(frame.data, frame.name)
