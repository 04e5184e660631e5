"""Which turns `report` takes for one conversation."""

import gzip
import json

import pytest

from responses_relay.api.caller import Caller
from responses_relay.api.coding import Body
from responses_relay.config.values import Config
from responses_relay.exchange.admission import Exchange
from responses_relay.usage.conversations import Tracker
from tests.harness import processes
from tests.harness.recorded import Recording, usage
from tests.harness.upstream import called, result, said, user

SYSTEM = {"role": "developer", "content": "Be brief."}
COMPACTION = {"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"}


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "run.flows")


def talk(recording, turns, history=None, **options):
    history = [SYSTEM] if history is None else history
    for _ in range(turns):
        history.append(user(f"Question {len(history)}?"))
        history += recording.turn(history, **options)["output"]
    return history


def test_two_chains_that_say_the_same_stay_apart(recording):
    parents = [None, None]
    for _ in range(6):
        for chain, parent in enumerate(parents):
            reply = recording.turn("continue", output=[said("OK")], previous_response_id=parent)
            parents[chain] = reply["id"]
    first, second = recording.conversations()
    assert len(first["turns"]) == len(second["turns"]) == 6
    assert first["id"] != second["id"]


def test_the_same_job_twice_is_two_conversations(recording):
    for _ in range(2):
        talk(recording, 3, output=[said("OK")])
    assert recording.lengths() == [3, 3]


def test_conversations_that_differ_only_in_their_opening_stay_apart(recording):
    histories = [[SYSTEM, user(f"Job {number}")] for number in range(12)]
    for _ in range(3):
        for history in histories:
            history += [*recording.turn(history, output=[said("OK")])["output"], user("continue")]
    assert recording.lengths() == [3] * 12


@pytest.mark.parametrize(
    "change",
    [
        lambda items: [SYSTEM | {"content": "Be long."}, *items[1:]],
        lambda items: [SYSTEM, user("Another opening"), *items[2:]],
        lambda items: [SYSTEM, *items[-2:]],
        lambda items: [SYSTEM, user("A summary."), *items[-2:]],
        lambda items: [SYSTEM, *items[1::2], user("A summary.")],
        lambda items: items[:3],
        lambda items: [{"id": item["id"]} if "id" in item else item for item in items],
    ],
    ids=["system", "edited", "trimmed", "summary", "users kept", "rewound", "references"],
)
def test_a_conversation_goes_on_through_a_changed_history(recording, change):
    history = talk(recording, 4, instructions="One.")
    talk(recording, 2, change(history), instructions="Two.")
    assert recording.lengths() == [6]


def test_compact_is_a_turn_and_what_it_returns_continues_the_conversation(recording):
    history = talk(recording, 2)
    compacted = {"object": "response.compaction", "output": [COMPACTION], "usage": usage(7)}
    recording.exchange({"model": "gpt-5.5", "input": history}, compacted, "/v1/responses/compact")
    talk(recording, 1, [COMPACTION])
    (conversation,) = recording.conversations()
    assert [turn["input_tokens"] for turn in conversation["turns"]] == [100, 100, 7, 100]


def test_a_subagent_is_its_own_conversation(recording):
    parent = {"session_id": "s", "thread_id": "parent"}
    history = talk(recording, 2, headers=parent)
    talk(recording, 1, [*history], headers=parent | {"thread_id": "forked"})
    talk(recording, 1, [user("Only a summary.")], headers=parent, instructions="New.")
    talk(recording, 2, [], headers={"session_id": "t"})
    talk(recording, 3, [user("Search.")], headers={"session_id": "t"}, instructions="You search.")
    assert recording.lengths() == [3, 1, 2, 3]
    assert [one["id"] for one in recording.conversations()][:3] == ["parent", "forked", "t"]


def test_a_shared_cache_key_or_example_does_not_join_conversations(recording):
    for question in "abc":
        recording.turn([user(question)], prompt_cache_key="shop")
    for question in "de":
        recording.turn([user("2 + 2"), said("4"), user(question)])
    assert recording.lengths() == [1] * 5


@pytest.mark.parametrize("key", [None, "shop"])
@pytest.mark.parametrize("in_step", [True, False])
@pytest.mark.parametrize("output", [None, [said("OK")]], ids=["own replies", "the same reply"])
def test_twelve_samples_of_one_task_are_twelve(recording, key, in_step, output):
    histories = [[SYSTEM] for _ in range(12)]
    for turns in (1, 1, 1) if in_step else (3,):
        for history in histories:
            talk(recording, turns, history, output=output, prompt_cache_key=key)
    assert recording.lengths() == [3] * 12


def test_chat_samples_each_keep_their_own_turns(recording):
    histories = [[user("Go.")] for _ in range(12)]
    for _ in range(3):
        for number, messages in enumerate(histories):
            message = {"role": "assistant", "content": f"Way {number}."}
            reply = {"choices": [{"message": message}], "usage": usage(9, output=number)}
            recording.exchange({"model": "m", "messages": messages}, reply, "/v1/chat/completions")
            messages += [message, user("Go on.")]
    assert [one["output_tokens"] for one in recording.conversations()] == [3 * n for n in range(12)]


@pytest.mark.parametrize("named", [{}, {"prompt_cache_key": "k"}, {"headers": {"session_id": "s"}}])
@pytest.mark.parametrize("times", [1, 6])
@pytest.mark.parametrize(
    "aside",
    [
        lambda items: [user("Give this a title.")],
        lambda items: [*items[:3], user("Give this a title.")],
        lambda items: [*items, user("Suggest a next question.")],
        lambda items: [*items[:3], user("Edited")],
        lambda items: [SYSTEM, user("Edited"), *items[2:-1]],
    ],
    ids=["unrelated", "on the opening", "on it all", "an early turn edited", "the latest edited"],
)
def test_a_conversation_outlasts_side_requests_and_edited_replays(recording, named, times, aside):
    history = talk(recording, 6, **named)
    for _ in range(times):
        recording.turn(aside(history), usage(7), **named)
    talk(recording, 2, history, **named)
    own = [turn["input_tokens"] for turn in recording.conversations()[0]["turns"]]
    assert own.count(100) == 8


def test_a_subagent_names_its_parent(recording):
    talk(recording, 1, headers={"thread_id": "root"})
    talk(recording, 1, headers={"thread_id": "child", "x_codex_parent_thread_id": "root"})
    metadata = {"x-codex-parent-thread-id": "child"}
    talk(recording, 1, headers={"thread_id": "grandchild"}, client_metadata=metadata)
    assert [one["parent"] for one in recording.conversations()] == [None, "root", "child"]


def test_a_very_long_conversation_stays_one(recording):
    history = [SYSTEM, *map(user, map(str, range(12_000)))]
    talk(recording, 3, history)
    assert recording.lengths() == [3]


def test_callers_share_no_conversation(recording):
    history = talk(recording, 2, headers={"thread_id": "t"})
    talk(recording, 1, history, headers={"thread_id": "t", "key": "sk-two"})
    assert recording.lengths() == [2, 1]


def test_retries_stay_in_their_conversation(recording):
    failed = {"status": "failed", "error": {"code": "upstream_error"}}
    history = [user("Go.")]
    for _ in range(2):
        for _ in range(6):
            recording.exchange({"model": "gpt-5.5", "input": history}, failed)
        (call,) = recording.turn(history, output=[called("look")])["output"]
        history += [call, result(call, "Seen.")]
    (conversation,) = recording.conversations()
    assert (len(conversation["turns"]), conversation["input_tokens"]) == (14, 200)


def test_chat_completions_count_with_cache_write_and_reasoning_tokens(recording):
    messages = []
    for number in range(3):
        messages.append(user(f"Question {number}"))
        message = {"role": "assistant", "content": f"Answer {number}"}
        used = {"prompt_tokens": 50, "completion_tokens": 9}
        used["prompt_tokens_details"] = {"cached_tokens": 20, "cache_write_tokens": 4}
        used["completion_tokens_details"] = {"reasoning_tokens": 3}
        reply = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": used}
        recording.exchange({"model": "m", "messages": messages}, reply, "/v1/chat/completions")
        messages.append(message)
    (conversation,) = recording.conversations()
    kinds = ("input", "cached", "cache_write", "output", "reasoning")
    assert [conversation[f"{kind}_tokens"] for kind in kinds] == [150, 60, 12, 27, 9]


def test_the_oldest_conversations_are_forgotten_first():
    conversations = Tracker(pytest.fail, budget=100_000)

    def conversation(name):
        caller = Caller.of("http://upstream", "/responses", [("thread-id", name)])
        return conversations.place(Exchange(caller, Config(), Body(b"", 0))).conversation

    busy, quiet = conversation("busy"), conversation("quiet")
    for number in range(200):
        conversation(str(number))
        assert conversation("busy") is busy
    assert conversation("quiet") is not quiet


@pytest.mark.shared
@pytest.mark.parametrize(
    ("corpus", "path", "keys"),
    [
        ("responses", "/v1/responses", ("input_tokens", "output_tokens")),
        ("chat", "/v1/chat/completions", ("prompt_tokens", "completion_tokens")),
    ],
)
def test_totals_of_the_public_recordings_are_the_sum_of_their_usage(recording, corpus, path, keys):
    expected = [0, 0, 0]
    with gzip.open(processes.SHARED / f"data/{corpus}.jsonl.gz") as lines:
        for number, line in enumerate(lines):
            for one in json.loads(line)["exchanges"]:
                text = one["response"]
                recording.exchange(one["request"], text, path, one["status"], f"sk-{number}")
                used = last_usage(text) if one["status"] == 200 else {}
                cached = (used.get(f"{keys[0]}_details") or {}).get("cached_tokens")
                asked, answered = (used.get(key) or 0 for key in keys)
                answered = max(answered, used.get("total_tokens", 0) - asked)
                for index, count in enumerate([asked, answered, cached]):
                    expected[index] += count or 0
    conversations = recording.conversations("--html", recording.path.with_suffix(".html"))
    kinds = ("input_tokens", "output_tokens", "cached_tokens")
    assert [sum(one[kind] for one in conversations) for kind in kinds] == expected
    assert min(expected[:2]) > 1000


def last_usage(text):
    lines = [line[5:] for line in text.split("\n") if line.startswith("data:")] or [text]
    events = [json.loads(line) for line in lines if line.lstrip().startswith("{")]
    found = [event.get("response", event).get("usage") for event in events]
    return next(filter(None, reversed(found)), {})
