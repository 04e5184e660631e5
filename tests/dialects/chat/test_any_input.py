"""A quick run of the fuzzer's checks, with each value of its seeds swapped for a wrong one."""

import json

import pytest

from tests.harness import chat, chat_fuzz

WRONG = [None, True, 7, "", "x", [], [7], [{}], {}, {"a": []}]


def variants(value):
    yield from WRONG
    if isinstance(value, dict):
        for key in value:
            yield from (value | {key: other} for other in variants(value[key]))
    elif isinstance(value, list):
        for i, element in enumerate(value):
            yield from ([*value[:i], other, *value[i + 1 :]] for other in variants(element))


@pytest.mark.parametrize("seed", chat_fuzz.REQUESTS, ids=range(len(chat_fuzz.REQUESTS)))
def test_any_request_is_refused_or_made_valid(seed):
    for variant in variants(json.loads(seed)):
        chat_fuzz.check_translation(json.dumps(variant).encode())


@pytest.mark.parametrize("seed", chat_fuzz.STREAMS, ids=range(len(chat_fuzz.STREAMS)))
def test_any_stream_gives_well_formed_events(seed):
    chat_fuzz.check_reply(seed, b"\7\x50")
    chunks = [json.loads(line[6:]) for line in seed.splitlines() if line.startswith(b"data: {")]
    for variant in variants(chunks):
        if isinstance(variant, list):
            chat_fuzz.check_reply(chat.sse(*variant, chat.DONE), b"")
