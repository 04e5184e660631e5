import typing

import pytest
from openai.types import responses

from responses_relay.api.item_types import ITEM_TYPES, acts, item_type, tool_type

ACTING = [
    {"type": "mcp"},
    {"type": "code_interpreter"},
    {"type": "shell", "environment": {"type": "container_auto"}},
    {"type": "namespace", "tools": [{"type": "function"}, {"type": "mcp"}]},
    {"type": "not_yet_invented"},
    {"type": "computer_on_the_server"},
]
HARMLESS = [
    *({"type": kind} for kind in ("function", "custom", "apply_patch", "shell", "tool_search")),
    *({"type": kind} for kind in ("web_search_preview_2025_03_11", "file_search", "x_search")),
    {"type": "shell", "environment": {"type": "local"}},
    {"type": "namespace", "tools": [{"type": "custom"}]},
    {"type": "programmatic_tool_calling"},
]


@pytest.mark.parametrize("tool", ACTING + HARMLESS, ids=str)
def test_a_tool_acts_if_the_server_runs_it_and_it_may_change_something(tool):
    assert acts(tool) is (tool in ACTING)


def models_in(union):
    """The SDK's classes in a union, each with a `type` that it may have."""
    if typing.get_origin(union) is typing.Annotated:
        union = typing.get_args(union)[0]
    for model in typing.get_args(union):
        for name in typing.get_args(model.model_fields["type"].annotation):
            if isinstance(name, str):
                yield name, model


SDK_ITEMS = [*models_in(responses.ResponseInputItem), *models_in(responses.ResponseOutputItem)]


def test_every_item_type_of_the_sdk_has_a_row():
    assert {name for name, _ in SDK_ITEMS} - ITEM_TYPES.keys() == set()


def test_every_tool_of_the_sdk_has_items():
    tools = {tool_type(name).name for name, _ in models_in(responses.Tool)}
    assert tools - {row.tool.name for row in ITEM_TYPES.values() if row.tool} == {"namespace"}


def test_the_text_of_a_call_is_in_a_field_that_the_sdk_knows():
    for name, model in SDK_ITEMS:
        if item_type(name).is_call:
            assert set(item_type(name).text) <= model.model_fields.keys(), name


def test_a_type_with_no_row_is_judged_by_its_name():
    call = item_type("teleport_call")
    assert (call.is_call, call.is_hosted, call.text_in({"action": "go"})) == (True, False, "go")
    assert item_type("teleport_call_output").is_output
    assert not item_type("teleport").is_call
    assert not item_type("teleport").is_output
