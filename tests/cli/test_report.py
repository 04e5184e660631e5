"""The `report` command: its costs, its largest items, its page and its errors."""

import json
import sys

import genai_prices
import pytest

from tests.harness import processes
from tests.harness.recorded import Recording, run_report, usage
from tests.harness.upstream import called, result, said, sse, thought, user

SAMPLE = processes.ROOT / "flows" / "cache-break.flows"


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "run.flows")


@pytest.fixture
def page(tmp_path):
    return tmp_path / "run.html"


def test_each_turn_costs_its_list_price_even_across_a_price_step(recording):
    history, expected = [], []
    for tokens, cached in ((3001, 0), (3002, 2944), (3004, 2944), (400_000, 2944)):
        history.append(user(str(tokens)))
        history += recording.turn(history, usage(tokens, cached))["output"]
        used = genai_prices.Usage(input_tokens=tokens, cache_read_tokens=cached, output_tokens=10)
        expected.append(float(genai_prices.calc_price(used, "gpt-5.5").total_price))
    (conversation,) = recording.conversations()
    assert [turn["cost"] for turn in conversation["turns"]] == pytest.approx(expected)
    assert conversation["cost"] == pytest.approx(sum(expected))
    assert "list-price estimate" in recording.report()


def test_a_model_with_no_price_has_no_cost(recording, page, monkeypatch):
    first = recording.turn("a")
    recording.turn("b", model="gpt-5-of-our-own", previous_response_id=first["id"])
    (conversation,) = recording.conversations("--html", page)
    assert conversation["cost"] is conversation["turns"][1]["cost"] is None
    assert "1 reply of gpt-5-of-our-own (no price)" in recording.report()
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert recording.conversations()[0]["turns"][0]["cost"] is None


def test_your_own_prices_come_first(recording, tmp_path):
    used = usage(1000, 600, 50)
    used["input_tokens_details"]["cache_write_tokens"] = 100
    for model in ("gpt-5.5", "mine"):
        recording.turn(model, used, model=model)
    price = {"input_mtok": 2, "output_mtok": 10}
    own = {"mine": price, "gpt-5.5": price | {"cache_read_mtok": 0.5, "cache_write_mtok": 3}}
    (tmp_path / "prices.json").write_text(json.dumps(own))
    costs = [one["cost"] for one in recording.conversations("--prices", tmp_path / "prices.json")]
    assert costs == pytest.approx([(600 + 300 + 300 + 500) / 1e6, (2000 + 500) / 1e6])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "No such file"),
        ("m: 1", "not JSON"),
        ("[]", "a key for each model"),
        ('{"m": {"input": 1}}', "'m' must be an object with input_mtok and output_mtok"),
        ('{"m": {"input_mtok": 1, "output_mtok": 1, "cached": 1}}', "'m' has 'cached'"),
        ('{"m": {"input_mtok": -1, "output_mtok": 1}}', "input_mtok of 'm' must be a number"),
        ('{"m": {"input_mtok": 1, "output_mtok": NaN}}', "output_mtok of 'm' must be a number"),
    ],
)
def test_bad_prices_are_named(tmp_path, text, problem):
    if text:
        (tmp_path / "prices.json").write_text(text)
    status, out, errors = run_report(SAMPLE, "--prices", tmp_path / "prices.json")
    assert (status, out) == (1, "")
    assert problem in errors and "prices.json" in errors


def test_bad_files_are_named_and_the_recording_is_never_overwritten(recording, tmp_path):
    assert "No such file" in run_report(recording.path)[2]
    recording.exchange({}, {}, "/v1/embeddings")
    assert "has no Responses or chat completions request" in recording.report()
    assert recording.conversations("--html", tmp_path / "empty.html") == []
    kept = recording.path.read_bytes()
    for out, problem in ((recording.path, "would overwrite"), (tmp_path, "cannot write")):
        status, _, errors = run_report(recording.path, "--html", out)
        assert status == 1 and problem in errors
    assert recording.path.read_bytes() == kept


def test_replies_that_were_not_recorded_get_a_warning(recording):
    recording.exchange({"stream": True, "input": "a"}, "")
    status, out, errors = run_report(recording.path)
    assert status == 0 and "not reported" in out
    assert "lacks the streamed replies of 1 flow" in errors


@pytest.mark.parametrize("by_id", [False, True])
def test_the_largest_items_are_numbered_through_the_conversation(recording, by_id):
    question, call, essay = user("Read it."), called("read"), said("word " * 200)
    found = result(call, "é" * 2000)
    parent = recording.turn([question], output=[call])["id"]
    sent = [found] if by_id else [question, call, found]
    parent = recording.turn(sent, output=[essay], previous_response_id=by_id and parent)["id"]
    sent = [user("Thanks.")] if by_id else [*sent, essay, user("Thanks.")]
    recording.turn(sent, previous_response_id=by_id and parent)
    largest = recording.conversations()[0]["largest_items"]
    assert [one["item"] for one in largest] == [3, 4, 2, 1, 5]
    assert largest[0]["bytes"] == len(json.dumps(found))


def test_the_page_is_private_and_has_each_text_once(recording, page):
    history, table = [user("The first question.")], "The same long tool output. " * 100
    for number in range(30):
        output = [thought(f"Thought number {number}."), called("look")]
        recording.turn(history, output=output, instructions="The standing instructions.")
        echo = {key: value for key, value in output[0].items() if key != "id"}
        history += [echo, output[1], result(output[1], table)]
    page.touch(0o644)
    recording.report("--html", page)
    text = page.read_text()
    once = ("The first question.", "The standing instructions.", "Thought number 7.", table)
    assert [text.count(one) for one in once] == [1] * 4
    assert page.stat().st_mode & 0o777 == 0o600


def test_the_page_has_chat_replies_and_cut_ones_but_no_key(recording, page):
    key = "sk-test-0123456789"
    chunk = {"choices": [{"delta": {"content": "A chat reply."}, "finish_reason": "stop"}]}
    chat = {"stream": True, "messages": [user(f"My key is {key} \ud800")]}
    stream = f"data: {json.dumps(chunk)}\n\n"
    recording.exchange(chat, stream, "/v1/chat/completions", key=f"Bearer {key}")
    piece = {"type": "response.output_text.delta", "item_id": "m", "delta": "Half a rep"}
    recording.exchange({"stream": True, "input": "a"}, sse([piece])[0].decode())
    recording.exchange("not JSON", {"error": {"message": "Bad body."}}, status=400)
    text = recording.report("--html", page) + page.read_text()
    assert all(one in text for one in ("A chat reply.", "Half a rep", "interrupted", "Bad body."))
    assert key not in text
