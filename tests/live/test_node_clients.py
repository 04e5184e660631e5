"""Real clients that echo a reply in spellings of their own, directly and through the relay."""

import json
import subprocess

import pytest

from tests.harness import processes
from tests.harness.upstream import Upstream, tool_loop

pytestmark = pytest.mark.node
STEPS = 4


def node(script):
    return lambda url: ([processes.tool("node"), processes.ROOT / "tests/clients" / script], {})


def opencode(url):
    config = {"autoupdate": False, "share": "disabled", "snapshot": False}
    config |= {
        "enabled_providers": ["openai"],
        "provider": {"openai": {"options": {"baseURL": url}}},
    }
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
    env = {f"OPENCODE_DISABLE_{name}": "1" for name in off}
    env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "npm_config_offline": "true"}
    return [processes.tool("opencode"), "run", "--title", "t", "-m", "openai/gpt-5.5", "Sail."], env


def in_full(call, events):
    """With the events around each item's content, which these clients build their echo from."""
    full = []
    for event in events:
        item = event.get("item", {})
        where = {"item_id": item.get("id"), "output_index": event.get("output_index")}
        if event["type"].endswith(".added") and item["type"] == "reasoning":
            where["summary_index"], part = 0, item["summary"][0]
            kind = "response.reasoning_summary"
            full += [
                event | {"item": item | {"summary": []}},
                {"type": f"{kind}_part.added", **where, "part": part | {"text": ""}},
                {"type": f"{kind}_text.delta", **where, "delta": part["text"]},
                {"type": f"{kind}_part.done", **where, "part": part},
            ]
        else:
            full.append(event | {"content_index": 0} if "delta" in event else event)
    return full


def read_by_model(context):
    """Without the ids, which differ between runs, and in one spelling."""

    def read(item):
        if "arguments" in item:
            return json.loads(item["arguments"])
        said = item.get("summary") or item.get("output") or item["content"]
        return [said] if isinstance(said, str) else [part["text"] for part in said]

    return [(item.get("role") or item["type"], read(item)) for item in context]


@pytest.mark.parametrize(
    ("client", "tool", "options"),
    [
        (node("vercel.cjs"), "tide", {}),
        (node("openai.cjs"), "tide", {}),
        (opencode, "bash", {"relay_bridge": True}),
    ],
    ids=["vercel", "openai", "opencode"],
)
def test_every_later_turn_is_a_delta(start, upstream, stack, tmp_path, client, tool, options):
    def arguments(step):
        return (
            {"harbour": f"H{step}"} if tool == "tide" else {"command": "echo", "description": "d"}
        )

    direct = stack.enter_context(Upstream())
    for server, url in ((direct, direct.url), (upstream, start(**options).url)):
        server.model, server.tamper = tool_loop(STEPS, tool, arguments), in_full
        command, env = client(f"{url}/v1")
        env |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "sk-fake", "DO_NOT_TRACK": "1"}
        env |= {"NODE_PATH": str(processes.ROOT / ".tools/node_modules"), "HOME": str(tmp_path)}
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=80,
            cwd=tmp_path,
            env=processes.environment(PWD=str(tmp_path), **env),
        )
        assert f"Finished after {STEPS} steps." in done.stdout, done.stdout + done.stderr
    assert [bool(call.parent) for call in upstream.calls] == [False, *[True] * STEPS]
    contexts = [[read_by_model(call.context) for call in s.calls] for s in (direct, upstream)]
    assert contexts[0] == contexts[1]
    assert [kind for kind, _ in contexts[1][-1]].count("reasoning") == STEPS
