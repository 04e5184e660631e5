"""Another addon's stream callback. It must also see a body that the relay buffers."""

from collections.abc import Callable, Iterable

from mitmproxy import http

from responses_relay import flows

type Filter = Callable[[bytes], bytes | Iterable[bytes]]


def of(message: http.Message) -> Filter | None:
    if callable(message.stream):
        return message.stream
    return None


def passed_through(callback: Filter, data: bytes, last: bool) -> list[bytes]:
    """What the callback makes of a chunk. As in mitmproxy, an empty one ends the body."""
    chunks = []
    if data:
        chunks.append(data)
    if last:
        chunks.append(b"")
    passed: list[bytes] = []
    for chunk in chunks:
        given = callback(chunk)
        if isinstance(given, bytes):
            given = [given]
        passed += filter(None, given)
    return passed


def apply(callback: Filter, flow: http.HTTPFlow, message: http.Message) -> None:
    """Pass a buffered body through the callback. If that fails, the flow is killed."""
    if not message.raw_content:
        return
    try:
        chunks = passed_through(callback, message.raw_content, last=True)
    except Exception:
        flow.kill()
        raise
    flows.set_body(message, b"".join(chunks))
