import pytest

from responses_relay.api import tools

ACTING = [
    {"type": "mcp"},
    {"type": "code_interpreter"},
    {"type": "shell", "environment": {"type": "container_auto"}},
    {"type": "namespace", "tools": [{"type": "function"}, {"type": "mcp"}]},
    {"type": "not_yet_invented"},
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
    assert tools.acts(tool) is (tool in ACTING)
