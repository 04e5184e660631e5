import json
from dataclasses import replace

import pytest

from responses_relay.api.chat_outcome import ChatObserver
from responses_relay.api.outcome import Outcome, Result, Usage
from responses_relay.usage.tally import Tokens
from tests.harness import chat

TOKENS = {"prompt_tokens": 9, "completion_tokens": 4}
FOR_AN_HOUR = {"ephemeral_1h_input_tokens": 3}
REPORTS = {
    "only the totals": ([{"usage": TOKENS}], Usage(input=9, output=4)),
    "a reported zero": (
        [{"usage": TOKENS | {"prompt_tokens_details": {"cached_tokens": 0}}}],
        Usage(input=9, output=4, cached=0),
    ),
    "a provider's name beside a gateway's zero": (
        [{"usage": TOKENS | {"cached_tokens": 0, "prompt_cache_hit_tokens": 5}}],
        Usage(input=9, output=4, cached=5),
    ),
    "other names": (
        [{"usage": {"input_tokens": 9, "cache_creation_input_tokens": 3, "reasoning_tokens": 2}}],
        Usage(input=9, cache_write=3, reasoning=2),
    ),
    "under Groq's key": ([{"x_groq": {"usage": TOKENS}}], Usage(input=9, output=4)),
    "reasoning only in the total": (
        [{"usage": TOKENS | {"total_tokens": 20}}],
        Usage(input=9, output=11, reasoning=7),
    ),
    "reasoning beside the completion": (
        [{"usage": TOKENS | {"total_tokens": 20, "reasoning_tokens": 7, "cached_tokens": 7}}],
        Usage(input=9, output=11, reasoning=7, cached=7),
    ),
    "the cache beside the prompt": (
        [{"usage": TOKENS | {"total_tokens": 113, "cache_read_input_tokens": 100}}],
        Usage(input=109, output=4, cached=100),
    ),
    "a write for an hour": (
        [{"usage": TOKENS | {"cache_write_tokens": 5, "cache_creation": FOR_AN_HOUR}}],
        Usage(input=9, output=4, cache_write=5, long_write=3),
    ),
    "in a choice": ([{"choices": [{"usage": TOKENS}]}], Usage(input=9, output=4)),
    "over several chunks": (
        [{"usage": TOKENS}, {"usage": {"prompt_tokens": None, "completion_tokens": 6}}],
        Usage(input=9, output=6),
    ),
}


@pytest.mark.parametrize(("chunks", "expected"), REPORTS.values(), ids=REPORTS)
def test_a_chat_reply_has_the_same_counts_watched_or_translated(chunks, expected):
    observer = ChatObserver()
    for chunk in chunks:
        observer.read_event(json.dumps(chunk).encode())
    assert observer.usage == expected

    events = chat.check_events(chat.streamed([chat.sse(*chunks, chat.DONE)]))
    translated = Usage.read(events[-1]["response"])
    # Clients need every count, so a translated reply has 0 for one that was not reported.
    assert Tokens.of(translated) == Tokens.of(replace(expected, cached=expected.cached or 0))


def test_only_a_completed_or_incomplete_reply_is_an_answer():
    answered = [result for result in Result if Outcome(result).answered]
    assert answered == [Result.COMPLETED, Result.INCOMPLETE]
