"""Each kind of refusal, over each pairing of protocols, in each proxy mode."""

import asyncio
import gzip
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import clients, processes
from tests.harness.clients import Conversation
from tests.harness.server import Reply
from tests.harness.upstream import SSE, Upstream, error, json_reply

REFUSALS = [
    *((kind, stream) for kind in ("400", "404", "ignore") for stream in (False, True)),
    ("forget", False),
]
# mitmproxy offers an upstream only the protocols that the client offered.
OFFER_H2 = "def server_connect(data):\n    data.server.alpn_offers = [b'h2', b'http/1.1']\n"


def recover_from_each_refusal(connect, upstream):
    def recover(kind, stream):
        with connect(f"{kind}-{stream}") as client:
            talk = Conversation(client, stream=stream)
            talk.say("a")
            talk.say("b")
            talk.fields["metadata"] = {"refuse": kind}
            reply = talk.post("c")
            assert reply.text.count('"response.created"') == stream
            talk.accept("c", clients.response_in(reply))
            del talk.fields["metadata"]
            talk.say("d")
            return reply.http_version

    upstream.refusal = lambda call: call.body.get("metadata", {}).get("refuse")
    # A refused attempt is still sending when the next begins.
    upstream.tamper = lambda call, events: [events[0], 0.05, *events[1:]]
    with ThreadPoolExecutor(len(REFUSALS)) as pool:
        versions = set(pool.map(recover, *zip(*REFUSALS, strict=True)))
    for kind, stream in REFUSALS:
        key = f"Bearer {kind}-{stream}"
        calls = [call for call in upstream.calls if call.request.headers["authorization"] == key]
        assert [bool(call.parent) for call in calls] == [False, True, True, False, True]
    return versions


@pytest.mark.parametrize("mode", ["reverse", "regular", "upstream"])
@pytest.mark.parametrize("server", ["http/1.1", "h2"])
@pytest.mark.parametrize("client", ["HTTP/1.1", "HTTP/2"])
def test_refused_delta_is_resent_whole(start, stack, tls, confdir, mode, server, client):
    upstream = stack.enter_context(Upstream(tls.server, [server]))
    (confdir / "offer.py").write_text(OFFER_H2)
    target = {"reverse": upstream.url, "regular": "regular"}.get(mode)
    if mode == "upstream":
        target = "upstream:" + start("--ignore-hosts", ".", target="regular", scripts=()).url
    scripts = [processes.SCRIPT, *([confdir / "offer.py"] if mode != "upstream" else [])]
    relay = start(target=target, scripts=scripts, ssl_verify_upstream_trusted_ca=tls.authority)
    trust = ssl.create_default_context(cafile=confdir / "mitmproxy-ca-cert.pem")

    def connect(key):
        options = {"verify": trust, "http2": client == "HTTP/2"}
        if mode == "reverse":
            return clients.http(relay.url.replace("http", "https"), key, **options)
        return clients.http(upstream.url, key, proxy=relay.url, **options)

    assert recover_from_each_refusal(connect, upstream) == {client}
    if mode != "upstream":
        assert {call.request.protocol for call in upstream.calls} == {server}
    assert sum("delta refused" in line for line in relay.lines(28)) == len(REFUSALS)


def test_refused_delta_is_resent_whole_without_tls(start, upstream):
    relay = start(stream_large_bodies=10)
    versions = recover_from_each_refusal(lambda key: clients.http(relay.url, key), upstream)
    assert versions == {"HTTP/1.1"}


def test_refusals_on_one_http2_connection_do_not_disturb_each_other(start, stack, tls):
    upstream = stack.enter_context(Upstream(tls.server, ["h2"]))
    relay = start(target=upstream.url, ssl_insecure=True)
    upstream.refusal = lambda call: "ignore" if call.body["input"][0]["content"] == "b" else None
    upstream.tamper = lambda call, events: [events[0], 0.05, *events[1:]]

    async def converse(client, number):
        talk = Conversation(None, stream=True)
        for text in "abc":
            headers = {"authorization": str(number)}
            reply = await client.post("/v1/responses", json=talk.body(text), headers=headers)
            talk.accept(text, clients.response_in(reply))

    async def main():
        url = relay.url.replace("http", "https")
        async with clients.httpx2.AsyncClient(
            base_url=url, http2=True, verify=False, trust_env=False
        ) as client:
            await asyncio.gather(*(converse(client, number) for number in range(10)))

    asyncio.run(main())
    assert len(upstream.calls) == 40


def test_without_the_internals_deltas_are_off_and_the_policy_holds(start, upstream, tmp_path):
    (tmp_path / "older.py").write_text(
        "from mitmproxy.proxy.layers import http\n"
        "stock = http.HttpLayer.make_stream\n"
        "start = http.HttpLayer.__init__\n"
        "def changed(self, *arguments):\n"
        "    start(self, *arguments)\n"
        "    self.make_stream = stock.__get__(self)\n"
        "http.HttpLayer.__init__ = changed\n"
    )
    relay = start(
        scripts=[tmp_path / "older.py", processes.SCRIPT], relay_route="|~hq x-private|store=never"
    )
    talk = Conversation(clients.http(relay.url), stream=True)
    talk.say("a")
    talk.say("b")
    talk.client.headers["x-private"] = "1"
    assert talk.say("c")["store"] is False
    assert [(call.parent, call.body.get("store")) for call in upstream.calls] == [
        (None, None),
        (None, None),
        (None, False),
    ]
    assert "deltas and the bridge are off" in relay.log
    assert relay.lines(3)[1].startswith("whole (deltas off)")


def test_a_5xx_is_resent_and_is_a_refusal_only_if_the_resend_fares_better(start, upstream):
    relay = start()
    talk = Conversation(clients.http(relay.url), stream=True)
    for text in "abcd":
        upstream.tamper = lambda call, events: events
        talk.say(text)
        upstream.tamper = lambda call, events: [error(503)]
        assert talk.post("down").status_code == 503
    assert len(upstream.calls) == 4 * 3
    upstream.tamper = lambda call, events: [error(502)] if call.parent else events
    for text in "efghi":
        talk.say(text)
    assert [bool(call.parent) for call in upstream.calls[12:]] == [False, *[True, False] * 3, False]


@pytest.mark.parametrize("resent", ["stream", "gzip", "error"])
def test_keepalives_get_through_and_a_refusal_is_still_mended(start, upstream, resent):
    talk = Conversation(clients.http(start().url), stream=True)
    talk.say("a")
    heard, upstream.refuse = threading.Event(), "404"

    def respond(request, stock=upstream.respond):
        reply = stock(request)
        if upstream.calls[-1].parent:
            reply.parts[:0] = [b": waiting\n\n", heard]
        elif resent == "gzip":
            packed = gzip.compress(b"".join(reply.parts))
            return Reply(200, SSE | {"content-encoding": "gzip"}, [packed])
        elif resent == "error":
            return json_reply(429, {"error": {"code": "rate_limit_exceeded", "message": "Wait."}})
        return reply

    upstream.respond = respond
    with talk.client.stream("POST", "/v1/responses", json=talk.body("b")) as reply:
        chunks = reply.iter_text()
        assert next(chunks) == ": waiting\n\n"
        heard.set()
        events = clients.events_in("".join(chunks))
    if resent == "error":
        assert [event["type"] for event in events] == ["error", "response.failed"]
        assert events[1]["response"]["error"]["message"] == "Wait."
    else:
        assert events[0]["type"] == "response.created"
        talk.accept("b", events[-1]["response"])
