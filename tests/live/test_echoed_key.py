"""A key that a reply echoes in pieces reaches neither the recording nor any view of it."""

import json

import pytest

from responses_relay import cli
from tests.harness import clients
from tests.harness.hooks import pieces
from tests.harness.server import Reply
from tests.harness.upstream import SSE, called, said, sse

KEY = "sk-proj-Zq8Xw3LmT5vB7nK2Rj9Yd4Hs6"
TEXT = f"Your key is {KEY}."


def in_pieces(call, events):
    """The stream is cut after its deltas, so that only they have the text."""
    if call.request.path.endswith("/chat/completions"):
        chunks = ({"choices": [{"index": 0, "delta": {"content": p}}]} for p in pieces(TEXT, 4))
        return Reply(200, SSE, sse(chunks))
    sent = [events[0]]
    for index, item in enumerate([said(""), called("keep") | {"arguments": ""}]):
        kind = ("output_text", "function_call_arguments")[index]
        where = {"output_index": index, "item_id": item["id"], "content_index": 0}
        sent.append({"type": "response.output_item.added", "output_index": index, "item": item})
        delta = {"type": f"response.{kind}.delta", **where}
        sent += [delta | {"delta": piece} for piece in pieces(TEXT, 4)]
    return [*sent, {"type": "error", "code": "overloaded", "message": "Cut."}]


@pytest.mark.parametrize("dialect", ["responses", "chat"])
def test_an_echoed_key_is_in_no_recording_transcript_or_page(
    start, upstream, tmp_path, capsys, dialect
):
    file, page = tmp_path / "a.flows", tmp_path / "a.html"
    upstream.tamper = in_pieces
    relay = start(relay_record=file, relay_chat=dialect == "chat")
    with clients.http(relay.url, KEY) as client:
        body = {"model": "m", "stream": True}
        reply = client.post("/v1/responses", json=body | {"input": "One."})
        assert KEY in "".join(event.get("delta", "") for event in clients.events_in(reply.text))
        messages = [{"role": "user", "content": "Two."}]
        client.post("/v1/chat/completions", json=body | {"messages": messages})
    if dialect == "responses":
        with clients.socket(relay.url, KEY) as socket:
            socket.send(json.dumps({"type": "response.create", "model": "m", "input": "Three."}))
            clients.until_final(socket)
    relay.stop()

    capsys.readouterr()
    assert (
        cli.main(["show", str(file)]),
        cli.main(["report", str(file), "--html", str(page)]),
    ) == (0, 0)
    printed = capsys.readouterr().out
    assert printed.count("Your key is <credential>.") == {"responses": 5, "chat": 2}[dialect]
    assert "Your key is [redacted]." in page.read_text()
    kept = [printed, page.read_text(), file.read_text("latin-1"), relay.log]
    assert [text for text in kept if "Zq8X" in text or "T5vB" in text] == []
