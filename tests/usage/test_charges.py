"""What a turn or a paid call is charged beyond its counts: fees, estimates, and what is named."""

import base64
import json
import random
import sys

import pytest
from mitmproxy import http

from tests.harness.hooks import hooks, request
from tests.harness.recorded import Recording, usage
from tests.harness.upstream import JSON, said, sse, user

INPUT, CACHED, OUTPUT = 5e-6, 0.5e-6, 30e-6
BASE64 = base64.b64encode(random.Random(0).randbytes(600_000)).decode()
BEGUN = sse([{"type": "response.created", "response": {"id": "resp_cut"}}])[0].decode()


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "run.flows")


def total_of(recording, *arguments):
    return json.loads(recording.report("--json", *arguments))["total"]


def named(recording):
    return {one["call"]: one["replies"] for one in total_of(recording)["left_out"]}


def cut(recording, items, **fields):
    recording.exchange({"model": "gpt-5.5", "input": items, "stream": True, **fields}, BEGUN)


def search(action="search"):
    return {"type": "web_search_call", "status": "completed", "action": {"type": action}}


def test_searches_have_their_fees(recording):
    output = [search()] * 10 + [search("open_page"), search() | {"status": "failed"}]
    recording.turn("a", usage(1000, output=100), output)
    assert total_of(recording)["cost"] == pytest.approx(0.108)
    recording.turn("b", usage(0, output=0), [{"type": "file_search_call"}] * 2)
    total = total_of(recording)
    assert (total["fees"], total["left_out"]) == (pytest.approx(0.105), [])


def test_a_fee_may_be_the_users_own(recording, tmp_path):
    recording.turn("a", usage(0, output=0), [search(), {"type": "file_search_call"}], model="mine")
    price = {"input_mtok": 1, "output_mtok": 1, "web_searches_kcount": 25}
    (tmp_path / "prices.json").write_text(json.dumps({"mine": price}))
    total = total_of(recording, "--prices", tmp_path / "prices.json")
    assert (total["cost"], total["left_out"][0]["call"]) == (0.025, "file_search")


def test_every_other_hosted_tool_is_named(recording):
    hosted = ["code_interpreter_call", "image_generation_call", "mcp_call", "x_search_call"]
    output = [{"type": kind} for kind in (*hosted, "mcp_call", "shell_call_output")]
    output += [{"type": kind, "call_id": "1"} for kind in ("function_call", "shell_call", "a_call")]
    recording.turn("a", output=output)
    tools = ["code_interpreter", "image_generation", "x_search", "shell"]
    assert named(recording) == dict.fromkeys(tools, 1) | {"mcp": 2}


@pytest.mark.parametrize(
    ("model", "cost"),
    [("gpt-image-1", 0.2 * 5 + 0.8 * 10 + 6 * 40), ("gpt-image-1.5", 0.2 * 5 + 0.8 * 8 + 6 * 32)],
)
def test_images_have_their_own_prices(recording, model, cost):
    counts = {"input_tokens": 1000, "output_tokens": 6000}
    counts["input_tokens_details"] = {"image_tokens": 800, "text_tokens": 200}
    reply = {"data": [{"b64_json": BASE64}], "usage": counts}
    recording.exchange({"model": model}, reply, "/v1/images/generations")
    form = f'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\n{model}\r\n--b--\r\n'
    recording.exchange(form, reply, "/v1/images/edits")
    assert total_of(recording)["cost"] == pytest.approx(2 * cost / 1000)


def test_a_completion_is_priced_by_its_counts_or_else_its_size(recording):
    body = {"model": "gpt-3.5-turbo-instruct", "prompt": "a"}
    counts = {"prompt_tokens": 1000, "completion_tokens": 1000}
    recording.exchange(body, {"usage": counts}, "/v1/completions")
    recording.exchange(body, {"choices": [{"text": "abcd" * 5000}]}, "/v1/completions")
    total = total_of(recording)
    assert total["cost"] - total["estimated_cost"] == pytest.approx(0.0035)
    assert total["estimated_cost"] == pytest.approx(0.01, rel=0.01)


def test_every_other_paid_call_is_named_and_nothing_else(recording):
    recording.turn("a")
    for path in ("audio/speech", "images/generations", "rerank", "moderations", "x/sk-1234567"):
        recording.exchange({"model": "m"}, {}, f"/v1/{path}")
    recording.exchange({"model": "m"}, {}, "/v1/audio/speech", status=429)
    for path in ("/v1/batches", "/v1/files", "/blog/images", "/v1/batches/b/cancel"):
        recording.exchange({}, {}, path)
    calls = ["audio/speech", "images/generations", "rerank", "another endpoint", "batches"]
    assert named(recording) == dict.fromkeys(calls, 1)


@pytest.mark.parametrize("chained", [False, True])
def test_an_estimate_starts_from_the_counts_and_the_cache_of_the_turn_before(recording, chained):
    first = recording.turn([user("a")], usage(100_000, cached=90_000), [said("b")])
    new = [user("word " * 800)]
    if chained:
        cut(recording, new, previous_response_id=first["id"])
    else:
        cut(recording, [user("a"), *first["output"], *new])
    total = total_of(recording)
    assert total["estimated_cost"] == pytest.approx(100_000 * CACHED + 1000 * INPUT, rel=0.01)
    assert (total["input_tokens"], total["estimated_replies"]) == (100_000, 1)


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_image", "image_url": f"data:image/png;base64,{BASE64}"},
        {"type": "input_file", "file_data": BASE64},
        {"type": "input_audio", "input_audio": {"data": BASE64}},
    ],
)
def test_a_file_is_not_estimated_as_text(recording, part):
    cut(recording, [user([part])])
    assert total_of(recording)["estimated_cost"] == pytest.approx(550 * INPUT, rel=0.05)


def test_a_warm_up_with_no_counts_is_free(recording):
    cut(recording, "a", generate=False)
    total = total_of(recording)
    assert (total["priced_cost"], total["left_out"]) == (0, [])


def test_a_missing_package_is_not_called_a_missing_price(recording, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices.data", None)
    recording.turn("a")
    text = recording.report()
    assert "genai-prices is not installed" in text and "no price" not in text


async def test_a_regular_proxy_stops_models_and_leaves_other_traffic_alone():
    ok = http.Response.make(200, json.dumps({"status": "completed", "usage": usage(1)}), JSON)

    async def passes(url, **headers):
        _, sent, _ = await relay.send(request("POST", url, '{"model": "m"}', **headers), ok)
        return sent is not None

    with hooks(relay_max_turns="1") as relay:
        assert [await passes("http://models.test/v1/responses") for _ in "12"] == [True, False]
        assert not await passes("http://models.test/anything")
        assert not await passes("http://other.test/v1/images/generations")
        assert not await passes("http://other.test/v1/messages", authorization="Bearer sk-1")
        assert await passes("http://shop.test/cars")
