"""The items of a stream that was cut."""

import pytest

from responses_relay.api.assembly import response_items


def part(kind, key="text"):
    return [{"type": kind, key: "one two"}]


CUT_ITEMS = [
    ("custom_tool_call", "custom_tool_call_input", {"input": "one two"}),
    ("function_call", "function_call_arguments", {"arguments": "one two"}),
    ("mcp_call", "mcp_call_arguments", {"arguments": "one two"}),
    ("code_interpreter_call", "code_interpreter_call_code", {"code": "one two"}),
    ("message", "output_text", {"content": part("output_text")}),
    ("message", "refusal", {"content": part("refusal", "refusal")}),
    ("reasoning", "reasoning_text", {"content": part("reasoning_text")}),
    ("reasoning", "reasoning_summary_text", {"summary": part("summary_text")}),
]


def cut_events(kind, event):
    added = {"type": "response.output_item.added", "item": {"type": kind, "id": "a"}}
    delta = {"type": f"response.{event}.delta", "item_id": "a"}
    return [added, delta | {"delta": "one"}, delta | {"delta": " two"}]


@pytest.mark.parametrize(("kind", "event", "fields"), CUT_ITEMS)
def test_a_cut_item_has_its_text_where_a_finished_one_would(kind, event, fields):
    assert response_items(cut_events(kind, event)) == [{"type": kind, "id": "a", **fields}]
