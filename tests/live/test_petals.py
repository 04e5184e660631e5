"""The real openai SDK, against a server that follows Petals' documented API."""

from urllib.parse import parse_qsl

import openai
import pytest

from tests.harness import clients
from tests.harness.server import RESET, Canned, Reply
from tests.harness.upstream import json_reply, user

STREAMS = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def petals(stack):
    return stack.enter_context(Canned())


@pytest.fixture
def create(start, petals):
    client = clients.sdk(start(relay_petals=petals.url + "/api/v1/generate").url)
    return lambda **fields: client.chat.completions.create(
        **{"model": "m", "messages": [user("Hi")]} | fields
    )


def test_a_completion_and_its_stream(create, petals, upstream):
    petals.reply = json_reply(200, {"ok": True, "outputs": " Héllo there.</s>"})
    reply = create(
        max_tokens=9, extra_headers={"cookie": "a=b", "api-key": "secret"}, extra_query={"key": "k"}
    )
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        "Héllo there.",
        "stop",
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (5, 3)
    (request,) = petals.requests
    assert request.path == "/api/v1/generate"
    assert dict(parse_qsl(request.raw.decode())) == {
        "model": "m",
        "inputs": "User: Hi\n\nAssistant:",
        "max_new_tokens": "9",
        "do_sample": "0",
    }
    assert request.headers["authorization"] == f"Bearer {clients.KEY}"
    assert request.headers["host"] == petals.url.removeprefix("http://")
    assert not {"cookie", "api-key"} & request.headers.keys()
    role, content, finish, usage = create(stream=True, stream_options={"include_usage": True})
    assert role.choices[0].delta.role == "assistant"
    assert content.choices[0].delta.content == "Héllo there."
    assert (finish.choices[0].finish_reason, usage.usage) == ("stop", reply.usage)
    assert upstream.calls == []


@STREAMS
def test_errors_use_openais_envelope(create, petals, stream):
    traceback = 'Traceback:\n  File "/srv/petals.py"\nValueError: No peers.\n'
    for reply, status, kind, text in [
        (
            json_reply(200, {"ok": False, "traceback": traceback}),
            502,
            "api_error",
            "ValueError: No peers.",
        ),
        (Reply(401), 401, "authentication_error", "Petals answered HTTP 401."),
        (Reply(429), 429, "rate_limit_error", "Petals answered HTTP 429."),
        (Reply(503, parts=[b"<html>"]), 503, "api_error", "Petals answered HTTP 503."),
        (Reply(200, parts=[b"<html>"]), 502, "api_error", "Petals answered HTTP 200 with"),
        (Reply(200, parts=[b"{", RESET]), 502, "api_error", "Petals gave no answer"),
        (None, 502, "api_error", "Petals gave no answer"),
    ]:
        petals.reply = reply or petals.__exit__()
        with pytest.raises(openai.APIStatusError) as raised:
            create(stream=stream)
        assert (raised.value.status_code, raised.value.type) == (status, kind)
        assert raised.value.body["message"].startswith(text)
    with pytest.raises(openai.BadRequestError, match="`tools`"):
        create(stream=stream, tools=[{"type": "function", "function": {"name": "f"}}])


@pytest.mark.parametrize("protocol", ["http/1.1", "h2"])
def test_a_route_reaches_petals_over_tls_from_an_http2_client(
    start, stack, tls, upstream, protocol
):
    petals = stack.enter_context(Canned(tls.server, [protocol]))
    petals.reply = json_reply(200, {"ok": True, "outputs": "Hello"})
    route = f"|~bq beluga|petals={petals.url}/api/v1/generate"
    relay = start(relay_route=route, ssl_verify_upstream_trusted_ca=tls.authority)
    client = clients.http(relay.url.replace("http", "https"), http2=True, verify=False)
    for _ in range(7):  # More than the connections that mitmproxy holds to one server.
        reply = client.post("/v1/chat/completions", json={"model": "beluga", "prompt": "Hi"})
        assert reply.json()["choices"][0]["finish_reason"] == "length"
    client.post("/v1/chat/completions", json={"model": "other"})
    assert ({r.protocol for r in petals.requests}, len(upstream.calls)) == ({protocol}, 1)
