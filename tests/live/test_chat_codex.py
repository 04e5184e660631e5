"""The real Codex CLI on a strict chat-only server. Its tools depend on the model's name."""

import json

import pytest

from responses_relay.dialects.chat.workarounds import Workaround
from tests.harness.chat import ChatServer, call, codex
from tests.harness.chat_habits import HABITS
from tests.harness.upstream import json_reply

pytestmark = pytest.mark.codex

PATCH = '*** Begin Patch\n*** Add File: tide.txt\n+High "water" at 4:40 é\n*** End Patch\n'
SHELL_PATCH = f"apply_patch <<'END'\n{PATCH}END"
COMMANDS = [("exec_command", {"cmd": f"echo $((6 * {n}))"}, f"\n{6 * n}\n") for n in (7, 8)]
GOAL = ("get_goal", {}, '"goal":null')


def script(code, expected):
    return ("exec", {"input": code}, expected)


# Each step is one reply's calls: the end of a tool's name, its arguments, and part of its result.
JOBS = {
    "gpt-5.5": [
        COMMANDS,
        [("apply_patch", {"input": PATCH}, "tide.txt")],
        [("tool_search", {"query": "goal"}, "get_goal")],
        [GOAL],
    ],
    "unknown-model": [COMMANDS, [("exec_command", {"cmd": SHELL_PATCH}, "tide.txt")], [GOAL]],
    "gpt-5.6-sol": [
        [
            script(f"text((await tools.exec_command({json.dumps(arguments)})).output)", result)
            for _, arguments, result in COMMANDS
        ],
        [script(f"await tools.apply_patch({json.dumps(PATCH)})", "completed")],
        [("list_agents", {}, "/root")],
    ],
}


@pytest.mark.parametrize("model", JOBS)
def test_codex_uses_every_kind_of_tool(start, stack, tmp_path, model):
    server, steps = stack.enter_context(ChatServer()), JOBS[model]

    def answer(body):
        replies = [message for message in body["messages"] if message["role"] == "assistant"]
        thoughts = [reply.get("reasoning_content") for reply in replies]
        assert thoughts == [f"Step {n}." for n in range(len(replies))], "reasoning is missing"
        if len(replies) == len(steps):
            return {"content": "The job is done."}
        names = [tool["function"]["name"] for tool in body["tools"]]
        calls = [
            call(next(name for name in names if name.endswith(own)), **arguments)
            for own, arguments, _ in steps[len(replies)]
        ]
        return {"reasoning_content": f"Step {len(replies)}.", "tool_calls": calls}

    server.model = answer
    done = codex(start(target=server.url, relay_chat=True).url, tmp_path, model, "Do the job.")
    assert (done.stdout.strip(), server.refusals) == ("The job is done.", []), done.stderr
    assert (tmp_path / "work" / "tide.txt").read_text() == 'High "water" at 4:40 é\n'
    final = server.bodies[-1]["messages"]
    results = [message["content"] for message in final if message["role"] == "tool"]
    for result, (_, _, expected) in zip(results, (c for s in steps for c in s), strict=True):
        assert expected in result
    assert all(final[: len(body["messages"])] == body["messages"] for body in server.bodies)


def test_codex_is_told_at_once_that_its_context_is_full(start, stack, tmp_path):
    server = stack.enter_context(ChatServer())
    server.model = lambda body: json_reply(500, {"error": "Context size has been exceeded."})
    done = codex(start(target=server.url, relay_chat=True).url, tmp_path, "gpt-5.5", "Do the job.")
    assert ("context window" in done.stderr, len(server.bodies)) == (True, 1), done.stderr


def test_codex_finishes_on_a_server_with_many_habits(start, stack, tmp_path):
    server = stack.enter_context(ChatServer())
    cures = [Workaround.NO_SYSTEM_ROLE, Workaround.SHORT_CALL_IDS, Workaround.FILL_REASONING]
    server.habits = [HABITS[cure] for cure in cures]
    cut = call("exec_command")
    cut["function"]["arguments"] = '{"cmd": "ec'
    replies = [
        {"tool_calls": [cut]},
        {"tool_calls": [call("exec_command", cmd="echo 1")]},
        {"content": "<think>That was all.</think>The job is done."},
    ]
    server.model = lambda body: replies.pop(0)
    relay = start(target=server.url, relay_chat=True)
    done = codex(relay.url, tmp_path, "gpt-5.5", "Do the job.")
    assert done.stdout.strip() == "The job is done.", done.stderr
    assert len(server.refusals) == len(cures)
    assert all(cure.value in relay.lines(3)[-1] for cure in cures)
