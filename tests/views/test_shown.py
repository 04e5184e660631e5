"""Which items the page shows, and how. What needs a browser is in test_page.py."""

import json
import re

import pytest
from mitmproxy import io

from responses_relay.views import transcript
from responses_relay.views.unescaped import unescaped
from tests.harness.recorded import Recording, run_report
from tests.harness.upstream import called, result, said, user

YES = {"role": "assistant", "content": "Yes"}


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "run.flows")


def page_of(recording):
    page = recording.path.with_suffix(".html")
    recording.report("--html", page)
    return page.read_text()


def items_on(page):
    return re.findall(r'class="item \w+" id="c1-([^"]+)"', page)


def chat_turn(recording, messages, reply):
    completion = {"choices": [{"message": reply, "finish_reason": "stop"}]}
    recording.exchange({"messages": messages}, completion, "/v1/chat/completions", thread_id="t")


@pytest.mark.parametrize("is_chat", [False, True])
def test_an_echo_is_left_out_and_each_repeat_of_it_is_shown(recording, is_chat):
    for history in ([user("a")], [user("a"), YES, user("b"), YES, user("c"), YES, user("d")]):
        if is_chat:
            chat_turn(recording, history, YES | {"reasoning": "Hm."})
        else:
            recording.turn(history, output=[said("Yes")])
    later = [f"t2-i{number}" for number in range(3, 8)]
    assert items_on(page_of(recording)) == ["t1-i1", "t1-r1", *later, "t2-r1"]


def test_an_edited_history_shows_only_what_is_new(recording):
    history = [user("a"), YES, user("b"), YES, user("c")]
    history += recording.turn(history)["output"]
    recording.turn([user("edited"), *history[1:], user("d")])
    assert items_on(page_of(recording))[6:] == ["t2-i1", "t2-i7", "t2-r1"]


def test_a_chat_result_names_its_call_and_a_large_reply_links_to_its_turn(recording):
    function = {"name": "tide", "arguments": "Dover"}
    reply = {"role": "assistant", "content": "word " * 200}
    reply["tool_calls"] = [{"id": "0", "type": "function", "function": function}]
    chat_turn(recording, [user("a")], reply | {"reasoning": "Hm."})
    chat_turn(recording, [user("a"), reply, {"role": "tool", "tool_call_id": "0"}], YES)
    page = page_of(recording)
    assert 'href="#c1-t1-r1">tide Dover</a>' in page
    assert 'href="#c1-t1-r1">item 2, assistant' in page


def test_unescaping_reveals_no_credential_and_no_control(recording):
    key = "sk-test-0123456789"
    hidden = '{"key": "\\u0073' + key[1:] + '", "text": "\\u202e\\u001b"}'
    call = called("env") | {"arguments": hidden}
    recording.turn([call, result(call, hidden)], headers={"key": f"Bearer {key}"})
    page = page_of(recording)
    assert [text for text in (key[1:], "\u202e", "\x1b") if text in page] == []


def test_a_tools_description_has_its_line_breaks(recording):
    recording.turn("a", tools=[{"name": "tide", "description": "High.\nLow."}])
    assert "description:\n  High.\n  Low." in page_of(recording)


def test_only_a_turn_that_is_known_to_have_failed_counts_as_failed(recording):
    short = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    recording.exchange({"input": "a"}, short)
    recording.exchange({"input": "b", "stream": True}, "")
    counts = {"data": [], "usage": {"prompt_tokens": 8, "total_tokens": 8}}
    recording.exchange({"model": "text-embedding-3-small", "input": "c"}, counts, "/v1/embeddings")
    page = recording.path.with_suffix(".html")
    assert run_report(recording.path, "--html", page)[0] == 0
    opening = page.read_text().partition("<main")[0]
    assert "Failed turns</dt><dd>0</dd><dd>of 3; 1 incomplete" in opening
    assert all(text in opening for text in ("max_output_tokens", "text-embedding-3-small"))


def test_the_page_says_what_the_run_used_of_a_quota(recording):
    recording.turn("a")
    recording.turn("b")
    flows = io.read_flows_from_paths([recording.path])
    with recording.path.open("wb") as file:
        for flow, percent in zip(flows, ("38", "41"), strict=True):
            flow.response.headers["x-codex-primary-used-percent"] = percent
            flow.response.headers["x-codex-primary-window-minutes"] = "300"
            io.FlowWriter(file).add(flow)
    assert re.search("this run used [^<]*3% of the 5-hour limit", page_of(recording))


def test_an_error_with_no_message_shows_its_body(recording):
    recording.exchange({"input": "a"}, {"fault": "No berth is free."}, status=409)
    assert "No berth is free." in page_of(recording)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": 1}', '{"a": 1}'),
        ("C:\\new", "C:\\new"),
        ('{"cut": "a\\n', '{"cut": "a\\n'),
        ('{"a": "\\n", "a": 2}', '{"a": "\\n", "a": 2}'),
        ("[" * 5000 + '"\\n"' + "]" * 5000, "[" * 5000 + '"\\n"' + "]" * 5000),
        ('"a\\nb"', "a\nb"),
        ('{"a": "\\u00e9", "b": [], "c": "", "d": 1e400}', 'a: é\nb: []\nc: ""\nd: 1e400'),
        ('[{"a": "x\\ny", "b": null}, 2]', "- a:\n    x\n    y\n  b: null\n- 2"),
        (json.dumps({"text": json.dumps({"a": "é"})}), "text: a: é"),
        ('Output:\n{"a": "\\u00e9"}\n{"a": 2}', 'Output:\na: é\n{"a": 2}'),
    ],
    ids=range(10),
)
def test_json_with_escapes_is_laid_out_and_all_else_stays(text, expected):
    assert unescaped(text) == expected


def test_mitmweb_too_names_a_results_call_and_unescapes_all_but_a_prompt():
    call, text = called("tide"), json.dumps({"port": "é"})
    shown = transcript.request({"input": [user(text), call, result(call, text)]}, {})
    assert f"function_call_output of [2] tide ({call['call_id']})\n    port: é" in shown
    assert text in shown
