"""An item is taken apart in one way, and each use lays out its share of that."""

import pytest

from responses_relay.views import transcript
from responses_relay.views.report import excerpts
from responses_relay.views.sections import sections_of

CITED = {"type": "output_text", "text": "Said.", "annotations": [{"url": "cited.example"}]}
CALL = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": "Dover"}}
CHAT = {"role": "assistant", "reasoning": "Thought.", "content": "Said.", "tool_calls": [CALL]}


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (CHAT | {"refusal": "Refused."}, ["Thought.", "Said.", "Refused.", "tide", "Dover"]),
        ({"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}, ["No."]),
        ({"role": "user", "content": [{"type": "input_image", "image_url": "a.png"}]}, ["a.png"]),
        ({"role": "assistant", "tool_calls": [{"custom": {"input": "ls"}}]}, ["ls"]),
        ({"type": "mcp_call", "arguments": "Dover", "output": "6:40"}, ["Dover", "6:40"]),
        ({"type": "web_search_call", "action": {"query": "tides"}}, ["tides"]),
        ({"type": "new", "content": "Said.", "extra": "More."}, ["Said.", "More."]),
        (7, ["not an item", "7"]),
    ],
)
def test_the_view_and_the_report_both_show_what_an_item_says(item, expected):
    excerpt = excerpts.of_item(item)
    for shown in (transcript.request({"input": [item]}, {}), excerpt.title + excerpt.text):
        assert [text for text in expected if text not in shown] == []


def test_fields_that_are_not_text_are_kept_as_details():
    (section,) = sections_of({"role": "assistant", "phase": "final", "content": [CITED]})
    assert (section.title, section.parts) == ("assistant", ["Said."])
    assert section.details == {"phase": "final", "content[0].annotations": CITED["annotations"]}


def test_a_chat_message_is_known_again_without_its_reasoning():
    assert excerpts.of_echo(CHAT) == excerpts.of_echo(CHAT | {"reasoning": None})
