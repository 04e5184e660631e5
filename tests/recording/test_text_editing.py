"""A text recording as a person edits it, or writes it from nothing."""

import json

import pytest
from mitmproxy import http

from responses_relay.api.errors import ApiError
from responses_relay.recording import files
from responses_relay.recording.files import FlowFileError
from responses_relay.replay.player import Player
from tests.harness import chat
from tests.harness.processes import ROOT
from tests.harness.replaying import played
from tests.harness.text_form import BASE, exchange, streamed, write
from tests.harness.upstream import called, result, said, sse, user

HEAD = "format: 1\nturns:\n"
BY_HAND = f"""{HEAD}\
  - settings: {{model: m, stream: true}}
    input: When is high water?
    reply:
      - call: tide
        arguments: {{harbour: Dover}}
  - after: 1
    input:
      - result: 06:40
    reply: |
      At 06:40.
      Bon voyage, capitaine.
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.yaml"


def ask(file, body, path="/responses"):
    """The reply's events, or its JSON."""
    player = Player(file)
    request = http.Request.make("POST", BASE + path, json.dumps(body))
    reply = played(player, request)
    player.close()
    assert not isinstance(reply, ApiError), reply
    if reply.content.startswith(b"{"):
        return reply.json()
    lines = reply.content.splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]


def deltas(events):
    return "".join(event.get("delta", "") for event in events)


def edit(file, old, new):
    text = file.read_text()
    assert text.count(old) == 1
    file.write_text(text.replace(old, new))


@pytest.mark.parametrize("new", ["No", "Low water is at noon today, and again at midnight 🌊"])
def test_an_edited_reply_is_replayed_in_every_event_and_is_the_next_turns_history(file, new):
    reply = said("High water is at six.")
    first = {"input": [user("When?")], "stream": True}
    echo = {"role": "assistant", "content": "High water is at six."}
    second = first | {"input": [user("When?"), echo, user("Sure?")]}
    write(file, [exchange(first, streamed([reply])), exchange(second, streamed([said("Yes.")]))])
    edit(file, "High water is at six.", new)
    events = ask(file, first)
    assert deltas(events) == events[-1]["response"]["output"][0]["content"][0]["text"] == new
    assert "High" not in json.dumps(events)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    echo["content"] = new
    assert deltas(ask(file, second)) == "Yes."


def test_an_edit_reaches_deltas_that_did_not_add_up_to_the_text(file):
    events = streamed([said("High water")])
    events[4]["delta"] = "Hi"
    write(file, [exchange({"input": "When?", "stream": True}, events)])
    assert ask(file, {"input": "When?", "stream": True}) == events
    edit(file, "High water", "Low tide")
    assert deltas(ask(file, {"input": "When?", "stream": True})) == "Low tide"


def test_a_recorded_call_takes_other_arguments_and_more_items(file):
    asked = {"input": "When?", "stream": True}
    write(file, [exchange(asked, streamed([called("tide", at="Dover")]))])
    edit(file, """'{"at": "Dover"}'""", "{at: Calais}")
    assert deltas(ask(file, asked)) == '{"at":"Calais"}'
    edit(file, "  reply:\n", "  reply:\n  - assistant: Let me look.\n")
    events = ask(file, asked)
    assert deltas(events) == 'Let me look.{"at":"Calais"}'
    assert events[-1]["response"]["id"] == "resp_1"


def test_an_edited_chat_reply_is_replayed_in_its_chunks(file):
    chunks = [{"choices": [{"index": 0, "delta": {"content": text}}]} for text in ("At ", "six")]
    asked = {"messages": [user("When?")], "stream": True}
    write(file, [exchange(asked, chunks, "/chat/completions")])
    edit(file, "At six", "Not today")
    got = ask(file, asked, "/chat/completions")
    assert [chunk["choices"][0]["delta"]["content"] for chunk in got] == ["Not", " today"]


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# Mine.\n---\n{text}\n\n...\n".encode(),
    ],
)
def test_a_tool_loop_is_written_by_hand(file, saved):
    file.write_bytes(saved(BY_HAND))
    asked = {"model": "m", "stream": True, "input": [user("When is high water?")]}
    events = ask(file, asked)
    chat.check_events(b"".join(sse(events)))
    (call,) = events[-1]["response"]["output"]
    assert (call["name"], json.loads(deltas(events))) == ("tide", {"harbour": "Dover"})
    asked["input"] += [call, result(call, "06:40")]
    assert deltas(ask(file, asked)) == "At 06:40.\nBon voyage, capitaine.\n"


def test_a_chat_reply_and_an_error_are_written_by_hand(file):
    file.write_text(
        f"{HEAD}- request: POST {BASE}/chat/completions\n"
        "  input: Hi\n  reply: [Wait., call: tide]\n"
        "- input: Again\n  status: 429\n  response: {error: {message: Slow down.}}\n"
    )
    got = ask(file, {"messages": [user("Hi")]}, "/chat/completions")["choices"][0]["message"]
    assert (got["content"], got["tool_calls"][0]["function"]["name"]) == ("Wait.", "tide")
    assert ask(file, {"input": "Again"}) == {"error": {"message": "Slow down."}}


@pytest.mark.parametrize("ending", ["\n", "", "\r\n"])
def test_recording_appends_to_a_file_that_was_written_by_hand(file, ending):
    mine = BY_HAND.rstrip().replace("\n", ending or "\n").encode() + ending.encode()
    file.write_bytes(mine)
    write(file, [exchange({"input": " a\n\n b"}, {"output": [said("c\n")]})])
    assert file.read_bytes().startswith(mine)
    assert len(list(files.read(file))) == 3
    assert ask(file, {"input": " a\n\n b"})["output"][0]["content"][0]["text"] == "c\n"


@pytest.mark.parametrize("text", ["services: {}\n", "format: 1\nturns: []\n"])
def test_recording_leaves_other_yaml_alone(file, text):
    file.write_text(text)
    with pytest.raises(FlowFileError):
        write(file, [exchange({}, {})])
    assert file.read_text() == text


LAUGHS = "".join(f"    a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
COPIES = "".join(
    f"- {{reply: x, input: [{f'{{$: {span}}}, ' * 300}]}}\n"
    for span in ("1.input.0-0", "2.input.0-299")
)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("turns: []\n", 1, "begins with `format: 2`"),
        ("format: 3\nturns:\n", 1, "the format is 3, and this release reads up to 2"),
        (f"{HEAD}- input: a\n  replay: b\n", 4, "`replay` is not known"),
        (f"{HEAD}- input: a\n", 3, "has no `reply`"),
        (f"{HEAD}- input: a\n  reply: Note: b\n", 4, "Put quotes round"),
        (f"{HEAD}- input: a\n  reply: 42\n", 4, "`reply` must be text"),
        (f"{HEAD}- input: a\n  reply: b\n  input: c\n", 5, "`input` stands twice"),
        (f"{HEAD}- reply: a\ninput: b\n", 4, "in no turn"),
        (f"{HEAD}- input: a\n\treply: b\n", 4, "with a tab"),
        (f"{HEAD}- input:\n  reply: b\n", 3, "`input` has no value"),
        ("format:\xa01\n", 1, "no-break space"),
        (f"{HEAD}- reply:\n  - call: a\n    args: {{}}\n", 5, "`args` is not known"),
        (f"{HEAD}- reply: a\n  input:\n  - usr: b\n", 5, "an item needs"),
        (f"{HEAD}- reply: a\n  input:\n  - result: b\n", 5, "answers no call"),
        (f"{HEAD}- reply:\n  - assistant: 4\n    wire: {{}}\n", 4, "Put it in quotes"),
        (f"{HEAD}- reply: a\n  after: 7\n", 4, "no turn 7"),
        (f"{HEAD}- reply: a\n  request: /v1/responses\n", 4, "a method and a URL"),
        (f"{HEAD}- reply: a\n  settings:\n    tools: {{$: 9.settings}}\n", 5, "nothing at"),
        (f"{HEAD}- reply: a\n- reply: \udce9t\udce9\n", 4, "not UTF-8"),
        (f"{HEAD}- reply: !!python/name:len a\n", 3, "is not allowed"),
        (f"{HEAD}- reply: {'[' * 200}{']' * 200}\n", 3, "nested more than"),
        (f"{HEAD}- settings:\n    a0: &a0 x\n{LAUGHS}", 11, "more than 10 MB"),
        (f"{HEAD}- {{reply: x, input: [{'x' * 9000}]}}\n{COPIES}", 5, "more than 26 MB"),
        (f"{HEAD}- reply:\n  - {{$: varying.id.1}}\n  varying: {{id: [a]}}\n", 4, "nothing at"),
        (HEAD + "# A comment.\r\n" * 40 + "reply: a\r\n", 43, "in no turn"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_mistake_gets_its_line(file, text, line, cause):
    file.write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(FlowFileError) as raised:
        list(files.read(file))
    assert f"a.yaml, line {line}: " in str(raised.value)
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("written", "cure"),
    [
        ('reply: {"type": "bug"}', "single quotes"),
        ('reply: {"type": "bug", "id": "b7"}', "single quotes"),
        ('reply: {"type": "message", "text": "Hi"}', "single quotes"),
        ('reply: [{"type": "bug"}]', "single quotes"),
        ('reply: {"role": "admin"}', "single quotes"),
        ('reply: {"user": "Ann"}', "single quotes"),
        ('reply: {"answer": 42}', "single quotes"),
        ('reply: ["red", "green"]', "single quotes"),
        ("reply: [1, 2]", "single quotes"),
        ('reply: [assistant: {"type": "bug"}]', "Put it in quotes"),
        ("reply: Fixed in PR #42", "takes `#42` for a comment"),
        ("reply: 🌊 Ask in #général", "takes `#général` for a comment"),
        ("reply: #1 is Dover", "takes `#1` for a comment"),
        ("reply: ## Tides", "begins with `#`"),
        ("reply: *Dover* is best", "single quotes"),
        ("reply: !important", "single quotes"),
        ('reply: "Dover", she said', "single quotes"),
        ("reply: `ls` lists files", "single quotes"),
        ("reply: [{call: a, arguments: {city: Paris, France}}]", "`France` has no value"),
        ("reply: [{call: a, arguments: {count: 1,000}}]", "`000` has no value"),
        ("reply: [{call: a, arguments: {city:Paris}}]", "a space after a key's `:`"),
        ('reply: [assistant: 06:40, assistant: "\\U99999999"]', "single quotes"),
        ("error: Slow down.", "needs a `status`"),
        ("reply: Slow down.\n  status: 429", "as `error`"),
        ("status: 429 Too Many Requests", "no quotes or words"),
    ],
)
def test_what_yaml_would_misread_gets_its_line_and_its_cure(file, written, cure):
    file.write_text(f"{HEAD}- input: a\n  {written}\n")
    with pytest.raises(FlowFileError, match="line 4: ") as raised:
        list(files.read(file))
    assert cure in str(raised.value)


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("""'{"type": "bug"}'""", '{"type": "bug"}'),
        ("'Fixed in PR #42' #43 is next", "Fixed in PR #42"),
        ("Use C# here  # A comment.", "Use C# here"),
        ("|\n    Fixed in PR #42", "Fixed in PR #42\n"),
        ("{role: assistant, content: At six.}", "At six."),
        ("[{type: message, content: At six.}]", "At six."),
        ("[assistant: At 06:40.]", "At 06:40."),
    ],
)
def test_a_handwritten_reply_has_the_text_that_was_meant(file, written, text):
    file.write_text(f"{HEAD}- input: a\n  settings: {{stream: true}}\n  reply: {written}\n")
    assert deltas(ask(file, {"input": "a", "stream": True})) == text


@pytest.mark.parametrize(
    ("written", "line"),
    [
        ("reply: Press the # key", 3),
        ("reply: Press the #", 3),
        ("reply: Use ## for a heading", 3),
        ("reply: 🌊 Press\n    the\t# key", 4),
        ("reply:\n  - Press the # key", 4),
        ("reply:\n  - assistant: Press the # key", 4),
        ("reply: [\n    assistant: Press the # key\n    ]", 4),
        ("reply:\n  - call: a\n    arguments:\n      keys:\n      - the # key", 7),
        ("reply:\n  - call: a\n    arguments:\n      title: # Tides", 6),
        ("reply: a\n  input: Which is the # key?", 4),
        ("reply: a\n  input:\n  - role: user\n    content: The # key?", 6),
        ("reply: a\n  input:\n  - call_id: c\n    result: The # key", 6),
        ("reply: a\n  settings:\n    instructions: Name the # key", 5),
        ("status: 400\n  error: No # here", 4),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_text_that_a_comment_may_have_cut_gets_a_warning(file, caplog, written, line, ending):
    file.write_text(f"{HEAD}- {written}\n", newline=ending)
    assert len(list(files.read(file))) == 1
    (warning,) = caplog.messages
    assert f"a.yaml, line {line}: " in warning
    assert "in quotes" in warning
    assert "a line of its own" in warning


def test_a_comment_that_can_be_no_part_of_a_text_gets_no_warning(file, caplog):
    file.write_text(
        f"""{HEAD}\
- turn: 1  # The first.
  request: POST {BASE}/responses  # Ours.
  settings:  # As the client has them.
    model: m  # The cheap one.
    tool_choice: auto  # The default.
  input: 'Which is the # key?'  # In quotes.
  # On a line of its own.
  reply:  # Two items.
  - assistant: |  # A block.
      Press the # key
  - call: press  # Our tool.
    call_id: c  # Any will do.
    arguments:
      times: 2  # A number.
      keys: [a, b]  # A list.
      language: C#
"""
    )
    assert len(list(files.read(file))) == 1
    assert not caplog.messages


def test_many_texts_with_comments_get_one_warning(file, caplog):
    file.write_text(HEAD + "- reply: Yes.  # Agreed.\n" * 20)
    assert len(list(files.read(file))) == 20
    (warning,) = caplog.messages
    assert "a.yaml, lines 3, 4, 5, 6, 7 and 15 more: " in warning


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/fixtures/*.yaml")), ids=lambda p: p.name)
def test_what_a_release_or_a_formatter_wrote_gets_no_warning(path, caplog):
    assert list(files.read(path))
    assert not caplog.messages


def test_a_recorded_text_with_a_hash_gets_no_warning(file, caplog):
    write(file, [exchange({"input": "The # key?", "stream": True}, streamed([said("The # key")]))])
    assert deltas(ask(file, {"input": "The # key?", "stream": True})) == "The # key"
    assert not caplog.messages


def test_a_chat_refusal_is_written_by_hand(file):
    file.write_text(
        f"{HEAD}- request: POST {BASE}/chat/completions\n"
        "  input: Hi\n  reply: {role: assistant, refusal: I cannot.}\n"
    )
    got = ask(file, {"messages": [user("Hi")]}, "/chat/completions")["choices"][0]["message"]
    assert got == {"role": "assistant", "content": None, "refusal": "I cannot."}


def chat_turn(reply):
    return f"{HEAD}- request: POST {BASE}/chat/completions\n  input: Hi\n  reply: {reply}\n"


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "content": "Yes.", "reasoning_content": "The tide is in."},
        {"role": "assistant", "content": [{"type": "text", "text": "Yes."}]},
        {"role": "assistant", "content": None, "audio": {"id": "audio_1"}},
    ],
)
def test_a_chat_message_that_is_written_by_hand_keeps_every_field(file, message):
    file.write_text(chat_turn(json.dumps(message)))
    got = ask(file, {"messages": [user("Hi")]}, "/chat/completions")["choices"][0]["message"]
    assert got == message


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("[{type: function_call, name: tide, arguments: '{}'}]", "no `function_call` item"),
        ("[{assistant: A}, {role: assistant, content: [{type: text, text: B}]}]", "`content`"),
    ],
)
def test_a_chat_reply_that_cannot_be_one_message_is_refused(file, reply, cause):
    file.write_text(chat_turn(reply))
    with pytest.raises(FlowFileError, match=f"line 5.*{cause}"):
        Player(file)


def test_arguments_between_braces_may_have_times_addresses_and_questions(file):
    arguments = "{at: 06:40, url: https://a.example/b?c=1, ask: why?, share: .5}"
    file.write_text(BY_HAND.replace("{harbour: Dover}", arguments))
    events = ask(file, {"model": "m", "stream": True, "input": "When is high water?"})
    meant = {"at": "06:40", "url": "https://a.example/b?c=1", "ask": "why?", "share": 0.5}
    assert json.loads(deltas(events)) == meant


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        ("{ask: why? And when, to: me}", {"ask": "why? And when", "to": "me"}),
        ("{asks: [who, why?, when]}", {"asks": ["who", "why?", "when"]}),
        ("{sure?: yes}", {"sure?": "yes"}),
        ("{asks: [sure?: yes]}", {"asks": [{"sure?": "yes"}]}),
    ],
)
def test_a_question_mark_between_brackets_cuts_no_text_short(file, arguments, meant):
    file.write_text(BY_HAND.replace("{harbour: Dover}", arguments))
    events = ask(file, {"model": "m", "stream": True, "input": "When is high water?"})
    assert json.loads(deltas(events)) == meant


@pytest.mark.parametrize(
    ("written", "message", "code"),
    [
        ("error: Slow down.", "Slow down.", None),
        ("error: {message: Slow down., code: busy}", "Slow down.", "busy"),
        ('error: {"error": {"message": "Slow down."}}', "Slow down.", None),
        ("", "Too Many Requests", None),
    ],
)
def test_an_error_status_gets_the_apis_envelope(file, written, message, code):
    file.write_text(f"{HEAD}- input: a\n  status: 429\n  {written}\n")
    error = ask(file, {"input": "a"})["error"]
    assert (error["message"], error["code"]) == (message, code)
    (flow,) = files.read(file)
    assert (flow.response.status_code, flow.error) == (429, None)


def test_a_recorded_turn_keeps_its_items_ids_without_its_wire(file):
    call = called("tide", at="Dover") | {"call_id": "call_of_mine"}
    write(file, [exchange({"input": "When?", "stream": True}, streamed([call]))])
    file.write_text(file.read_text().partition("\n  wire:\n")[0] + "\n  # end of turn\n")
    events = ask(file, {"input": "When?", "stream": True})
    assert events[-1]["response"]["output"][0]["call_id"] == "call_of_mine"


@pytest.mark.parametrize("space", ["\xa0", "\u3000"])
def test_a_line_of_unusual_spaces_is_kept_in_a_file_with_indented_turns(tmp_path, space):
    path = tmp_path / "a.yaml"
    path.write_text(BY_HAND)
    flow = exchange({"input": [user(f"High\n{space}\nwater")]}, streamed([said("Noted.")]))
    *_, appended = files.read(write(path, [flow]))
    assert appended.request.content == flow.request.content
