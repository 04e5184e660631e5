"""`relay_usage` on a standing relay."""

import asyncio
import contextlib
import json
import resource
import sqlite3
import sys
from datetime import date, timedelta

import pytest
from mitmproxy import ctx, http

from responses_relay.proxy.sinks import usage
from responses_relay.usage.file import noting, schema
from responses_relay.usage.prices import Prices
from responses_relay.usage.tally import Rate, Tokens
from tests.harness import clients
from tests.harness.hooks import hooks, request
from tests.harness.noted import row, rows_of, total_of, write
from tests.harness.upstream import JSON, called, result, user

COUNTS = {"input_tokens": 1000, "output_tokens": 100}
ANSWER = {"id": "resp_1", "status": "completed", "output": [], "usage": COUNTS}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "usage.sqlite"


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(usage, "GATHER_SECONDS", 0)
    monkeypatch.setattr(schema, "_LOCK_SECONDS", 0.01)
    monkeypatch.setattr(noting, "LAST_LOCKED_SECONDS", 0.05)


async def ask(relay, status=200, answer=ANSWER, key="sk-0123456789abcdef", **fields):
    body = json.dumps({"model": "gpt-5.5", "input": "Hi.", **fields})
    url = "https://api.openai.com/v1/responses"
    asked = request("POST", url, body, authorization=f"Bearer {key}")
    await relay.send(asked, http.Response.make(status, json.dumps(answer), JSON))


def leave():
    ctx.master.addons.get("relay").usage.close()


async def test_only_a_reply_with_no_price_is_unpriced(file):
    with hooks(relay_usage=str(file)) as relay:
        await ask(relay)
        await ask(relay, 429, {"error": {"message": "Slow down."}})
        await ask(relay, answer=ANSWER | {"usage": None})
        await ask(relay, model="mine", key="sk-another-key")
        leave()
    rows = rows_of(file, "--by", "model")
    assert [(one["turns"], one["unpriced_turns"]) for one in rows.values()] == [(3, 0), (1, 1)]
    assert (rows["gpt-5.5"]["priced_cost"] > 0, rows["mine"]["input_tokens"]) == (True, 1000)
    assert len(rows_of(file, "--by", "caller")) == 2


async def test_embeddings_and_a_polled_response_are_each_noted_once_and_today(file):
    base = "https://api.openai.com/v1"
    key = {"authorization": "Bearer sk-0123456789abcdef"}
    embedding = json.dumps({"model": "text-embedding-3-small", "input": "Hi."})
    embedded = {"object": "list", "data": [], "usage": {"prompt_tokens": 7, "total_tokens": 7}}
    with hooks(relay_usage=str(file)) as relay:
        await ask(relay, answer=ANSWER | {"status": "queued", "usage": None}, background=True)
        for asked, answer in (
            *[(request("GET", f"{base}/responses/resp_1", **key), ANSWER)] * 2,
            (request("POST", f"{base}/embeddings", embedding, **key), embedded),
        ):
            await relay.send(asked, http.Response.make(200, json.dumps(answer), JSON))
        leave()
    rows = rows_of(file, "--by", "model").values()
    figures = [(one["turns"], one["input_tokens"], one["unpriced_turns"]) for one in rows]
    assert figures == [(1, 1000, 0), (1, 7, 0)]
    assert set(rows_of(file)) <= {str(date.today() - timedelta(days)) for days in (0, 1)}


async def test_a_live_turn_has_todays_price(file):
    """Until June 2025, o3 cost five times as much."""
    with hooks(relay_usage=str(file)) as relay:
        await ask(relay, model="o3")
        leave()
    today = Prices({}).of_turns(Rate("o3"), Tokens(input=1000, output=100, replies=1))
    assert total_of(file)["priced_cost"] == pytest.approx(today)


async def test_words_and_keys_in_a_name_stay_out(file):
    with hooks(relay_usage=str(file)) as relay:
        await ask(relay, model="\ud800\0 sk-0123456789abcdef", prompt_cache_key="About my divorce")
        leave()
    assert list(rows_of(file, "--by", "model")) == ["\\ud800\\x00 [redacted]"]
    assert b"divorce" not in file.read_bytes()


async def test_a_loop_is_one_finding_whose_cost_grows_and_whose_text_stays_out(file, quick):
    items = [user("Go.")]
    with hooks(relay_usage=str(file)) as relay:
        for _ in range(8):
            call = called("shell", cmd="cat private.txt")
            await ask(relay, answer=ANSWER | {"output": [call]}, input=items)
            items += [call, result(call, "No private file.")]
            await asyncio.sleep(0.01)
        leave()
        reports = ctx.master.addons.get("relay").reports
    (found,) = reports.finder.findings()
    cost = found.cost(reports.counts.prices)
    total = total_of(file)
    assert total["findings"] == [{"kind": "loop", "count": 1, "cost": cost}]
    assert total["priced_cost"] / 2 < cost < total["priced_cost"]
    assert b"private" not in file.read_bytes()


async def test_a_finding_that_a_later_turn_disproves_is_taken_out(file):
    items = []

    async def turn(clock, cached):
        items.append(user("Go on."))
        usage = COUNTS | {"input_tokens": 9000, "input_tokens_details": {"cached_tokens": cached}}
        fields = {"input": items, "instructions": f"It is {clock}.", "prompt_cache_key": "k"}
        await ask(relay, answer=ANSWER | {"usage": usage}, **fields)

    with hooks(relay_usage=str(file)) as relay:
        for clock in range(4):
            await turn(clock, 0)
        leave()
        assert [one["kind"] for one in total_of(file)["findings"]] == ["never_cached"]
        ctx.master.addons.get("relay").usage.use(file)
        await turn(clock, 8960)
        leave()
    assert total_of(file)["findings"] == []


async def test_a_changed_option_sends_later_turns_to_the_other_file(file, tmp_path):
    with hooks(relay_usage=str(file)) as relay:
        await ask(relay)
        for typed in ("o", "ot", "other"):
            ctx.options.relay_usage = str(tmp_path / typed)
        await ask(relay)
        await ask(relay)
        ctx.options.relay_usage = None
        await ask(relay)
        leave()
    turns = {one.name: total_of(one)["turns"] for one in list(tmp_path.iterdir())}
    assert turns == {file.name: 1, "other": 2}


@pytest.mark.parametrize("is_freed", [True, False])
async def test_turns_wait_for_a_lock_and_traffic_does_not(file, quick, caplog, is_freed):
    write(file, [row()])
    with contextlib.closing(sqlite3.connect(file)) as other, hooks(relay_usage=str(file)) as relay:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(3):
            await ask(relay)
            await asyncio.sleep(0.03)
        if is_freed:
            other.rollback()
        leave()
    expected = {True: (4, 0), False: (1, 1)}[is_freed]
    assert (total_of(file)["turns"], caplog.text.count("keeps it locked")) == expected


@pytest.mark.parametrize("name", ["corrupt", "corrupt/usage.sqlite", "."])
async def test_a_file_that_cannot_be_used_costs_one_warning(tmp_path, quick, caplog, name):
    (tmp_path / "corrupt").write_bytes(b"\xff" * 5000)
    with hooks(relay_usage=str(tmp_path / name)) as relay:
        for _ in range(3):
            await ask(relay)
            await asyncio.sleep(0.01)
        leave()
    (warning,) = [one.message for one in caplog.records if one.levelname != "INFO"]
    assert f"turns are missing from the usage file {tmp_path / name}: " in warning


async def test_turns_that_wait_are_bounded(file, monkeypatch, caplog):
    monkeypatch.setattr(usage, "MOST_GATHERED", 2)
    monkeypatch.setattr(usage, "GATHER_SECONDS", 60)
    with hooks(relay_usage=str(file)) as relay:
        for _ in range(4):
            await ask(relay)
        leave()
    assert (total_of(file)["turns"], caplog.text.count("turns are missing")) == (2, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limit")
def test_a_full_file_costs_one_warning_and_is_used_again_once_there_is_room(start, file):
    relay = start(relay_usage=file)
    talk = clients.Conversation(clients.http(relay.url))
    _, most = relay.usage.rlimit(resource.RLIMIT_FSIZE)
    relay.usage.rlimit(resource.RLIMIT_FSIZE, (8000, most))
    talk.say("One.")
    relay.until(lambda: "turns are missing from the usage file" in relay.log)
    talk.say("Two.")
    relay.usage.rlimit(resource.RLIMIT_FSIZE, (most, most))
    talk.say("Three.")
    relay.until(lambda: total_of(file)["turns"])
    relay.stop()
    assert relay.log.count("usage file") == 1
