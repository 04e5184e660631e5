"""Work done a piece at a time gives what one call gives. The pieces here are tiny."""

import json
import random
from contextlib import contextmanager
from unittest import mock

import pytest

from responses_relay.api import jsontext, request
from responses_relay.support import pacing
from responses_relay.support.pacing import PACE, Pace

IN_STRINGS = [*"aé雪🌊u ]", r"\\", r"\"", r"\n", r"\u00e9", r"\ud83c\udf0a", r"\ud83c", r"\udf0a"]
SCALARS = ["null", "-Infinity", "1.5e+300", "1e400", "9" * 70, "0." + "1" * 70, " " * 70 + "true"]


def string(chance):
    return f'"{"".join(chance.choices(IN_STRINGS, k=chance.choice([0, 1, 8, 40])))}"'


def value(chance, depth=0):
    kind = chance.randrange(4 if depth < 3 else 2)
    if kind < 2:
        return string(chance) if kind else chance.choice(SCALARS)
    parts = [value(chance, depth + 1) for _ in range(chance.randrange(4))]
    keys = ['"b"', '"a"', '"content"', '"arguments"', string(chance)]
    members = (f"{chance.choice(keys)}:{part}" for part in parts)
    return f"[{', '.join(parts)}]" if kind == 2 else f"{{{','.join(members)} }}"


def maybe_damaged(chance, text):
    data = text.encode()
    at, wrong = chance.randrange(len(data)), chance.choice([b"", b"\\", b'"', b",", b"\xff"])
    return data if chance.randrange(3) else data[:at] + wrong + data[at + 1 :]


def cases(make):
    """Each text that `make` gives, sound or not, with a size for the pieces."""
    chance = random.Random(1)
    return ((maybe_damaged(chance, make(chance)), chance.randrange(24, 60)) for _ in range(600))


@contextmanager
def in_pieces(size):
    pace = PACE.set(Pace.ASIDE)
    with mock.patch.multiple(pacing, PIECE=size, LARGE=size):
        try:
            yield
        finally:
            PACE.reset(pace)


def assert_alike(work, texts):
    def outcome(data):
        try:
            return work(data)
        except jsontext.Unparsable:
            return "unparsable"

    for data, size in texts:
        plain = outcome(data)
        with in_pieces(size):
            assert outcome(data) == plain, (data, size)


def test_a_value_is_parsed_and_digested_alike():
    odd = [b"[" * 100 + b"1" + b"]" * 100, b"1" * 5000 + b".5", b"1" * 5000]
    texts = [*cases(value), *((data, 24) for data in odd)]
    assert_alike(lambda data: (read := jsontext.loads(data), jsontext.digest(read)), texts)
    assert_alike(lambda d: jsontext.loads_unambiguous(d.decode(errors="surrogateescape")), texts)


def test_a_string_may_be_cut_anywhere():
    texts = (f'"{unit * 60}"'.encode() for unit in IN_STRINGS)
    assert_alike(jsontext.loads, ((data, size) for data in texts for size in range(24, 50)))


def test_a_request_is_read_and_edited_alike():
    def body(chance):
        start = chance.choice(["", "\ufeff"])
        items = " ,".join(value(chance, 1) for _ in range(chance.randrange(4)))
        return f'{start}{{"a":{string(chance)},"input":[{items}], "store":true}}'

    def work(data):
        read = request.parse(data, "input")
        edited = read.document.edit({"store": b"false", "input": read.items_from(1)})
        texts = jsontext.split(read.items_from(0))
        assert [*map(read.size_of, range(len(read.history)))] == [*map(len, texts)]
        return read, edited, jsontext.ascii_only(edited), texts

    assert_alike(work, cases(body))


def test_json_is_written_alike():
    assert_alike(lambda data: pacing.dumps(jsontext.dumps, jsontext.loads(data)), cases(value))


@pytest.mark.parametrize(
    ("fault", "problem"), [(b"\xff", r"not UTF-8 \(byte 207\)"), (b"\n", "control.*byte 207")]
)
def test_a_fault_far_into_a_body_is_placed(fault, problem):
    with in_pieces(30), pytest.raises(jsontext.Unparsable, match=problem):
        jsontext.scan(b'{"a": "%b%b%b"}' % ("é".encode() * 100, fault, b"." * 99))


def test_no_call_is_given_more_than_a_piece():
    body = json.dumps({"input": [{"content": [{"text": "é" * 5000}] * 3}, [0] * 5000]}).encode()
    parse = mock.patch.object(jsontext._DECODER, "raw_decode", wraps=jsontext._DECODER.raw_decode)
    write = mock.patch.object(jsontext, "_canonical", wraps=jsontext._canonical)
    with in_pieces(500), parse as parsed, write as written:
        assert len(request.parse(body, "input").history) == 2
    assert max(len(call.args[0]) for call in parsed.call_args_list) <= 502
    assert max(len(repr(call.args[0])) for call in written.call_args_list) <= 502
