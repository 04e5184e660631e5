import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from responses_relay.api import jsontext
from tests.harness.reference import check_editor

KEYS = ['"store"', '"st\\u006fre"', '"input"', '"é"', '"\\"store\\""']
VALUES = [
    "true",
    "null",
    "1e400",
    "9" * 30,
    '"\\ud83d"',
    '"雪🌊"',
    '{"store": true}',
    "[1, {}]",
    "NaN",
    "tru",
]
SPACE = st.sampled_from(["", " ", "\r\n\t"])
MEMBER = st.tuples(
    SPACE, st.sampled_from(KEYS), SPACE, st.just(":"), SPACE, st.sampled_from(VALUES), SPACE
)


@settings(max_examples=500)
@given(
    st.sampled_from(["", " ", "\ufeff"]),
    st.lists(MEMBER.map("".join), max_size=6),
    SPACE,
    st.sampled_from([b"false", b"true", None]),
)
def test_an_edit_changes_only_its_member(start, members, end, value):
    check_editor(f"{start}{{{','.join(members)}{end}}}{end}".encode(), value)


def test_many_repeats_of_a_key_do_not_grow_the_body():
    assert (
        jsontext.scan(b"{%b}" % b",".join([b'"store":1'] * 100)).edit({"store": b"false"})
        == b'{"store":false}'
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("1e400", "2e400"),
        ("0.1", "0.10000000000000000001"),
        ("true", "1"),
        ("9" * 30, "9" * 29 + "8"),
        ("NaN", '"NaN"'),
    ],
)
def test_values_that_a_float_would_confuse_stay_apart(one, other):
    assert jsontext.digest(jsontext.loads(one.encode())) != jsontext.digest(
        jsontext.loads(other.encode())
    )


@given(
    st.lists(st.sampled_from([1, "a,]é", [], {"b": [2, 3]}]), max_size=4),
    st.sampled_from([None, 2]),
)
def test_an_array_splits_into_its_elements(values, indent):
    array = json.dumps(values, indent=indent, ensure_ascii=False).encode()
    assert [json.loads(raw) for raw in jsontext.split(array)] == values
    assert json.loads(jsontext.concatenate(b"[ ]", array, array)) == values * 2
