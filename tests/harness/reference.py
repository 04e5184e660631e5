"""Plain, slow versions of the framer and the JSON editor, and checks of ours against them.

The property tests and the fuzzer both call the checks.
"""

import json
import re
from itertools import pairwise

from responses_relay.api import jsontext, request, sse
from responses_relay.api.jsontext import Unparsable
from responses_relay.api.prefixes import Prefixes


def plain_events(stream, limit):
    """(name, data) for each event, and None for each that is over the limit."""
    *lines, unfinished = re.split(rb"\r\n|\n|\r", stream.removeprefix(b"\xef\xbb\xbf"))
    events, name, data, size, skipping = [], b"", [], 0, False
    for line in lines:
        if not line:
            if data and not skipping:
                events.append((name, b"\n".join(data)))
            name, data, size, skipping = b"", [], 0, False
            continue
        if size + len(line) > limit and not skipping:
            events.append(None)
            skipping = True
        if skipping or (line.startswith(b":") and not size):
            continue
        size += len(line) + 1
        field, value = re.fullmatch(rb"([^:]*):? ?(.*)", line, re.DOTALL).groups()
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value
    undecided = b"\xef\xbb\xbf".startswith(stream)
    if unfinished and size + len(unfinished) > limit and not (skipping or undecided):
        events.append(None)
    return events


def cut(data, positions):
    edges = [0, *sorted(position % (len(data) + 1) for position in positions), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


def check_framer(stream, positions, limit):
    framer, events, out = sse.Framer(limit), [], b""
    for chunk in cut(stream, positions):
        for frame in framer.feed(chunk):
            if isinstance(frame, sse.Message):
                events.append((frame.name, frame.data))
                assert frame.with_data(frame.data) == frame.raw
                edited = frame.with_data(b" x" + frame.data)
                assert plain_events(b"\n" + edited, 10**9)[0][1] == b" x" + frame.data
                out += frame.raw
            elif isinstance(frame, sse.Oversized):
                events.append(None)
            elif isinstance(frame, bytes):
                out += frame
    assert out + framer.flush() == stream
    assert events == plain_events(stream, limit)


class Pairs(list):
    pass


def plain_pairs(data):
    """An object's members with their numbers as text, or None if it is not an object."""
    try:
        text = data.decode("utf-8-sig")
        value = json.loads(text, object_pairs_hook=Pairs, parse_float=str, parse_constant=str)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, Pairs) else None


def check_editor(data, value):
    before = plain_pairs(data)
    try:
        document = jsontext.scan(data)
    except Unparsable:
        assert before is None
        return
    edited = document.edit({"store": value})
    after = plain_pairs(edited)
    assert [p for p in after if p[0] != "store"] == [p for p in before if p[0] != "store"]
    assert [p[1] for p in after if p[0] == "store"] == ([json.loads(value)] if value else [])
    assert len(edited) <= len(data) + 64
    for member in document.members:
        assert member.key == "store" or data[member.start : member.end] in edited
    assert plain_pairs(jsontext.ascii_only(edited).decode("ascii").encode()) == after


def check_fast_path(bodies):
    prefixes = Prefixes(opening=4, block=16)
    for body in bodies:
        results = []
        for read in (
            lambda b: prefixes.read(b"caller", b, "input"),
            lambda b: request.parse(b, "input"),
        ):
            try:
                results.append(read(body))
            except Unparsable as error:
                results.append(str(error))
        assert results[0] == results[1]
