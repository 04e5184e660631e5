import gzip
import json
import zlib

import pytest

from tests.harness import clients
from tests.harness.clients import Conversation
from tests.harness.server import Reply
from tests.harness.upstream import JSON, SSE, sse

MEGABYTE = b" " * 2**20


@pytest.fixture(scope="module")
def bomb():
    packer = zlib.compressobj(wbits=31)
    return b"".join(map(packer.compress, [b"data: ", *[MEGABYTE] * 300])) + packer.flush()


@pytest.mark.parametrize("policy", ["client", "always", "never", "local"])
def test_bad_requests_pass_untouched_or_fail_closed(start, upstream, bomb, policy):
    relay = start(relay_store=policy)
    client = clients.http(relay.url)
    closed = policy in ("never", "local")
    for body, coding, status, cause in [
        (b'{"input": [', "identity", 400, "not JSON"),
        (b"", "identity", 400, "not a JSON object"),
        (
            b'{"input":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
            "identity",
            400,
            "nested too deeply",
        ),
        (b'{"input": "\xff"}', "identity", 400, "not UTF-8"),
        (gzip.compress(b"{}")[:-4], "gzip", 400, "cut short"),
        (b"{}", "lzma", 400, "cannot decode"),
        (bomb, "gzip", 413, "larger than relay_max_request"),
        (MEGABYTE * 70, "identity", 413, "larger than relay_max_request"),
    ]:
        upstream.calls.clear()
        headers = {"content-encoding": coding, "x-unread": "1"}
        reply = client.post("/v1/responses", content=body, headers=headers)
        if closed:
            assert (reply.status_code, upstream.calls) == (status, [])
            assert cause in reply.json()["error"]["message"]
        else:
            assert [call.request.raw == body for call in upstream.calls] == [True]
            assert "The upstream cannot parse" in reply.text
        relay.until(lambda cause=cause: cause in relay.lines(1)[-1])
    Conversation(client).say("The next request works.")


@pytest.mark.parametrize("policy", ["client", "never"])
@pytest.mark.slow
def test_bad_replies_reach_the_client_as_they_are(start, upstream, bomb, policy):
    relay = start(relay_store=policy)
    client = clients.http(relay.url)
    deep = b'{"response":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    for headers, parts, ending in [
        (
            SSE,
            [b"data: ", *[MEGABYTE] * 150],
            "(cut inside an event), 1 event over relay_max_event",
        ),
        (
            SSE,
            [b"data: \xff\n\ndata: {\n\ndata: %b\n\n" % deep],
            "1 event not UTF-8, 2 events not JSON",
        ),
        (SSE | {"content-encoding": "gzip"}, [b"data: plain\n\n"], "(unreadable reply)"),
        (JSON, [deep], "(unreadable reply)"),
        (JSON, [MEGABYTE] * 70, "(unreadable reply)"),
        (JSON | {"content-encoding": "gzip"}, [bomb], "(unreadable reply)"),
    ]:
        count = len(relay.lines())
        canned = Reply(200, headers, parts)
        upstream.tamper = lambda call, events, canned=canned: canned
        with client.stream("POST", "/v1/responses", json={"input": "a", "stream": True}) as reply:
            assert b"".join(reply.iter_raw()) == b"".join(parts)
        assert relay.lines(count + 1)[-1].endswith(ending)
    upstream.tamper = lambda call, events: Reply(200, SSE | {"content-encoding": "gzip"}, [bomb])
    with client.stream("POST", "/v1/responses", json={"input": "a", "stream": True}) as reply:
        assert sum(map(len, reply.iter_bytes())) == 6 + 300 * 2**20
    upstream.tamper = lambda call, events: events
    Conversation(client).say("The next request works.")


def test_an_oversized_event_is_forwarded_and_leaves_no_checkpoint(start, upstream):
    big = {"type": "response.image_generation_call.partial_image", "image": "x" * 5000}
    upstream.tamper = lambda call, events: [events[0], big, *events[1:]]
    relay = start(relay_max_event="4k", relay_store="always")
    talk = Conversation(clients.http(relay.url), stream=True)
    assert sse([big])[0] in talk.post("a").content
    talk.say("a")
    talk.say("b")
    assert upstream.deltas == 0
    assert "an event of the parent was not read" in relay.lines(3)[2]


def test_a_delta_whose_reply_cannot_be_checked_is_resent(start, upstream):
    talk = Conversation(clients.http(start(relay_max_request="10k").url))
    talk.say("a")
    upstream.tamper = lambda call, events: Reply(
        200, JSON, [json.dumps(events[-1]["response"]).encode(), b" " * 20_000]
    )
    talk.say("b")
    assert [bool(call.parent) for call in upstream.calls] == [False, True, False]


def test_an_unreachable_upstream_is_a_502_with_a_line(start, upstream):
    relay = start()
    upstream.__exit__()
    assert Conversation(clients.http(relay.url)).post("a").status_code == 502
    assert relay.lines(1)[0].endswith("interrupted (no reply from the upstream)")
