import json
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from responses_relay.api import items
from responses_relay.api.prefixes import Prefixes
from tests.harness.reference import check_fast_path

ITEMS = [
    '{"role":"user","content":"é"}',
    '{"role": "user", "content": "b"}',
    '{"input":[{}]}',
    "{}",
    "1",
    '"}"',
]
HEADS = [
    "{",
    '{"a":"雪",',
    '{"tools":{"input":[{},{}]},',
    '{"input":[],',
    '{"a":"\\"input\\":[",',
    "[",
]
TAILS = ["]}", ' ] ,"store":true}', '],"input":"x"}', "]", ",]}", "2]}"]
STEP = st.tuples(
    st.sampled_from(HEADS[:2] * 4 + HEADS),
    st.integers(0, 12),
    st.lists(st.sampled_from(ITEMS), max_size=3),
    st.sampled_from(TAILS[:2] * 4 + TAILS),
)


@settings(max_examples=500)
@given(st.lists(STEP, min_size=2, max_size=8))
def test_the_fast_path_reads_what_the_plain_path_does(steps):
    history, bodies = [], []
    for head, keep, added, tail in steps:
        history = history[:keep] + added
        bodies.append(f'{head}"input":[{", ".join(history)}{tail}'.encode())
    check_fast_path(bodies)


def test_only_the_new_items_are_parsed_and_only_for_the_same_caller():
    prefixes, history = Prefixes(), [{"role": "user", "content": "é" * 100}] * 100
    prefixes.read(b"one", json.dumps({"input": history}).encode(), "input")
    longer = json.dumps({"metadata": {}, "input": history + history[:2]}).encode()
    for caller, parsed in ((b"one", 3), (b"other", 102)):
        with mock.patch.object(items, "digest_of", wraps=items.digest_of) as digest:
            assert len(prefixes.read(caller, longer, "input").history) == 102
        assert digest.call_count == parsed
