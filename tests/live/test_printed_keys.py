"""Plain mitmdump prints no credential, while the upstream and the client get every byte."""

import json
import socket

import pytest
from mitmproxy import io
from mitmproxy.test import tflow
from websockets.sync.client import connect

from tests.harness import clients, processes
from tests.harness.clients import SocketConversation
from tests.harness.server import RESET, Reply
from tests.harness.upstream import JSON

# It is long enough for mitmdump to shorten the URL in the middle of it.
KEY = "Zq8Xw3LmT5vB7nK2%2BRj9Yd4Hs6Gc1Fp0Ue7Ai3Ox5Nb8Vm2Lk4Jh6Tg9Wr"
BEARER = "sk-proj-Pw7Dk2Sx9Mq4Yt6B"
TARGET = f"/v1/responses?key={KEY}&api-version=1"


def leaks(log):
    return [line for line in log.splitlines() if any(s in line for s in ("Zq8X", "Rj9Y", "Pw7D"))]


@pytest.mark.parametrize("detail", [1, 2, 3, 4])
def test_no_flow_shows_its_key_at_any_detail(start, upstream, detail):
    relay = start(flow_detail=detail, termlog_verbosity="debug")
    client = clients.http(relay.url, BEARER)
    for stream in (False, True):
        clients.response_in(client.post(TARGET, json={"input": "a", "stream": stream}))
    client.get(f"/v1/models?access_token={KEY}")
    with connect(relay.url.replace("http", "ws") + TARGET, proxy=None) as connection:
        SocketConversation(connection).say("a")
    quoting = json.dumps({"error": {"message": f"{KEY.replace('%2B', '+')} is no key."}}).encode()
    for upstream.tamper in (
        lambda call, events: Reply(401, JSON, [quoting]),
        lambda call, events: Reply(307, {"location": f"/v2/responses?key={KEY}"}),
        lambda call, events: RESET,
    ):
        reply = client.post(TARGET, json={"input": "a"})
        assert reply.status_code != 401 or reply.content == quoting
    relay.lines(6)
    relay.stop()
    assert [KEY in call.request.path for call in upstream.calls] == [True] * 7
    assert upstream.calls[0].request.headers["authorization"] == f"Bearer {BEARER}"
    assert leaks(relay.log) == []
    assert relay.log.count(f"POST {upstream.url}/v1/responses?key=[redacted]") == 5
    assert "/v1/responses?key=[redacted]&api-version=1" in relay.log


def test_a_broken_request_is_logged_without_its_keys(start):
    relay = start()
    unfinished = f"POST {TARGET} HTTP/1.1\r\nAuthorization: Bearer {BEARER}\r\nhost: a"
    for head in (unfinished, f"POST {TARGET}\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", relay.port), 20) as connection:
            connection.sendall(head.encode())
    relay.until(lambda: "before completing" in relay.log and "Bad HTTP request" in relay.log)
    assert leaks(relay.log) == []


def test_a_turn_that_is_cut_by_the_exit_shows_no_key(start, upstream):
    relay = start()
    upstream.tamper = lambda call, events: [events[0], 30.0]
    with clients.http(relay.url).stream("POST", TARGET, json={"stream": True}):
        relay.stop()
    assert "the relay was stopped" in relay.log
    assert leaks(relay.log) == []


def test_a_file_is_printed_without_its_keys_and_saved_as_it_was(confdir, tmp_path):
    flows = [tflow.tflow(resp=True), tflow.tflow(err=True), tflow.twebsocketflow()]
    read, saved = tmp_path / "a.flows", tmp_path / "b.flows"
    with read.open("wb") as file:
        for flow in flows:
            flow.request.path = TARGET
            io.FlowWriter(file).add(flow)
    status, log = processes.run_mitmdump(confdir, "-r", read, "-w", saved, flow_detail=3)
    assert (status, leaks(log)) == (0, [])
    assert log.count("?key=[redacted]") >= 3
    assert {flow.request.path for flow in io.read_flows_from_paths([saved])} == {TARGET}
