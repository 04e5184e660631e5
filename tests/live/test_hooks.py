"""The relay among other addons, and on a mitmproxy whose internals have changed."""

import json
import threading
from contextlib import suppress

import pytest
from mitmproxy import io
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.test import taddons

from responses_relay.proxy.compat import master
from responses_relay.proxy.compat.stream import FilteredStream
from tests.harness import clients, processes
from tests.harness.clients import Conversation
from tests.harness.upstream import failing

OVERRIDES = [
    name
    for name in vars(FilteredStream)
    if hasattr(FilteredStream.__base__, name) and name[1] != "_"
]
WATCHER = """
import asyncio
from mitmproxy import ctx
def note(hook, flow):
    print("seen", hook, flow.response.status_code, len(flow.request.json()["input"]))
def responseheaders(flow): note("responseheaders", flow)
def response(flow): note("response", flow)
def request(flow):
    def edit_and_resume():
        flow.request.text = flow.request.text.replace('"model": "m"', '"model": "edited"')
        flow.resume()
    flow.intercept()
    asyncio.get_running_loop().call_later(0.05, edit_and_resume)
class Latest:
    def request(self, flow):
        print("sent", len(flow.request.json()["input"]), flow.request.json()["model"])
def running():
    ctx.master.addons.add(Latest())
"""


def script(folder, code):
    (folder / "other.py").write_text(code)
    return folder / "other.py"


def test_other_addons_see_the_clients_request_and_one_reply(start, upstream, tmp_path):
    relay = start(scripts=[script(tmp_path, WATCHER), processes.SCRIPT], flow_detail=0)
    talk = Conversation(clients.http(relay.url))
    talk.say("a")
    upstream.refuse = "400"
    talk.say("b")
    assert [call.body["model"] for call in upstream.calls] == ["edited"] * 3
    assert [line for line in relay.log.splitlines() if line.startswith(("seen", "sent"))] == [
        *("sent 1 edited", "seen responseheaders 200 1", "seen response 200 1"),
        *("sent 1 edited", "seen responseheaders 200 3", "seen response 200 3"),
    ]


@pytest.mark.parametrize("override", OVERRIDES)
def test_never_holds_with_any_one_override_disabled(start, upstream, tmp_path, override):
    """Even once the check at load has passed."""
    code = f"from {FilteredStream.__module__} import FilteredStream\n"
    code += f"def running():\n    del FilteredStream.{override}\n"
    scripts = [processes.SCRIPT, script(tmp_path, code)]
    relay = start(scripts=scripts, relay_store="never", stream_large_bodies="1k")
    body = json.dumps({"store": True, "input": "x" * 5000}).encode()
    for content in (b'{"store": true}', body, iter([body])):
        with suppress(clients.httpx2.TransportError):
            clients.http(relay.url).post("/v1/responses", content=content)
    with clients.socket(relay.url) as connection:
        clients.SocketConversation(connection, store=True).say("a")
    assert len(upstream.calls) >= 2
    assert {call.body["store"] for call in upstream.calls} == {False}


@pytest.mark.parametrize("override", ["_handle_event", "check_body_size"])
async def test_the_check_at_load_notices_an_override_that_is_never_called(monkeypatch, override):
    with taddons.context(Proxyserver()):
        assert master.install_stream() is None
        monkeypatch.delattr(FilteredStream, override)
        assert "a trial request" in master.install_stream()


SUPPLIER = """
from responses_relay.exchange.sources import *
from responses_relay.proxy import served_replies
def request(flow):
    head = ReplyHead(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
    script = [head, b"one", Pause(0.3), b"two", Pause(0.3), BrokenOff("Cut.")]
    served_replies.read_from(flow, ScriptedReply(script))
"""


def test_a_reply_with_no_upstream_can_pause_and_be_cut(start, upstream, tmp_path):
    relay = start(scripts=[processes.SCRIPT, script(tmp_path, SUPPLIER)])
    with clients.http(relay.url).stream("GET", "/v1/anything") as reply:
        chunks = reply.iter_text()
        assert [next(chunks), next(chunks)] == ["one", "two"]
        with pytest.raises(clients.httpx2.RemoteProtocolError):
            next(chunks)
    assert upstream.calls == []


def test_an_exchange_that_another_addon_answers_is_not_called_replayed(start):
    relay = start(block_list=":~u responses:403")
    assert Conversation(clients.http(relay.url)).post("a").status_code == 403
    assert relay.lines(1)[0].startswith("answered by another addon")


def test_a_replay_by_the_user_is_no_retry_to_stop(start, upstream, tmp_path):
    code = (
        "import asyncio\nfrom mitmproxy import ctx\ndef response(flow):\n"
        "    if not flow.is_replay and flow.response.status_code == 200:\n"
        "        call = ctx.master.commands.call\n"
        "        asyncio.get_running_loop().call_later(0.1, call, 'replay.client', [flow])\n"
    )
    upstream.tamper = failing()
    relay = start(scripts=[processes.SCRIPT, script(tmp_path, code)], relay_bridge=True)
    talk = Conversation(clients.http(relay.url), stream=True)
    talk.post("a")
    assert relay.lines(2)[1].startswith("whole (first turn), bridged")
    assert (talk.post("a").status_code, len(upstream.calls)) == (400, 2)


def test_turns_that_are_open_at_exit_are_recorded(start, upstream, stack, tmp_path):
    upstream.tamper = lambda call, events: [*events[:3], threading.Event()]
    relay = start(relay_record=tmp_path / "a.flows", relay_route="|~hq x-bridge|bridge=true")
    client, readers = clients.http(relay.url), []
    for headers in ({}, {"x-bridge": "1"}):
        body = {"input": "a", "stream": True}
        reply = stack.enter_context(
            client.stream("POST", "/v1/responses", json=body, headers=headers)
        )
        readers.append(reply.iter_text())
        assert "response.created" in next(readers[-1])
    connection = stack.enter_context(clients.socket(relay.url))
    clients.SocketConversation(connection).send("a")
    connection.recv(10)
    relay.stop()
    flows = io.read_flows_from_paths([tmp_path / "a.flows"])
    assert [flow.metadata["relay"]["why"] for flow in flows] == ["the relay was stopped"] * 3
    assert ["response.created" in flow.response.text for flow in flows[:2]] == [True, True]
