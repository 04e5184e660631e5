"""Which turns `report` takes for cache breaks, and what it blames."""

import json

import pytest

from tests.harness.recorded import Recording, usage
from tests.harness.upstream import said, thought, user

A, B, C = ({"type": "function", "name": name} for name in "abc")
FIELDS = {"tools": [A, B], "instructions": "Be brief.", "reasoning": {"effort": "low"}}
COMPACTION = {"type": "compaction", "encrypted_content": "sealed"}
MISS = usage(9000)


@pytest.fixture
def recording(tmp_path):
    return Recording(tmp_path / "run.flows")


@pytest.fixture
def history(recording):
    """Three turns, the last of which leaves 8,000 tokens in a cache that works."""
    history = []
    for tokens, cached in ((6000, 0), (7000, 5888), (8000, 6912)):
        history.append(user(f"Question {tokens}"))
        history += recording.turn(history, usage(tokens, cached), **FIELDS)["output"]
    return [*history, user("Next")]


@pytest.mark.parametrize(
    ("fields", "cause", "reason"),
    [
        ({"model": "gpt-5", "tools": [], "instructions": "x"}, "model", "the model changed"),
        ({"tools": [B, A], "instructions": "x"}, "tools", "only their order changed"),
        ({"tools": [A, B | {"strict": True}]}, "tools", "b changed"),
        ({"tools": [A, C]}, "tools", "c was added, b was removed"),
        ({"instructions": None, "service_tier": "x"}, "instructions", "the instructions changed"),
        ({"reasoning": {"effort": "high"}}, "setting", "reasoning.effort changed"),
        ({"text": {"verbosity": "low"}}, "setting", "text.verbosity changed"),
        ({"text": {"format": {"type": "json_object"}}}, "setting", "text.format changed"),
        ({"parallel_tool_calls": False}, "setting", "parallel_tool_calls changed"),
        ({"service_tier": "flex"}, "setting", "service_tier changed"),
        ({"prompt_cache_key": "new"}, "setting", "prompt_cache_key changed"),
        ({"tool_choice": "none", "temperature": 1}, "upstream", "the prefix was intact"),
        ({"reasoning": {"effort": "low", "summary": "auto"}}, "upstream", "the prefix was intact"),
    ],
)
@pytest.mark.parametrize("by_id", [False, True])
def test_a_break_gets_its_first_cause(recording, history, fields, cause, reason, by_id):
    reply = recording.turn(history, usage(8500, 7936), **FIELDS)
    items = [user("Last")] if by_id else [*history, *reply["output"], user("Last")]
    recording.turn(items, MISS, previous_response_id=by_id and reply["id"], **FIELDS | fields)
    ((turn, found),) = recording.breaks().items()
    assert (turn, found["cause"], found["reason"]) == (5, cause, reason)
    assert (found["item"], found["lost_tokens"]) == (None, 8500)


@pytest.mark.parametrize(
    ("change", "cause", "item", "reason"),
    [
        (lambda h: [*h[:2], user("Edited"), *h[3:]], "item", 3, "item 3 changed"),
        (lambda h: [h[0], said("Edited"), *h[2:]], "item", 2, "item 2 changed"),
        (lambda h: [*h[:2], user("Aside"), *h[2:]], "item", 3, "item 3 was inserted"),
        (lambda h: h[2:], "item", 1, "item 1 was removed"),
        (lambda h: [user("A summary"), *h[4:]], "compaction", 1, "the history was compacted"),
        (lambda h: [*h[:6:2], COMPACTION, h[6]], "compaction", 2, "the history was compacted"),
    ],
)
def test_a_changed_history_names_the_item(recording, history, change, cause, item, reason):
    recording.turn(change(history), usage(5000, 1024), **FIELDS)
    found = recording.breaks()[4]
    assert [found[key] for key in ("cause", "item", "reason")] == [cause, item, reason]
    assert found["lost_tokens"] == 5000 - 1024


def test_the_turn_after_compact_is_the_break(recording, history):
    recording.turn(history, MISS, [COMPACTION], path="/v1/responses/compact")
    recording.turn([COMPACTION, user("Go on")], usage(3000), **FIELDS)
    assert {turn: one["cause"] for turn, one in recording.breaks().items()} == {5: "compaction"}


@pytest.mark.parametrize(
    ("pause", "retention", "cause"),
    [(60, None, "upstream"), (900, None, "idle"), (900, "24h", "upstream")],
)
def test_a_long_pause_is_idle(recording, history, pause, retention, cause):
    recording.now += pause
    recording.turn(history, MISS, prompt_cache_retention=retention, **FIELDS)
    assert recording.breaks()[4]["cause"] == cause


@pytest.mark.parametrize(
    ("fields", "pause", "cause"),
    [
        ({}, 900, "upstream"),
        ({}, 2000, "idle"),
        ({"prompt_cache_options": {"ttl": "30m"}}, 2000, "idle"),
        ({"prompt_cache_options": {"ttl": "12h"}}, 40_000, "upstream"),
        ({"prompt_cache_options": {"ttl": "12h"}}, 44_000, "idle"),
    ],
)
def test_from_gpt_5_6_the_cache_lasts_as_long_as_its_writer_asked(recording, fields, pause, cause):
    history = [user("First")]
    history += recording.turn(history, usage(8000, 1024), model="gpt-5.6", **fields)["output"]
    recording.now += pause
    recording.turn([*history, user("Next")], MISS, model="gpt-5.6")
    assert recording.breaks()[2]["cause"] == cause


@pytest.mark.parametrize("in_header", [True, False])
def test_codexs_own_compaction_is_not_blamed_on_its_tools(recording, history, in_header):
    metadata = {"x-codex-turn-metadata": '{"request_kind":"compaction"}'}
    marked = {"headers": metadata} if in_header else {"client_metadata": metadata}
    recording.turn(history, MISS, **FIELDS | {"tools": []}, **marked)
    recording.turn([*history[:-1:2], user("A summary.")], usage(3000), **FIELDS)
    causes = {turn: one["cause"] for turn, one in recording.breaks().items()}
    assert causes == {4: "compaction", 5: "compaction"}


def test_a_side_request_is_not_blamed_for_the_next_miss(recording, history):
    recording.turn([*history[:-1], user("Suggest a title.")], usage(900))
    recording.turn(history, MISS, **FIELDS)
    assert recording.breaks()[5]["cause"] == "upstream"


def test_a_history_resent_after_a_chain_is_intact_whatever_its_spelling(recording):
    history, parent = [], None
    for used in (usage(6000), usage(7000, 5888)):
        output = [thought(), said(f"Answer {len(history)}")]
        question = user(f"Question {len(history)}")
        parent = recording.turn([question], used, output, previous_response_id=parent)["id"]
        history += [question, output[0] | {"id": None}, output[1]]
    recording.now += 4000
    recording.turn([*history, user("Back again")], MISS)
    assert recording.breaks()[3]["cause"] == "idle"


def test_a_failed_turn_does_not_hide_the_change_before_it(recording, history):
    changed = {"model": "gpt-5.5", **FIELDS, "instructions": "x"}
    for _ in range(6):
        recording.exchange(changed | {"input": history}, {"error": "busy"}, status=500)
    recording.turn(history, MISS, **changed)
    assert recording.breaks()[10]["cause"] == "instructions"


@pytest.mark.parametrize(
    "counts",
    [
        [(2000, None), (3000, None), (4000, None)],
        [(2000, 0), (3000, 0), (4000, 0)],
        [(500, 0), (900, 400), (1000, 0), (5000, 0)],
        [(8000, 0), (9000, 7936), (50_000, 8576)],
    ],
    ids=["not reported", "no cache", "too short", "nearly all cached"],
)
def test_what_is_no_break(recording, counts):
    history = []
    for tokens, cached in counts:
        history.append(user(f"Question {tokens}"))
        history += recording.turn(history, usage(tokens, cached), instructions=str(tokens))[
            "output"
        ]
    assert (recording.lengths(), recording.breaks()) == ([len(counts)], {})


def test_a_break_before_the_first_cache_hit_counts_once_that_comes(recording):
    history = []
    for tokens, cached, instructions in ((2000, 0, "a"), (3000, 0, "b"), (4000, 2944, "b")):
        history.append(user(f"Question {tokens}"))
        history += recording.turn(history, usage(tokens, cached), instructions=instructions)[
            "output"
        ]
    assert list(recording.breaks()) == [2]


@pytest.mark.parametrize(
    "tool", ["web_search", "file_search", "code_interpreter", "mcp", "image_generation"]
)
def test_what_a_hosted_tool_read_was_never_cached(recording, history, tool):
    output = [{"type": f"{tool}_call", "id": "hosted_1"}, said("Found.")]
    recording.turn(history, usage(30_000, 7936), output, **FIELDS)
    recording.turn([*history, *output, user("More")], usage(31_000, 8064), **FIELDS)
    assert recording.breaks() == {}


def test_a_break_shows_the_changed_words_of_a_long_text(recording, history):
    rules = "Keep to the rules. " * 5000
    for number, (day, used) in enumerate((("Monday", usage(9000, 7936)), ("Friday", MISS))):
        fields = FIELDS | {"instructions": f"{rules}It is {day}\x1b[2J. {rules}"}
        history += [*recording.turn(history, used, **fields)["output"], user(str(number))]
    text = recording.report()
    assert "turn 5: instructions (the instructions changed), 9,000 tokens lost" in text
    old, new = (line.strip() for line in text.splitlines() if "It is" in line)
    assert old.startswith("- …") and r"Monday\x1b" in old
    assert new.startswith("+ …") and "Friday" in new
    assert len(text) < 1500
    assert recording.breaks()[5]["cost"] == pytest.approx(9000 * (5 - 0.5) / 1e6)


@pytest.mark.parametrize("has_own_price", [False, True])
def test_a_break_costs_the_twelve_hour_write_of_what_it_lost(recording, tmp_path, has_own_price):
    recording.now = 1_780_000_000  # The list prices of this day are the same as our own below.
    used = usage(16_000, output=0)
    used["input_tokens_details"] |= {
        "cache_write_tokens": 16_000,
        "cache_write_tokens_details": {"ttl_12h_tokens": 16_000},
    }
    history = [user("First")]
    history += [*recording.turn(history, used, model="gpt-5.6", tools=[A])["output"], user("Next")]
    recording.turn(history, used, model="gpt-5.6", tools=[B])
    price = {"input_mtok": 5, "output_mtok": 30, "cache_read_mtok": 0.5, "cache_write_mtok": 6.25}
    prices = tmp_path / "prices.json"
    prices.write_text(json.dumps({"gpt-5.6": price} if has_own_price else {}))
    (conversation,) = recording.conversations("--prices", prices)
    # Written at $10 a million, where they could have been read at $0.50.
    assert conversation["turns"][1]["cache_break"]["cost"] == pytest.approx(0.152)
