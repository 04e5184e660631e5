import json

from hypothesis import given
from hypothesis import strategies as st

from responses_relay.core.config import Api
from responses_relay.core.report import transcript
from tests.harness.upstream import called, said, sse, thought, user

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
        f"    {'A' * 24}… (9 kB)",
    ]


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
