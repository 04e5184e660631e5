"""The waste that `report` names, what it leaves alone, and a subscription's quota."""

import gzip
import json

import pytest

from tests.harness import processes
from tests.harness.recorded import Recording, usage
from tests.harness.upstream import called, result, said, thought, user

HEADER = "Chunk ID: {0}ab\nWall time: 0.{0} seconds\nProcess exited with code 1\nOutput:\n"
RUNNING = "Chunk ID: {0}c\nWall time: 1.{0} seconds\nProcess running with session ID {0}\nOutput:\n"
INPUT_PRICE, CACHED_PRICE, OUTPUT_PRICE = 5e-6, 0.5e-6, 30e-6


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "run.flows")


def play(recording, rounds, way="whole"):
    """Each round is a list of (call, output). The last reply is an answer."""
    history, parent = [user("Fix it.")], None
    sent = history
    for pairs in [*rounds, []]:
        output = [thought(), *(call for call, _ in pairs)] if pairs else [said("Done.")]
        results = [result(*pair) for pair in pairs]
        if way == "chat":
            history = chat_turn(recording, history, pairs)
            continue
        parent = recording.turn(sent, output=output, previous_response_id=parent)["id"]
        if way == "references":
            output = [{"type": "item_reference", "id": item["id"]} for item in output]
        history = [*history, *output, *results]
        sent = {"by id": results, "window": [history[0], *history[1:][-9:]]}.get(way, history)
        parent = parent if way == "by id" else None


def chat_turn(recording, messages, pairs):
    calls = [{"id": call["call_id"], "type": "function", "function": call} for call, _ in pairs]
    message = {"role": "assistant", "content": None, "tool_calls": calls}
    reply = {"choices": [{"message": message, "finish_reason": "stop"}]}
    reply["usage"] = {"prompt_tokens": 100, "completion_tokens": 10}
    recording.exchange({"model": "gpt-5.5", "messages": messages}, reply, "/v1/chat/completions")
    results = [{"role": "tool", "tool_call_id": c["call_id"], "content": out} for c, out in pairs]
    return [*messages, message, *results]


def findings(recording):
    return [finding for one in recording.conversations() for finding in one["findings"]]


def run(command, output="failed"):
    return called("exec_command", cmd=command), output


def poll(number, chars=""):
    return called("write_stdin", session_id=7, chars=chars), RUNNING.format(7)


@pytest.mark.parametrize("way", ["whole", "by id", "references", "window", "chat"])
def test_a_loop_is_named_priced_and_quoted(recording, way):
    failing = [[run("make test", HEADER.format(n) + "failed")] for n in range(9)]
    play(recording, [[run("ls")], *failing], way)
    (found,) = findings(recording)
    assert found == {
        "kind": "loop",
        "turn": 3,
        "cost": pytest.approx(8 * (100 * INPUT_PRICE + 10 * OUTPUT_PRICE)),
        "reason": "the same call to exec_command gave the same result 9 times: make test",
    }
    assert "loop from turn 3, $0.0064: the same call" in recording.report()


def repeated(count, step):
    return [pairs for number in range(count) for pairs in step(number)]


def screenshot(data):
    return called("look"), [{"type": "input_image", "image_url": f"data:image/png;base64,{data}"}]


def script(text):
    call = called("exec")
    del call["arguments"]
    return call | {"type": "custom_tool_call", "input": text}, "Script completed"


CASES = {
    "a fourth try": (4, lambda n: [[run("make")]], ["loop"]),
    "three tries": (3, lambda n: [[run("make")]], []),
    "a cycle": (4, lambda n: [[run("edit")], [run("make")], [run("undo")]], ["loop"]),
    "a cycle with a repeat": (4, lambda n: [[run("a")], [run("a")], [run("b")]], ["loop"]),
    "parallel, in any order": (4, lambda n: [[run("a"), run("b")][:: (-1) ** n]], ["loop"]),
    "times": (4, lambda n: [[run("t", f"[10:0{n}:11] 1 failed in {n * 7}.31s")]], ["loop"]),
    "a request's id": (
        4,
        lambda n: [[run("t", f"Request ID: req_a{n}, at 0x7f00aa0{n}")]],
        ["loop"],
    ),
    "one id for every call": (4, lambda n: [[(run("a")[0] | {"call_id": "0"}, "x")]], ["loop"]),
    "the same screen": (4, lambda n: [[screenshot("AAAA")]], ["loop"]),
    "another screen": (6, lambda n: [[screenshot(f"AAA{n}")]], []),
    "progress": (6, lambda n: [[run("make", f"{9 - n} tests failed in 0.3s")]], []),
    "a queue of ids": (6, lambda n: [[run("pop", f"{n}2345678-aaaa-4bbb-8ccc-123456789abc")]], []),
    "other arguments": (6, lambda n: [[run(f"touch {n}", "")]], []),
    "edits between tests": (6, lambda n: [[run(f"edit {n}")], [run("make")]], []),
    "two polls": (2, lambda n: [[poll(n)]], []),
    "polls": (6, lambda n: [[poll(n)]], ["polling"]),
    "typing": (6, lambda n: [[poll(n, "y\n")]], ["loop"]),
    "a subagent": (6, lambda n: [[(called("wait_agent", targets=["a"]), "{}")]], ["polling"]),
    "sleeping": (6, lambda n: [[run("sleep 30 && gh run view", "queued")]], ["polling"]),
    "a look after each wait": (6, lambda n: [[run("sleep 9")], [run("status")]], ["polling"]),
    "polls in a script": (
        6,
        lambda n: [[script('text(await tools.write_stdin({session_id: 7, chars: ""}))')]],
        ["polling"],
    ),
    "a slow command, again and again": (
        4,
        lambda n: [[run("make", RUNNING.format(n))], *([poll(n)] for _ in range(n + 1))],
        ["loop", "polling"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_a_loop_and_what_is_polling(recording, case):
    count, step, kinds = CASES[case]
    play(recording, repeated(count, step))
    assert sorted(one["kind"] for one in findings(recording)) == kinds


def test_a_user_who_asks_again_and_samples_of_one_request_make_no_loop(recording):
    history = []
    for _ in range(5):
        call, output = run("make")
        history += [user("Again."), call, result(call, output)]
        for _ in range(4):
            answer = recording.turn(history)["output"]
        history += answer
    assert findings(recording) == []


def test_a_failed_request_inside_a_loop_is_no_repeat(recording):
    history = [user("Go.")]
    for _ in range(5):
        call, output = run("make")
        recording.exchange({"model": "gpt-5.5", "input": history}, {"error": {}}, status=500)
        recording.turn(history, output=[call])
        history += [call, result(call, output)]
    (found,) = findings(recording)
    assert (found["turn"], "4 times" in found["reason"]) == (4, True)
    assert found["cost"] == pytest.approx(3 * (100 * INPUT_PRICE + 10 * OUTPUT_PRICE))


@pytest.mark.parametrize(("words", "expected"), [(400, ["unused_tools"]), (1, [])])
def test_unused_tools_cost_what_their_definitions_did(recording, words, expected):
    def tool(name):
        return {"type": "function", "name": name, "description": "Words and more. " * words}

    tools = [tool("used"), {"type": "namespace", "name": "box", "tools": [tool("spare")]}]
    call = called("used")
    recording.turn([user("Go.")], usage(8 * words + 50), [call], tools=tools)
    recording.turn([user("Go."), call, result(call, "ok")], usage(8 * words + 80), tools=tools)
    (conversation,) = recording.conversations()
    assert [one["kind"] for one in conversation["findings"]] == expected
    (spare,) = (one for one in conversation["sources"] if one["name"] == "spare")
    for found in conversation["findings"]:
        assert (found["turn"], found["cost"]) == (1, spare["cost"])
        assert found["reason"].endswith("1 tool that the model never called: spare")


def talk(recording, prompts, tokens=2000, cached=(0, 0, 0, 0), as_item=False):
    history = []
    for prompt, found in zip(prompts, cached, strict=True):
        history.append(user(f"Question {len(history)}"))
        fields = {"items": history, "instructions": prompt}
        if as_item:
            fields = {"items": [{"role": "system", "content": prompt}, *history]}
        history += recording.turn(used=usage(tokens, found), **fields)["output"]


CLOCKS = [f"Be brief. It is 09:1{n} now." for n in range(4)]


@pytest.mark.parametrize(("as_item", "cause"), [(False, "instructions"), (True, "item 1")])
def test_a_clock_in_the_prompt_is_why_nothing_is_cached(recording, as_item, cause):
    talk(recording, CLOCKS, as_item=as_item)
    (found,) = findings(recording)
    assert (found["kind"], found["turn"]) == ("never_cached", 2)
    assert found["cost"] == pytest.approx(3 * 2000 * (INPUT_PRICE - CACHED_PRICE))
    assert all(words in found["reason"] for words in (f"{cause} changed", "09:12", "09:13"))


@pytest.mark.parametrize(
    "how",
    [
        {"prompts": ["A server with no cache."] * 4},
        {"prompts": CLOCKS, "tokens": 900},
        {"prompts": CLOCKS, "cached": [None] * 4},
        {"prompts": [*CLOCKS[:3], CLOCKS[2]], "cached": [0, 0, 0, 1920]},
    ],
)
def test_other_misses_are_not_blamed_on_the_prompt(recording, how):
    talk(recording, **how)
    assert findings(recording) == []


def test_a_quoted_command_is_inert_and_has_no_key(recording):
    key = "sk-test-0123456789"
    history = [user("Go.")]
    for _ in range(5):
        call, output = run(f"curl -H {key} \x1b[2J\nmore", "no " * 900)
        recording.turn(history, output=[call], headers={"key": f"Bearer {key}"})
        history += [call, result(call, output)]
    text = recording.report()
    assert "loop" in text and "curl -H" in text
    assert key not in text and "\x1b" not in text


@pytest.mark.shared
def test_the_public_recordings_have_no_loop_and_their_sources_add_up(recording):
    for name in ("responses", "chat"):
        with gzip.open(processes.SHARED / "data" / f"{name}.jsonl.gz") as lines:
            for number, line in enumerate(lines):
                for one in json.loads(line)["exchanges"]:
                    path = "/v1/" + {"chat": "chat/completions"}.get(name, name)
                    key = f"sk-{name}-{number}"
                    recording.exchange(one["request"], one["response"], path, one["status"], key)
    conversations = recording.conversations()
    assert sum(len(one["turns"]) for one in conversations) > 1000
    for one in conversations:
        assert sum(source["input_tokens"] for source in one["sources"]) == one["input_tokens"]
        assert {finding["kind"] for finding in one["findings"]} <= {"unused_tools"}
