"""A text recording cannot stand for more than its limits, and a real one stays within them."""

import pytest

from responses_relay.recording import files
from responses_relay.recording.files import FlowFileError
from responses_relay.recording.text import limits
from responses_relay.recording.text.turn import outline
from tests.harness.text_form import essence, exchange, streamed, write
from tests.harness.upstream import called, result, said, user

TEXT = "x" * 500


def doubling(first, later):
    """Forty turns. In `later`, TWICE is two references to the turn before."""
    turns = [first]
    for number in range(1, 40):
        place = later[1].format(number=number, last=2 ** (number - 1) - 1)
        turns.append(later[0].replace("TWICE", f"[{{$: {place}}}, {{$: {place}}}]"))
    return "".join(f"- {turn}\n" for turn in turns)


def long_run():
    reply = [{"type": "reasoning", "id": "r"}]
    event = f"{{a: [{'[],' * 3000}], delta: {{$pieces: [{'0,' * 3000}], of: reply.0.id}}}}"
    wire = f"{{outline: {outline(reply)}, events: [{event}]}}"
    return f"- {{reply: [{{type: reasoning, id: r}}], wire: {wire}}}\n"


LARGE = f"- {{reply: a, input: [&a {'x' * 20_000}{', *a' * 400}]}}\n"
BLOWN_UP = {
    "settings": doubling(
        f"{{reply: a, settings: {{a: {TEXT}}}}}",
        ("{reply: a, settings: {a: TWICE}}", "{number}.settings.a"),
    ),
    "input": doubling(
        f"{{reply: a, input: [{TEXT}]}}", ("{reply: a, input: TWICE}", "{number}.input.0-{last}")
    ),
    "reply": doubling(
        f"{{reply: {TEXT}}}",
        ("{reply: [{type: message, content: TWICE}]}", "{number}.reply.0.content"),
    ),
    "history": LARGE + "- {after: 1, input: a, reply: b}\n" * 100,
    "run": long_run(),
    "words": f"- {{settings: {{stream: true}}, reply: [assistant: &a {'a ' * 500}"
    f"{', assistant: *a' * 200}]}}\n",
    "long key": f"- reply:\n  - type: reasoning\n    ? {'k' * 20_000}\n    : [{'a,' * 5000}]\n",
}


@pytest.mark.parametrize("way", BLOWN_UP)
def test_a_small_file_that_stands_for_too_much_is_refused(tmp_path, way):
    file = tmp_path / "a.yaml"
    file.write_text(f"format: 2\nturns:\n{BLOWN_UP[way]}")
    with pytest.raises(FlowFileError, match=r"line \d+: .* more than \d+ MB, the limit for a file"):
        for flow in files.read(file):
            assert len(flow.request.content) + len(flow.response.content) < 20_000_000


@pytest.mark.slow
@pytest.mark.parametrize("key", ["body", "response_body"])
def test_json_that_is_given_as_a_raw_body_has_its_values_counted(tmp_path, key):
    file = tmp_path / "a.yaml"
    file.write_text(f"format: 2\nturns:\n- {{status: 500, {key}: '[{'[],' * 3_000_000}[]]'}}\n")
    with pytest.raises(FlowFileError, match="5,000,000 values"):
        list(files.read(file))


def test_a_file_past_the_limit_is_neither_read_nor_made(tmp_path, monkeypatch):
    flow = exchange({"input": TEXT}, {})
    file = write(tmp_path / "a.yaml", [flow])
    monkeypatch.setattr(limits, "LARGEST_FILE", file.stat().st_size + 100)
    with pytest.raises(FlowFileError, match=r"ends in \.flows"):
        write(file, [flow])
    assert list(map(essence, files.read(file))) == [essence(flow)]
    file.write_text(file.read_text() + "#" * 200)
    with pytest.raises(FlowFileError, match="the limit for text"):
        list(files.read(file))


@pytest.mark.slow
def test_a_job_of_500_turns_opens(tmp_path):
    def job():
        history = [user("Read every table.")]
        for step in range(500):
            call = called("look", page=step)
            yield exchange({"instructions": TEXT * 40, "input": history}, streamed([call]))
            history += [call, result(call, f"Day {step}: high water at 06:40\n" * 150)]

    file = write(tmp_path / "a.yaml", job())
    sizes = [len(flow.request.content) for flow in files.read(file)]
    assert len(sizes) == 500
    assert sum(sizes) > 500_000_000


@pytest.mark.slow
def test_a_reply_of_the_most_tokens_that_a_model_gives_opens(tmp_path):
    flow = exchange({"input": "Count."}, streamed([said("a " * 128_000)]))
    (back,) = files.read(write(tmp_path / "a.yaml", [flow]))
    assert back.response.content == flow.response.content
