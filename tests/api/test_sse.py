import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from responses_relay.api import sse
from tests.harness.processes import SHARED
from tests.harness.reference import check_framer

WORDS = [
    b"data",
    b"data: ",
    b"event:",
    b"id:",
    b"error: ",
    b":",
    b" ",
    b"x",
    b"\0",
    b"\xef\xbb\xbf",
    b"\xef",
]
STREAMS = st.lists(st.sampled_from([*WORDS, b"\n", b"\n\n", b"\r", b"\r\n"]), max_size=40).map(
    b"".join
)


@settings(max_examples=1000)
@given(STREAMS, st.lists(st.integers(0, 200)), st.sampled_from([1, 8, 20, 10**6]))
def test_any_chunking_gives_the_same_events_and_bytes(stream, positions, limit):
    check_framer(stream, positions, limit)


def test_the_framer_is_in_step_after_an_oversized_event():
    frames = sse.Framer(20).feed(b"data: %b\ndata: more\n\ndata: next\n\n" % (b"x" * 30))
    assert isinstance(frames[0], sse.Oversized)
    assert [frame.data for frame in frames if isinstance(frame, sse.Message)] == [b"next"]


def test_a_keep_alive_comment_is_not_held():
    framer = sse.Framer(20)
    assert [framer.feed(b": ping\n") for _ in range(10)] == [[b": ping\n"]] * 10
    assert not framer.inside_event


def test_an_encoded_event_cannot_break_out_of_its_frame():
    (event,) = sse.Framer(99).feed(sse.encode(b"{\r\n\n}", "a\n\ndata: b"))
    assert (event.name, event.data) == (b"", b"{\n\n}")


@pytest.mark.shared
@pytest.mark.parametrize("size", [1, 3, 10**6])
def test_web_platform_cases(size):
    cases = json.loads((SHARED / "data" / "sse_cases.json").read_text())["cases"]
    # Two cases are about a browser's check of Content-Type, which is no part of framing.
    framed = [case for case in cases if not case.get("rejected_by_content_type")]
    assert (len(cases), len(framed)) == (29, 27)
    for case in framed:
        framer, data = sse.Framer(10**6), base64.b64decode(case["bytes"])
        frames = [f for i in range(0, len(data), size) for f in framer.feed(data[i : i + size])]
        messages = [frame for frame in frames if isinstance(frame, sse.Message)]
        events = [(one.name.decode() or "message", one.data.decode()) for one in messages]
        assert events == [(one["event"], one["data"]) for one in case["expected"]], case["name"]
