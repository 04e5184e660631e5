"""vcrpy's cassettes, in each layout that it has written."""

import base64
import gzip
import json

import pytest

from responses_relay.cli import main
from responses_relay.recording import files, turns
from responses_relay.recording.files import FlowFileError
from responses_relay.replay.player import Player
from tests.harness.processes import SHARED
from tests.harness.replaying import played
from tests.harness.upstream import said

URL = "https://upstream.example/v1/responses"
ASKED = '{"input": "Marée?", "store": false, "top_p": 1.0e-07}'
REPLY = json.dumps({"output": [said("Haute 🌊")]}, ensure_ascii=False)
OK = "status: {code: 200, message: OK}"


def binary(data):
    return f"!!binary {base64.b64encode(data).decode()}"


ZIPPED = binary(gzip.compress(REPLY.encode()))


def interaction(body=f"'{ASKED}'", reply=f"body: {{string: '{REPLY}'}}, {OK}", headers="{}"):
    return f"""
- request:
    body: {body}
    headers:
      authorization:
      - Bearer sk-0123456789
    method: POST
    uri: {URL}
  response: {{{reply}, headers: {headers}}}"""


def cassette(tmp_path, *interactions):
    path = tmp_path / "a.yaml"
    path.write_text(f"interactions:{''.join(interactions)}\nversion: 1\n")
    return path


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"reply": f"body: {{string: {ZIPPED}}}, {OK}", "headers": "{Content-Encoding: [gzip]}"},
        {"reply": f"body: {{string: {ZIPPED}}}, {OK}", "headers": "{Content-Encoding: gzip}"},
        {"reply": f"body: {{string: {ZIPPED}}}, {OK}"},
        {"reply": f"body: {{string: {binary(REPLY.encode())}}}, {OK}"},
        {"reply": f"body: {{string: !!python/unicode '{REPLY}'}}, {OK}"},
        {"reply": f"content: '{REPLY}', status_code: 200", "headers": "{content-encoding: [br]}"},
        {"headers": "{a: &id001 [b], c: *id001, content-type: ['text/plain; charset=latin-1']}"},
        {"body": binary(ASKED.encode())},
        {"body": f"!!python/object/new:_io.BytesIO {{state: [{binary(ASKED.encode())}, 0, null]}}"},
        {"body": "{input: 'Marée?', store: false, top_p: 1.0e-07}"},
    ],
)
def test_a_cassette_is_read_in_any_layout(tmp_path, caplog, layout):
    (flow,) = files.read(cassette(tmp_path, interaction(**layout)))
    assert (flow.request.url, json.loads(flow.request.content)) == (URL, json.loads(ASKED))
    assert (flow.response.status_code, flow.response.content) == (200, REPLY.encode())
    assert not caplog.text


def test_a_cassette_in_json_is_read(tmp_path):
    asked = {"method": "POST", "uri": URL, "body": ASKED, "headers": {}}
    reply = {"status": {"code": 429}, "body": {"string": REPLY}, "headers": {}}
    document = {"version": 1, "interactions": [{"request": asked, "response": reply}]}
    (tmp_path / "a.json").write_text(json.dumps(document))
    (flow,) = files.read(tmp_path / "a.json")
    assert (flow.response.status_code, flow.response.content) == (429, REPLY.encode())


def test_a_damaged_interaction_costs_only_itself(tmp_path, caplog):
    path = cassette(tmp_path, "\n- 3", interaction(reply="status: 5"), interaction())
    assert len(list(files.read(path))) == 1
    assert "entry 1 cannot be read, and is left out; entry 2 cannot" in caplog.text


@pytest.mark.parametrize("bad", ["\n- [a", "\n- *none", "\n- !!binary a", "\n- " + "[" * 500])
def test_a_cassette_that_is_no_yaml_is_refused_with_its_line(tmp_path, bad):
    with pytest.raises(FlowFileError, match=r"a.yaml cannot be read, since line [23] "):
        list(files.read(cassette(tmp_path, bad)))


@pytest.mark.parametrize("name", ["b.yaml", "b.flows", "a.yaml"])
def test_a_converted_cassette_has_no_key_and_replays(tmp_path, stack, name):
    source = cassette(tmp_path, interaction(reply=f"body: {{string: {ZIPPED}}}, {OK}"))
    (flow,) = files.read(source)
    assert main(["convert", str(source), str(tmp_path / name)]) == 0
    assert b"sk-0123456789" not in (tmp_path / name).read_bytes()
    player = Player(tmp_path / name)
    stack.callback(player.close)
    assert played(player, flow.request).content == REPLY.encode()


@pytest.mark.shared
def test_real_cassettes_are_the_same_once_converted(tmp_path):
    sources = sorted((SHARED / "data" / "cassettes").glob("*.yaml"))
    assert sources
    for source in sources:
        replies = [turns.turns_in(flow)[0].reply for flow in files.read(source)]
        assert replies
        assert all(reply.events or reply.whole for reply in replies)
        assert main(["convert", str(source), str(tmp_path / source.name)]) == 0
        assert main(["diff", str(source), str(tmp_path / source.name)]) == 0
