"""`responses-relay diff`, on runs that are written here and on the samples."""

import json
import os
import re
import secrets

import pytest
from mitmproxy import http, io
from mitmproxy.test import tflow
from mitmproxy.websocket import WebSocketData, WebSocketMessage

from responses_relay import cli
from tests.harness.hooks import request
from tests.harness.processes import ROOT
from tests.harness.upstream import JSON, SSE, called, result, said, sse, thought, user

BASE = "https://api.openai.com/v1"


def exchange(method, path, body, reply, status=200, **headers):
    asked = request(method, BASE + path, json.dumps(body), **headers)
    flow = tflow.tflow(req=asked, resp=http.Response.make(status, json.dumps(reply), JSON))
    flow.response.timestamp_end = flow.request.timestamp_start
    return flow


def over_http(body, response, **headers):
    flow = exchange("POST", "/responses", body | {"stream": True}, {}, **headers)
    flow.response.headers.update(SSE)
    flow.response.content = b"".join(sse([{"type": "response.completed", "response": response}]))
    return flow


def on_a_socket(body, response):
    flow = tflow.tflow(req=request("GET", f"{BASE}/responses", upgrade="websocket"), resp=True)
    done = {"type": "response.completed", "response": response}
    sent = [(True, body | {"type": "response.create"}), (False, done)]
    flow.websocket = WebSocketData(
        [WebSocketMessage(1, s, json.dumps(m).encode()) for s, m in sent]
    )
    return flow


def job(prompt="When is high tide?", tide="06:40", answer="At 6:40.", socket=False, **headers):
    """Three turns, with new ids, times and sealed reasoning each time."""
    calls = [called("tide", harbour="Dover"), called("wind")]
    outputs = [[thought(), calls[0]], [calls[1]], [said(answer)]]
    news = [user(prompt), result(calls[0], tide), result(calls[1], "Calm.")]
    flows, history, parent = [], [], None
    for new, output in zip(news, outputs, strict=True):
        response = {"id": secrets.token_hex(), "status": "completed", "output": output}
        response |= {
            "model": "gpt-4o",
            "usage": {"input_tokens": 1000, "output_tokens": len(answer)},
        }
        body = {"model": "gpt-4o", "input": [*history, new]}
        if socket:
            flows.append(
                on_a_socket(body | {"input": [new], "previous_response_id": parent}, response)
            )
        else:
            flows.append(over_http(body, response, **headers))
        history, parent = [*history, new, *output], response["id"]
    return flows


def retrieval(query="tides", polls=1, state="completed"):
    store = {"id": f"vs_{secrets.token_hex()}", "object": "vector_store"}
    store["created_at"] = secrets.randbelow(10**9)
    path = f"/vector_stores/{store['id']}"
    tools = [{"type": "file_search", "vector_store_ids": [store["id"]]}]
    return [
        exchange("POST", "/vector_stores", {}, store),
        *(exchange("GET", path, {}, store | {"status": "in_progress"}) for _ in range(polls)),
        exchange("GET", path, {}, store | {"status": state}),
        exchange("POST", f"{path}/search", {"query": query}, {"data": []}),
        over_http({"input": "Go.", "tools": tools}, {"status": "completed", "output": []}),
    ]


@pytest.fixture
def compare(tmp_path, capsys):
    def compare(first, second, *options):
        paths = [tmp_path / "a.flows", tmp_path / "b.flows"]
        for path, flows in zip(paths, (first, second), strict=True):
            with path.open("wb") as file:
                for flow in flows:
                    io.FlowWriter(file).add(flow)
        status = cli.main(["diff", *map(str, paths), *options])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return compare


@pytest.mark.parametrize("sockets", [(False, False), (True, True), (True, False), (False, True)])
def test_two_runs_of_the_same_traffic_are_the_same(compare, sockets):
    status, text = compare(job(socket=sockets[0]), job(socket=sockets[1]))
    assert "Requests are the same in 3 turns.\n\nReplies are the same in 3 turns." in text
    assert status == 0


@pytest.mark.parametrize("socket", [False, True])
def test_it_gives_the_first_turns_that_differ_with_their_words_and_the_totals(compare, socket):
    status, text = compare(job(socket=socket), job(tide="07:15", answer="At 7:15, later."))
    assert status == 1
    assert (
        """
Requests first differ at turn 2 (POST /v1/responses)
  input[3].output
    - 06:40
    + 07:15

Replies first differ at turn 3 (POST /v1/responses)
  output[0].content[0].text
    - At 6:40.
    + At 7:15, later.
"""
        in text
    )
    for row in ("turns 3 3", "input tokens 3,000 3,000", "output tokens 24 45"):
        assert row in re.sub(" +", " ", text)
    assert re.search(r"cost +\$0.0077 +\$0.00(79|80)", text)


def test_a_reply_alone_may_differ(compare):
    status, text = compare(job(), job(answer="Never."))
    assert (status, "Requests are the same in 3 turns." in text) == (1, True)


def test_a_long_text_is_shown_around_what_changed_and_stays_text(compare):
    filler = "word " * 5000
    _, text = compare(job(f"{filler}high {filler}"), job(f"{filler}\x1b[2Jlow {filler}"))
    assert "word \\x1b[2Jlow word" in text
    assert len(text) < 1500


@pytest.mark.parametrize("sign", "-+")
def test_a_run_that_goes_on_differs(compare, sign):
    runs = [job(), job()[:2]]
    if sign == "+":
        runs.reverse()
    status, text = compare(*runs)
    assert (status, "Requests first differ at turn 3" in text) == (1, True)
    assert f"{sign} [function_call_output] Calm." in text


def test_an_error_differs_from_a_reply(compare):
    error = {"error": {"code": "slow_down", "message": "Wait."}}
    refused = exchange("POST", "/responses", {}, error, 429)
    refused.request = job()[0].request
    _, text = compare(job()[:1], [refused])
    for words in (
        "+ HTTP 429",
        "+ slow_down: Wait.",
        '- [function_call tide] {"harbour": "Dover"}',
    ):
        assert words in text


def test_results_that_swap_their_calls_differ(compare):
    def run(order):
        calls = [called("tide"), called("wind")]
        first = over_http({"input": "Go."}, {"status": "completed", "output": calls})
        results = [result(calls[index], "ok") for index in order]
        return [first, over_http({"input": [*calls, *results]}, {"status": "completed"})]

    assert "- <call 1>\n    + <call 2>" in compare(run([0, 1]), run([1, 0]))[1]


def test_threads_may_take_their_turns_in_another_order(compare):
    def threads():
        return [job(name, **{"thread-id": name}) for name in "ab"]

    (a, b), (c, d) = threads(), threads()
    assert compare([*a, *b], [d[0], c[0], d[1], d[2], c[1], c[2]])[0] == 0
    assert compare([*job("a"), *job("b")], [*job("b"), *job("a")])[0] == 1


def test_other_requests_are_compared_apart_from_ids_times_and_polls(compare):
    models = exchange("GET", "/models", {}, {"data": []})
    assert compare(retrieval(polls=1), [models, *retrieval(polls=4)])[0] == 0
    status, text = compare(retrieval(), retrieval("winds", state="failed"))
    assert (status, "Requests are the same in 1 turn." in text) == (1, True)
    assert "other request 3 (POST /v1/vector_stores/<vector_store 1>/search)\n  query" in text
    assert "body.status\n    - completed\n    + failed" in text


def test_text_of_your_own_can_be_set_aside(compare):
    assert compare(job(), job(tide="07:15"), "--ignore", r"\d\d:\d\d")[0] == 0


def test_no_key_is_printed(compare):
    key = "sk-proj-Zq8Xw3LmT5vB7nK2"
    _, text = compare(job(), job(key, answer=key, authorization=f"Bearer {key}"))
    assert (text.count("+ <credential>"), key in text) == (2, False)


def test_a_reply_that_the_client_gave_up_on_is_compared_as_none(compare):
    stalled = job()
    stalled[1].response.raw_content = None
    stalled[1].response.headers["content-type"] = "application/json"
    stalled[1].error = tflow.terr("Client disconnected.")
    assert compare(stalled, stalled)[0] == 0
    assert compare(job(), stalled)[0] == 1


def test_replies_that_were_not_recorded_are_not_called_the_same(compare):
    bodiless = job()
    bodiless[1].response.raw_content = None
    status, text = compare(job(), bodiless)
    assert (status, "b.flows lacks a body of 1 exchange" in text) == (2, True)


@pytest.mark.parametrize("make", [lambda path: None, os.mkdir, os.mkfifo, lambda p: p.touch()])
def test_a_file_that_cannot_be_read_is_trouble(tmp_path, capsys, make):
    make(tmp_path / "bad")
    assert cli.main(["diff", str(ROOT / "flows/agent-loop.flows"), str(tmp_path / "bad")]) == 2
    printed = capsys.readouterr()
    assert (printed.out, str(tmp_path / "bad") in printed.err) == ("", True)


@pytest.mark.parametrize("sample", sorted(ROOT.glob("flows/*.flows")), ids=lambda path: path.stem)
def test_a_sample_is_the_same_as_itself_and_no_other(sample):
    earlier = ROOT / "tests/fixtures/recording-1.flows"
    assert [cli.main(["diff", str(sample), str(other)]) for other in (sample, earlier)] == [0, 1]


def test_a_warning_about_a_file_is_given_once(tmp_path, caplog):
    file = tmp_path / "a.yaml"
    file.write_text("format: 2\nturns:\n- input: a\n  reply: Press the # key\n")
    assert cli.main(["diff", str(file), str(file)]) == 0
    assert caplog.text.count("YAML ends the text") == 1
