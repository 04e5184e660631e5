import gzip
import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from responses_relay.api import jsontext
from responses_relay.api.events import Event, Transport
from responses_relay.config.values import Policy
from responses_relay.exchange import stream
from responses_relay.exchange.attempt import first_attempt
from responses_relay.exchange.commands import Deliver
from tests.harness.rig import Rig

TYPE = b'"type":"response.output_text.delta"'
DELTA = (
    b'event: response.output_text.delta\ndata: {%b,"index":10,"delta":"\xc3\xa9\\n","x":[]}\n\n'
    % TYPE
)
ODD = [
    b'"type":"error"',
    b'"error":"x"',
    b'"response":{}',
    b'"a":01',
    b'"a":"\xff"',
    b'"a":"\\x"',
    b'"a":"\r"',
    b'"a":"%b"' % (b"x" * 200),
    b'"\\u0074ype":"response.completed"',
    b"",
]
CHUNKS = st.sampled_from(
    [DELTA] * 12
    + [b"data: {%b,%b}\n\n" % pair for odd in ODD for pair in ((TYPE, odd), (odd, TYPE))]
    + [b"event: error\n", b"data: ", b"\r", b"\n", b"\xef", b"error: x\n\n"]
)


def delivered(commands):
    return b"".join(command.data for command in commands if isinstance(command, Deliver))


def observed(chunks, policy, max_event=150):
    rig = Rig(store=policy, max_event=max_event)
    attempt, _ = first_attempt(rig.services, rig.admitted({}), Transport.HTTP)
    reader = stream.Stream(attempt)
    given = [*map(delivered, map(reader.feed, chunks)), delivered(reader.end())]
    record = attempt.record()
    return given, record.outcome, record.unread, record.usage, record.first_event_seconds


@settings(max_examples=500)
@given(st.lists(CHUNKS, min_size=2, max_size=8), st.sampled_from([Policy.CLIENT, Policy.NEVER]))
def test_skipping_text_deltas_decides_as_parsing_them_does(chunks, policy):
    fast = observed(chunks, policy)
    with mock.patch.object(stream, "_ONLY_DELTAS", re.compile(b"(?!)")):
        assert observed(chunks, policy) == fast


def test_text_deltas_after_the_first_event_are_not_parsed():
    with mock.patch.object(jsontext, "load_object", wraps=jsontext.load_object) as parse:
        assert b"".join(observed([DELTA] * 5, Policy.NEVER)[0]) == DELTA * 5
    assert parse.call_count == 1


def test_text_deltas_are_not_parsed_in_a_reply_that_comes_all_at_once():
    body = DELTA * 5 + b'data: {"type":"response.completed","response":{"output":[]}}\n\n'
    with mock.patch.object(jsontext, "load_object", wraps=jsontext.load_object) as parse:
        given, outcome, *_ = observed([body], Policy.CLIENT, max_event=1000)
    assert (b"".join(given), outcome.answered, parse.call_count) == (body, True, 2)


@settings(max_examples=500)
@given(st.lists(CHUNKS, min_size=2, max_size=8), st.sampled_from([Policy.CLIENT, Policy.NEVER]))
def test_a_reply_that_comes_all_at_once_is_read_as_if_no_delta_were_skipped(chunks, policy):
    fast = observed([b"".join(chunks)], policy, max_event=250)
    never = re.compile(b"(?!)")
    with mock.patch.multiple(stream, _ONLY_DELTAS=never, _LATER_DELTAS=never):
        assert observed([b"".join(chunks)], policy, max_event=250) == fast


def test_a_delta_that_is_a_replys_only_output_is_not_skipped():
    created = b'data: {"type":"response.created","response":{}}\n\n'
    failed = b'data: {"type":"error","code":"server_is_overloaded"}\n\n'
    for chunks, turned_away in ([created, failed], True), ([created, DELTA, failed], False):
        rig = Rig()
        attempt, _ = first_attempt(rig.services, rig.admitted({}), Transport.HTTP)
        reader = stream.Stream(attempt)
        for commands in (*map(reader.feed, chunks), reader.end()):
            delivered(commands)
        assert attempt.record().turned_away is turned_away


@pytest.mark.parametrize("policy", [Policy.CLIENT, Policy.NEVER])
@pytest.mark.parametrize("coding", ["", "gzip"])
@pytest.mark.parametrize("events_read", [0, 1, 2])
def test_a_fault_in_a_long_chunk_loses_none_of_it(policy, coding, events_read):
    body = (b'data: {"type":"response.other"}\n\n' + DELTA * 2000) * 4
    chunk = gzip.compress(body) if coding else body
    rig = Rig(store=policy)
    attempt, _ = first_attempt(rig.services, rig.admitted({}), Transport.HTTP)
    reader = stream.Stream(attempt, coding)
    readers = iter([Event.read] * events_read)
    commands = []
    with (
        mock.patch.object(Event, "read", lambda *event: next(readers, lambda *_: 1 / 0)(*event)),
        pytest.raises(ZeroDivisionError),
    ):
        commands.extend(reader.feed(chunk))
    commands.extend(reader.give_up(chunk))
    given = delivered(commands)
    expected = chunk if reader.as_is else body
    assert (len(given), given == expected) == (len(expected), True)
