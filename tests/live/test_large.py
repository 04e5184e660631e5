"""A request that is large enough for the relay's threads gets what a small one does."""

import gzip
import json

import pytest

from tests.harness import clients
from tests.harness.clients import Conversation, SocketConversation, response_in
from tests.harness.upstream import failing, fingerprint, user

TEXT = 'High water at the "quay": 雪, météo 🌊\n' * 50_000


def test_deltas_edits_and_failures(start, upstream):
    relay = start(relay_route="|~hq never|store=never")
    talk = Conversation(clients.http(relay.url), stream=True)
    talk.say(TEXT)
    talk.say("Go on.")
    assert upstream.calls[-1].size < 1000

    never = clients.http(relay.url, "never")
    body = {"model": "m", "input": [user(TEXT)]}
    packed = gzip.compress(json.dumps(body).encode(), 1)
    never.post("/v1/responses", content=packed, headers={"content-encoding": "gzip"})
    with clients.socket(relay.url, "never") as socket:
        on_socket = SocketConversation(socket)
        on_socket.say(TEXT)
        on_socket.say("Go on.")
    for call in upstream.calls[-3:-1]:
        assert (call.body["store"], call.body["input"]) == (False, body["input"])

    talk.fields["tools"] = [{"type": "mcp", "authorization": "tool-key-0123456789"}]
    upstream.tamper = failing(message="Bad key tool-key-0123456789.")
    first, retry = talk.post("Fail."), talk.post("Fail.")
    assert (first.status_code, retry.status_code) == (200, 400)
    assert "[redacted]" in retry.text
    assert "tool-key" not in "".join(relay.lines(7))


@pytest.mark.parametrize("state", ["sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def test_a_long_turn_is_kept_and_continued(start, upstream, request, tmp_path, state):
    url = request.getfixturevalue("redis").url if state == "redis" else f"sqlite:///{tmp_path}/s"
    relay = start(relay_store="local", relay_state=url)
    client = clients.http(relay.url)
    items = [user(TEXT), *({"id": f"m{n}", **user("Go.")} for n in range(2600))]
    first = response_in(client.post("/v1/responses", json={"model": "m", "input": items}))
    more = {"model": "m", "previous_response_id": first["id"], "input": [{"id": "m7"}]}
    second = response_in(client.post("/v1/responses", json=more))
    expected = fingerprint([*items, *first["output"], items[8]])
    assert second["output"][0]["content"][0]["text"] == expected
    assert "unavailable" not in relay.log
