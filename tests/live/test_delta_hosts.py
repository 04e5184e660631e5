"""Deltas go only where history is known to be kept, and no turn that may act runs twice."""

import json

import pytest

from tests.harness import clients, processes
from tests.harness.clients import Conversation, SocketConversation
from tests.harness.server import RESET
from tests.harness.upstream import error, fingerprint, said, user

MCP = {"type": "mcp", "server_label": "mail", "server_url": "http://127.0.0.1:1/mcp"}


def three_turns(client, **fields):
    talk = Conversation(client, **fields)
    for text in "abc":
        talk.say(text)


def test_an_unlisted_server_gets_whole_requests_and_the_cure_is_named_once(start, upstream):
    relay = start(relay_delta_hosts=f"127.0.0.1:{upstream.port}/org/listed, 127.0.0.1:1")
    client = clients.http(relay.url, params={"api-key": "a-secret-in-the-query"})
    three_turns(client, store=False)
    assert "relay_delta_hosts" not in relay.log  # No listing would have made those deltas.
    for _ in range(2):
        three_turns(client, model="it's")
    assert upstream.deltas == 0
    three_turns(client, model="org/listed")
    assert upstream.deltas == 2
    assert [line.split(",")[0] for line in relay.lines(12)[3:6]] == [
        "whole (first turn)",
        *["whole (server not listed)"] * 2,
    ]
    (advice,) = [line for line in relay.log.splitlines() if "relay_delta_hosts" in line]
    assert f"`responses-relay check {upstream.url}/v1 --model 'it'\"'\"'s'`" in advice
    assert "a-secret" not in advice


def test_openais_own_hosts_need_no_listing(start, upstream, confdir):
    (confdir / "local.py").write_text(
        f"def server_connect(data):\n    data.server.address = ('127.0.0.1', {upstream.port})\n"
    )
    relay = start(
        target="regular", scripts=[processes.SCRIPT, confdir / "local.py"], relay_delta_hosts=[]
    )
    for host, deltas in {
        "api.openai.com": 2,
        "EU.api.openai.com": 2,
        "chatgpt.com": 2,
        "team.openai.azure.com": 2,
        "api.openai.com.example": 0,
        "notapi.openai.com": 0,
    }.items():
        upstream.calls.clear()
        three_turns(clients.http(f"http://{host}", proxy=relay.url))
        assert upstream.deltas == deltas, host
    posing = clients.http(upstream.url, proxy=relay.url)
    posing.headers["host"] = "api.openai.com"
    three_turns(posing)
    assert upstream.deltas == 0


@pytest.mark.parametrize("kind", ["program_output", "clock_call_output", "tool_search_output"])
@pytest.mark.parametrize("bridge", [False, True])
def test_a_reply_that_opens_with_an_output_allows_a_delta(start, upstream, kind, bridge):
    def model(context):
        output = {"type": kind, "id": f"out_{len(context)}", "call_id": "call_1", "result": "4"}
        return [output, said(fingerprint(context))]

    upstream.model = model
    three_turns(clients.http(start(relay_bridge=bridge).url))
    assert upstream.deltas == 2


@pytest.mark.parametrize("way", ["http", "bridge", "socket"])
def test_a_turn_that_offers_an_acting_tool_is_sent_once_and_whole(start, upstream, stack, way):
    relay = start(relay_bridge=way == "bridge")
    talk = Conversation(clients.http(relay.url), tools=[MCP])
    if way == "socket":
        talk = SocketConversation(stack.enter_context(clients.socket(relay.url)), tools=[MCP])
    talk.say("a")
    talk.say("b")
    troubles = [[error(500)], [error(504)], *([] if way == "socket" else [RESET])]
    for trouble in troubles:
        upstream.tamper = lambda call, events, trouble=trouble: trouble
        talk.post("c")
    assert [call.parent for call in upstream.calls] == [None] * (2 + len(troubles))
    assert relay.lines(2)[1].startswith("whole (a tool may act)")


def test_a_tool_that_an_item_offers_counts_too(start, upstream):
    client = clients.http(start().url)
    for tools, deltas in (([MCP], 0), ([{"type": "function", "name": "look"}], 2)):
        talk = Conversation(client)
        talk.items = [{"type": "additional_tools", "role": "developer", "tools": tools}, user("Go")]
        for text in "abc":
            talk.say(text)
        assert upstream.deltas == deltas, json.dumps(tools)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("bridge", [False, True])
def test_a_gateways_timeout_reaches_the_client_and_its_retry_goes_whole(
    start, upstream, stream, bridge
):
    talk = Conversation(clients.http(start(relay_bridge=bridge).url), stream=stream)
    talk.say("a")
    upstream.tamper = lambda call, events: [error(504)] if call.parent else events
    assert talk.post("b").status_code == 504
    talk.say("b")
    assert [bool(call.parent) for call in upstream.calls] == [False, True, False]
