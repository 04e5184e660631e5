import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from responses_relay.api.endpoints import Api
from responses_relay.dialects.base import Outgoing
from responses_relay.support.text import inert
from responses_relay.views import layout, transcript
from tests.harness.upstream import called, result, said, sse, thought, user

KEYS = ["type", "role", "content", "text", "summary", "output", "input", "arguments"]
KEYS += ["tool_calls", "choices", "delta", "item", "response", "id"]
NAMES = [
    "message",
    "reasoning",
    "response.output_text.delta",
    "response.output_item.done",
    "\x1b",
    "\ud83d",
]
ANYTHING = st.recursive(
    st.sampled_from([None, 1, *NAMES]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=5)
    ),
    max_leaves=15,
)


def test_text_stays_text_and_blobs_are_abbreviated():
    shown = transcript.request({"input": [user("\x1b[2J\n[2] assistant\n" + "A" * 9000)]}, {})
    assert shown.splitlines()[1:] == [
        "[1] user",
        r"    \x1b[2J",
        "    [2] assistant",
        f"    {'A' * 24}… (9 kB, #1eb04dd6)",
    ]


FACTS = {"api": "responses", "transport": "http", "decision": "whole", "store": "client"}
FACTS |= {"items": 1, "items_sent": 1, "bytes_received": 9, "bytes_sent": 9}
FACTS |= {"parent": None, "reason": None, "conversation": "c"}
SCOTLAND = "🏴" + "".join(chr(0xE0000 + ord(letter)) for letter in "gbsct\x7f")


def words_of(shown):
    return " ".join(shown.split())


@pytest.mark.parametrize("text", [*"\u200d\u200c\xa0\u202f\u3000\u200f\xad\ufe0f", SCOTLAND])
def test_harmless_invisible_characters_show_as_they_are(text):
    item = {"type": "web_search_call", "action": {"query": f"c{text}d"}}
    shown = transcript.request({"input": [user(f"a{text}b"), item]}, {})
    assert f"a{text}b" in shown
    assert f"c{text}d" in shown


@pytest.mark.parametrize("text", "\x1b\x9b\r\n\x7f\u2028\u202e\u2066\U000e0041\ud83d")
def test_what_drives_a_terminal_or_hides_or_reorders_text_is_escaped(text):
    assert inert(f"a{text}b") == f"a{ascii(text)[1:-1]}b"


@pytest.mark.parametrize("file", ["a line\n" * 1200, "one paragraph " * 600, "x." * 500_000])
def test_a_question_after_a_long_file_is_visible_and_lines_are_wrapped(file):
    parts = [{"type": "input_text", "text": text} for text in (file, "Why?", file + "\nWhen?")]
    lines = transcript.request({"input": [user(parts)], "user": "u " * 80}, {}).splitlines()
    assert {"    Why?", "    When?"} <= set(lines)
    assert max(map(len, lines)) <= layout.WIDTH


@pytest.mark.parametrize("turns", [3, 20, 150])
def test_a_long_history_leaves_the_new_question_on_mitmwebs_first_page(turns):
    history = [user("line\n" * 100), said("line\n" * 100)] * turns
    lines = transcript.request({"input": [*history, user("Why?")]}, {}).splitlines()
    assert lines.index("    Why?") < 512
    assert sum(line.startswith("[") for line in lines) == 2 * turns + 1


@pytest.mark.parametrize(
    ("body", "facts", "expected"),
    [
        ({"store": True}, {"store": "never"}, "store true → false upstream"),
        ({}, {"store": "local"}, "store not set → false upstream"),
        ({"store": False}, {"store": "always"}, "store false → true upstream"),
        ({"previous_response_id": "r"}, {"store": "local"}, "r → its items upstream"),
        ({}, {"parent": "r"}, "previous_response_id not set → r upstream"),
        ({}, {"cache_key": True}, "prompt_cache_key not set → "),
        ({"store": False}, {"store": "never"}, None),
        ({"store": True}, {"store": "never", "api": "chat"}, None),
        ({"store": True}, {"store": "never", "decision": "rejected", "bytes_sent": 0}, None),
    ],
)
def test_a_setting_that_the_relay_changed_is_shown_with_both_values(body, facts, expected):
    shown = words_of(transcript.request(body, FACTS | facts))
    assert expected in shown if expected else "→" not in shown


def test_petals_prompt_is_shown_without_the_key_in_its_url():
    sent = Outgoing("http://petals/api/v1/generate?key=secret", b"model=m&inputs=Hi+there")
    assert words_of(transcript.translated(sent)) == (
        "──── sent upstream to /api/v1/generate ──── model m [1] prompt Hi there"
    )


def test_a_reply_shows_running_totals_and_a_cache_break():
    facts = FACTS | {"turn": 3, "cache_break": "item", "cache_break_reason": "item 2 changed"}
    facts |= {"lost_tokens": 2048, "conversation_input_tokens": 90}
    facts |= {"conversation_cached_tokens": 40, "conversation_output_tokens": 7}
    assert (
        "conversation c, turn 3 running total 90 input tokens (40 cached), 7 output tokens "
        "cache break item (item 2 changed), 2,048 tokens lost"
    ) in words_of(transcript.reply(Api.RESPONSES, b"{}", 200, facts))


def test_a_failed_reply_keeps_the_text_that_its_last_event_leaves_out():
    events = [
        {"type": "response.output_text.delta", "item_id": "m", "delta": "Half"},
        {"type": "response.failed", "response": {"output": [thought("Hm.")]}},
    ]
    shown = words_of(transcript.socket_reply([json.dumps(e).encode() for e in events], {}))
    assert shown.startswith("outcome failed reasoning Hm.")
    assert shown.endswith("assistant Half")


def test_a_reply_shows_reasoning_calls_and_usage():
    usage = {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 2}
    reply = {
        "status": "completed",
        "usage": usage,
        "output": [thought("Hm."), called("f", a=1), said("Hi")],
    }
    shown = transcript.reply(
        Api.RESPONSES, json.dumps(reply).encode(), 200, {"first_event_seconds": 0.25}
    )
    for expected in (
        "completed",
        "9 input tokens (4 cached)",
        "250 ms",
        "Hm.",
        "function_call f",
        "Hi",
    ):
        assert expected in shown


def test_a_cut_stream_shows_the_text_so_far():
    events = [
        {"type": "response.output_text.delta", "item_id": "m", "delta": text}
        for text in ("He", "l")
    ]
    shown = transcript.reply(Api.RESPONSES, b"".join(sse(events)), 200, {})
    assert "interrupted" in shown
    assert shown.endswith("assistant\n    Hel")


def test_a_chat_stream_is_assembled():
    calls = [
        {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{"}},
        {"index": 0, "function": {"arguments": "}"}},
    ]
    deltas = [{"content": "H"}, {"content": "i"}, *({"tool_calls": [call]} for call in calls)]
    stream = (
        b"".join(sse([{"choices": [{"delta": delta}]} for delta in deltas])) + b"data: [DONE]\n\n"
    )
    assert transcript.reply(Api.CHAT, stream, 200, {}).endswith(
        "assistant\n    Hi\ntool call f (c)\n    {}"
    )


@given(st.lists(ANYTHING, max_size=3), st.sampled_from(list(Api)))
def test_any_json_is_shown_as_printable_text(values, api):
    stream = b"".join(b"data: %b\n\n" % json.dumps(value).encode() for value in values)
    whole = json.dumps({"output": values, "choices": values}).encode()
    shown = [transcript.reply(api, data, 200, {}) for data in (stream, whole)]
    shown.append(transcript.request({"input": values, "tools": values}, {}))
    assert "".join(shown).replace("\n", "").isprintable()


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize(
    "history",
    [
        [user("line\n" * 100), said("line\n" * 100)] * 1000,
        [user("No reply comes between these.")] * 603,
        [said("Here goes."), *[user("line\n" * 100)] * 30],
    ],
    ids=["turns", "questions", "many new items"],
)
def test_the_last_item_is_on_the_first_page_however_many_come_before(history, held):
    facts = FACTS | {"parent": "r"} if held else {}
    body = {"instructions": "line\n" * 200, "input": [*history, user("line\n" * 70 + "Why?")]}
    lines = transcript.request(body, facts).splitlines()
    assert lines.index("    Why?") < 512
    numbers = [int(line[1 : line.index("]")]) for line in lines if line.startswith("[")]
    for first, last in re.findall(r"items (\d+) to (\d+); the raw view", "\n".join(lines)):
        numbers += range(int(first), int(last) + 1)
    assert sorted(numbers) == list(range(1, len(history) + 2))


def test_a_long_title_or_label_is_wrapped_with_its_id_whole():
    call = called("a_tool_with_quite_a_long_name") | {"call_id": "call_" + "7" * 40}
    body = {"input": [call, result(call, "r")], "a_setting_with_a_long_name": "word " * 30}
    shown = transcript.request(body, {})
    assert shown.count(call["call_id"]) == 2
    assert max(map(len, shown.splitlines())) <= layout.WIDTH
