"""Whose prices apply to a turn, and what a cost leaves out."""

import json
from datetime import UTC, datetime

import genai_prices
import pytest

from responses_relay.api.caller import Caller
from responses_relay.api.outcome import Usage
from responses_relay.usage.prices import Price, Prices
from responses_relay.usage.tally import Charge, Rate, Tally, Tokens, in_family_order
from tests.harness.recorded import Recording, usage
from tests.harness.upstream import said, sse

NOW = datetime(2026, 12, 20, 12, tzinfo=UTC)
PRICES = Prices({}, NOW)
TOKENS = Tokens(input=10_000, cached=2000, output=500, replies=1)
OPENAI = "https://api.openai.com/v1/responses"
GROQ = "https://api.groq.com/openai/v1/chat/completions"
OPENROUTER = "https://openrouter.ai/api/v1/chat/completions"
UNKNOWN = "http://localhost/v1/chat/completions"


def listed(model, provider):
    used = genai_prices.Usage(input_tokens=10_000, cache_read_tokens=2000, output_tokens=500)
    price = genai_prices.calc_price(used, model, provider_id=provider, genai_request_timestamp=NOW)
    return pytest.approx(float(price.total_price))


@pytest.fixture
def recording(tmp_path):
    recording = Recording(tmp_path / "run.flows")
    recording.now = NOW.timestamp()
    return recording


@pytest.mark.parametrize(
    ("url", "model", "seller"),
    [
        (GROQ, "openai/gpt-oss-120b", "groq"),
        (OPENROUTER, "openai/gpt-oss-120b", "openrouter"),
        ("https://shop.openai.azure.com/openai/v1/responses", "gpt-4.1", "azure"),
        ("https://chatgpt.com/backend-api/codex/responses", "gpt-5.5", "openai"),
        (UNKNOWN, "gpt-5.5", "openai"),
        (UNKNOWN, "gpt-5-codex", "openai"),
        (UNKNOWN, "gpt-4o-mini-2024-07-18", "openai"),
        (UNKNOWN, "o3", "openai"),
        (UNKNOWN, "claude-sonnet-4-5-20250929", "anthropic"),
        (UNKNOWN, "gemini-2.5-flash", "google"),
        (UNKNOWN, "deepseek-reasoner", "deepseek"),
        (UNKNOWN, "mistral-small-latest", "mistral"),
    ],
)
def test_the_url_says_whose_price_applies(url, model, seller):
    assert PRICES.of_turns(Rate(model, upstream=url), TOKENS) == listed(model, seller)


@pytest.mark.parametrize(
    "rate",
    [
        *(
            Rate(model, upstream=UNKNOWN)
            for model in (
                *("deepseek-r1:8b", "deepseek-r1", "deepseek-v3.2", "gpt-oss:20b", "gpt-oss-120b"),
                *("openai/gpt-oss-120b", "claude-sonnet-4-5-distill", "mistral:7b", "gpt-4o-mine"),
            )
        ),
        Rate("gpt-5.5", "smol.gguf", upstream=UNKNOWN),
        Rate("gpt-5.5", upstream=GROQ),
    ],
    ids=lambda rate: rate.model,
)
def test_a_name_that_only_resembles_a_priced_one_has_no_price(rate):
    assert PRICES.of_turns(rate, TOKENS) is None


@pytest.mark.parametrize("served_by", [None, "deepseek/deepseek-r1"])
def test_a_free_model_costs_nothing(served_by):
    rate = Rate("deepseek/deepseek-r1:free", served_by, upstream=OPENROUTER)
    assert PRICES.of_turns(rate, TOKENS) == 0


def test_the_url_is_the_host_that_was_asked_for():
    def upstream(origin):
        return Caller.of(origin, "/v1/responses?key=secret", []).upstream

    assert upstream("https://api.openai.com:443 localhost") == OPENAI
    assert upstream("https://192.0.2.1:443 api.openai.com") == OPENAI


def test_each_turn_has_the_price_of_its_own_time_of_day():
    tally = Tally()
    for hour in (12, 20):
        at = int(datetime(2025, 6, 2, hour, tzinfo=UTC).timestamp())  # Past prices stay listed.
        rate = Rate("deepseek-reasoner", upstream="https://api.deepseek.com/", at=at)
        tally.add_charge(Charge(rate, TOKENS))
    by_day, by_night = (PRICES.cost([charge]).priced for charge in tally.charges)
    assert by_day > 2 * by_night
    assert PRICES.cost(tally.charges).total == pytest.approx(by_day + by_night)


def test_a_long_run_keeps_its_price_in_a_bounded_bill():
    tally = Tally()
    for half_hour in range(1000):
        tally.add_charge(Charge(Rate("mine", at=1800 * half_hour), TOKENS))
    assert len(tally.charges) < 500
    assert Prices({"mine": Price(1, 0, 1, 1)}).cost(tally.charges).total == pytest.approx(10)


def test_a_write_for_twelve_hours_costs_twice_the_input(recording):
    used = usage(10_000, output=0)
    used["input_tokens_details"] |= {
        "cache_write_tokens": 8000,
        "cache_write_tokens_details": {"ttl_12h_tokens": 6000},
    }
    recording.turn("a", used, model="gpt-5.6")
    expected = 5 * (2000 + 1.25 * 2000 + 2 * 6000) / 1e6
    assert recording.conversations()[0]["cost"] == pytest.approx(expected)
    own = Prices({"m": Price(5, 0, 0, 6.25)})
    tokens = Tokens(input=10_000, cache_write=8000, long_write=6000, replies=1)
    assert own.of_turns(Rate("m"), tokens) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("path", "dollars"), [("/backend-api/codex/responses", 12.5), ("/v1/responses", 5)]
)
def test_only_the_chatgpt_backend_is_not_believed_about_its_tier(recording, path, dollars):
    reply = {"status": "completed", "service_tier": "default", "usage": usage(1000, output=0)}
    recording.exchange({"model": "gpt-5.5", "input": "a", "service_tier": "priority"}, reply, path)
    assert recording.conversations()[0]["cost"] == pytest.approx(dollars / 1000)


@pytest.mark.parametrize("tier", ["default", "auto", "on_demand"])
def test_the_usual_tier_has_several_names(tier):
    rate = Rate("gpt-5.5", service_tier=tier, upstream=OPENAI)
    assert PRICES.of_turns(rate, TOKENS) == listed("gpt-5.5", "openai")


def test_a_cost_gives_its_priced_part_and_names_the_rest(recording):
    recording.turn("a", usage(1000, output=0))
    recording.turn("b", model="mine")
    body = {"model": "gpt-5.5", "input": "c"}
    recording.exchange(body, {"status": "completed", "service_tier": "scale", "usage": usage(5)})
    recording.exchange(body, {"status": "completed", "output": [said("No counts.")]})
    begun = {"type": "response.created", "response": {"id": "resp_cut"}}
    recording.exchange(body | {"stream": True}, sse([begun])[0].decode())
    recording.exchange(body, {"id": "resp_never_fetched", "status": "queued"})
    recording.exchange(body, {"error": {"message": "Slow down."}}, status=429)
    total = json.loads(recording.report("--json"))["total"]
    counted = total["priced_cost"] - total["estimated_cost"]
    assert (total["cost"], counted, total["estimated_replies"]) == (None, pytest.approx(0.005), 3)
    assert [tuple(one.values()) for one in total["left_out"]] == [
        ("no_price", "mine", None, 1),
        ("no_tier_price", "gpt-5.5", "scale", 1),
    ]
    text = recording.report()
    assert "about $0.0054" in text and "1 reply of gpt-5.5 (no price for the tier scale)" in text


def test_subagents_follow_their_parent_and_none_is_lost():
    parents = {"a": None, "b": "gone", "c": "a", "d": "c", "x": "y", "y": "x"}
    ordered = in_family_order([Tally(name, parent) for name, parent in parents.items()])
    assert " ".join(f"{one.id}{depth}" for one, depth in ordered) == "a0 c1 d2 b0 x0 y1"


@pytest.mark.parametrize(
    ("url", "model", "step"),
    [
        (OPENAI, "gpt-5.5", 272_000),
        ("https://api.anthropic.com/v1/chat/completions", "claude-haiku-5-5", 100_000),
        ("https://api.x.ai/v1/responses", "grok-4.5", 199_999),
        ("https://api.novita.ai/openai/v1/chat/completions", "minimax/minimax-m3", 524_288),
    ],
)
def test_turns_on_both_sides_of_a_step_in_price_cost_the_same_together_as_apart(url, model, step):
    rate = Rate(model, upstream=url)
    short, long = (Charge(rate, Tokens(size, replies=1)) for size in (step, step + 1))
    tally = Tally()
    tally.add_turn(rate, [short, long], 0, 1)
    assert PRICES.cost([long]).total > 1.5 * PRICES.cost([short]).total
    assert PRICES.cost(tally.charges).total == pytest.approx(PRICES.cost([short, long]).total)


@pytest.mark.parametrize(
    ("cached", "hit_rate"), [([None, None], None), ([None, 0], 0), ([None, 500], 0.25)]
)
def test_a_hit_rate_is_known_once_a_reply_counts_cached_tokens(cached, hit_rate):
    tokens = sum((Tokens.of(Usage(input=1000, cached=one)) for one in cached), Tokens())
    assert tokens.hit_rate == hit_rate
