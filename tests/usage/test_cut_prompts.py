"""A prompt that the server has cut is noticed in that turn, and no other prompt is."""

import pytest

from responses_relay.usage.cut_prompts import CountedPrompt
from tests.harness.ollama import Ollama, prose
from tests.harness.rig import Rig
from tests.harness.upstream import called, result, said, thought, user

BASE64 = "iVBORw0KGgo+AAAA/NSUhEUg1" * 2000
LONG = prose(10_000)


def cut_in(rig, *items, **fields):
    record, turn, _ = rig.play({"model": "m", "input": list(items), "store": False} | fields)
    prompt = CountedPrompt.in_doubt(record, turn.place)
    return prompt and prompt.cut()


def on_ollama(window=4096):
    rig = Rig()
    rig.upstream = Ollama(window)
    return rig


def counting(*counts, **details):
    """A server that gives these counts in turn."""
    left = list(counts)

    def tamper(call, events):
        usage = {"input_tokens": left.pop(0), "input_tokens_details": details}
        events[-1]["response"]["usage"] = usage
        return events

    rig = Rig()
    rig.upstream.model = lambda context: [said("So.")]
    rig.upstream.tamper = tamper
    return rig


@pytest.mark.parametrize(("window", "tokens"), [(512, 600), (4096, 4400), (8000, 20_000)])
def test_a_prompt_that_is_cut_to_the_window_is_noticed(window, tokens):
    cut = cut_in(on_ollama(window), user(prose(tokens)))
    assert window == cut.counted < cut.least <= tokens
    assert "OLLAMA_CONTEXT_LENGTH=" in str(cut)


def test_instructions_tools_and_text_without_spaces_count():
    tool = {"type": "function", "name": "f", "description": prose(2500)}
    assert cut_in(on_ollama(), user("Hi"), instructions=prose(2500), tools=[tool])
    assert cut_in(counting(4096), user("港口每天公布潮汐表" * 1600))
    assert cut_in(counting(4096, cached_tokens=4000), user(prose(5000))).counted == 4096


def test_instructions_that_are_dropped_to_make_room_for_tools_are_noticed():
    member = {"type": "function", "name": "f", "description": prose(2000)}
    tools = [{"type": "namespace", "name": "agents", "tools": [member]}]
    opening = [{"role": "developer", "content": prose(tokens)} for tokens in (3200, 900)]
    assert cut_in(on_ollama(), *opening, user("Work."), tools=tools).counted < 3000


def test_a_long_message_that_is_dropped_whole_is_noticed():
    assert cut_in(on_ollama(), user(LONG), said("Noted."), user("Sum it up.")).counted < 50


@pytest.mark.parametrize("step", [150, 400, 1500])
@pytest.mark.parametrize("by_tool", [True, False])
def test_a_conversation_is_noticed_in_the_turn_that_outgrows_the_window(step, by_tool):
    rig, roomy = on_ollama(), on_ollama(10**6)
    items = [user(prose(step))]
    while roomy.play({"model": "m", "input": items})[0].usage.input <= 4096:
        assert not cut_in(rig, *items)
        call = called("read")
        items += [call, result(call, prose(step))] if by_tool else [said("Hm."), user(prose(step))]
    assert cut_in(rig, *items)


@pytest.mark.parametrize("count", [300, 4096])
@pytest.mark.parametrize(
    "item",
    [
        user([{"type": "input_image", "image_url": f"data:image/png;base64,{BASE64}"}]),
        user([{"type": "input_file", "file_data": BASE64}]),
        user([{"type": "input_audio", "audio_url": f"data:audio/wav;base64,{BASE64}"}]),
        result(called("look"), [{"type": "input_image", "image_url": BASE64}]),
        thought() | {"encrypted_content": BASE64, "content": [{"text": LONG}]},
        said(f"<think>{LONG}</think>Yes."),
        {"type": "web_search_call", "action": {"query": LONG}},
        user(" " * 60_000 + "\n" * 20_000),
        user(("=" * 79 + "\n") * 200),
        user("x" * 4000),
    ],
    ids=range(10),
)
def test_what_has_many_bytes_and_few_tokens_is_no_cut(item, count):
    assert not cut_in(counting(count), item, user("Well?"))


@pytest.mark.parametrize(
    "text", ["internationalization responsibilities ", "Этот город ", "    pass\n"]
)
def test_text_that_takes_one_token_a_word_is_no_cut(text):
    assert not cut_in(counting(4096), user(text * (4096 // len(text.split()))))


def test_a_count_that_leaves_out_cached_tokens_is_no_cut():
    assert not cut_in(counting(512, cached_tokens=9500), user(LONG))
    assert not cut_in(counting(300, cache_write_tokens=9700), user(LONG))


@pytest.mark.parametrize("count", [None, 0, 1, 10, 100])
def test_a_number_that_no_window_could_explain_is_no_count(count):
    assert not cut_in(counting(count), user("Hi"), instructions=LONG)
    tool = {"type": "function", "name": "f", "description": prose(300)}
    developer = {"role": "developer", "content": LONG}
    assert not cut_in(counting(count), developer, user("Hi"), tools=[tool])


def test_what_the_client_lets_the_server_leave_out_is_no_cut():
    assert not cut_in(on_ollama(), user(LONG), truncation="auto")
    compaction = {"type": "compaction", "encrypted_content": "gAAAAA"}
    assert not cut_in(counting(500), user(LONG), compaction, user("Go on."))


def test_a_system_message_before_a_compaction_hides_no_cut():
    system = {"role": "system", "content": LONG}
    compaction = {"type": "compaction", "encrypted_content": "gAAAAA"}
    assert cut_in(counting(200), system, compaction, user(LONG), said("So."), user("Go on."))


def test_tools_that_a_template_drops_are_no_cut():
    tool = {"type": "function", "name": "f", "description": LONG}
    assert not cut_in(counting(300), user("Hi"), tools=[tool])


def test_a_count_that_falls_as_reasoning_is_dropped_is_no_cut():
    rig = counting(4000, 3400)
    items = [user(prose(3000)), thought(), said("So.")]
    assert not cut_in(rig, *items)
    assert not cut_in(rig, *items, user(prose(300)))


def test_a_count_that_falls_a_little_far_from_any_window_is_no_cut():
    """A gateway may have another provider, with another template, for each turn."""
    rig = counting(11_000, 10_700)
    assert not cut_in(rig, user(LONG))
    assert not cut_in(rig, user(LONG), said("So."), user(prose(300)))


def test_a_delta_or_a_stored_parent_is_no_cut():
    rig = counting(10_010, 300, 300)
    first, _, _ = rig.play({"model": "m", "input": [user(LONG)], "store": True, "stream": True})
    assert not cut_in(rig, user(LONG), *first.output, user("More."), store=True, stream=True)
    assert rig.upstream.calls[-1].parent == first.response_id
    assert not cut_in(rig, user("More."), previous_response_id=first.response_id)
