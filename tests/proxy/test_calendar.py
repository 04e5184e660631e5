"""A live turn has the calendar's time, on which its price and its day depend."""

import json
from datetime import date

import pytest
from genai_prices import Usage, calc_price
from mitmproxy import ctx, http

from tests.harness.hooks import hooks, request
from tests.harness.noted import rows_of
from tests.harness.upstream import JSON

COUNTS = {"input_tokens": 1000, "output_tokens": 100}
ANSWER = {"id": "resp_1", "status": "completed", "output": [], "usage": COUNTS}
VECTORS = {"data": [], "usage": {"prompt_tokens": 1000, "total_tokens": 1000}}


async def noted(file, path, model, answer):
    with hooks(relay_usage=str(file)) as relay:
        body = json.dumps({"model": model, "input": "Hi."})
        asked = request("POST", f"https://api.openai.com/v1/{path}", body)
        await relay.send(asked, http.Response.make(200, json.dumps(answer), JSON))
        ctx.master.addons.get("relay").usage.close()
    return rows_of(file, "--by", "day")


async def test_a_model_whose_price_has_fallen_costs_what_it_does_today(tmp_path):
    (row,) = (await noted(tmp_path / "usage", "responses", "gpt-5.6-luna", ANSWER)).values()
    today = calc_price(Usage(**COUNTS), "gpt-5.6-luna", provider_id="openai")
    assert row["priced_cost"] == pytest.approx(float(today.total_price))


async def test_embeddings_are_noted_on_their_day(tmp_path):
    before = date.today().isoformat()
    (day,) = await noted(tmp_path / "usage", "embeddings", "text-embedding-3-small", VECTORS)
    assert day in (before, date.today().isoformat())
