"""mitmproxy's event loop runs on after `done`, for as long as another addon takes to finish."""

import threading
from contextlib import suppress

import pytest
from websockets.exceptions import WebSocketException

from tests.harness import clients, processes
from tests.harness.clients import Conversation

SLOW_TO_EXIT = """
import asyncio
from mitmproxy import ctx

exiting = asyncio.Event()
connections = 0

async def server_connect(data):
    global connections
    connections += 1
    if connections == {held}:
        print("connecting", flush=True)
        await exiting.wait()

async def done():
    exiting.set()
    print("exiting", flush=True)
    await asyncio.sleep(1)
"""


@pytest.fixture
def slow_relay(start, tmp_path):
    relays = []

    def slow_relay(held=0, **options):
        """The upstream connection with the number `held` opens only once the relay has stopped."""
        other = tmp_path / "other.py"
        other.write_text(SLOW_TO_EXIT.format(held=held))
        relays.append(start(scripts=[processes.SCRIPT, other], relay_store="never", **options))
        return relays[-1]

    yield slow_relay
    for relay in relays:
        relay.process.wait(20)  # A second signal could come while asyncio closes.


def begin_exit(relay):
    relay.process.terminate()
    relay.until(lambda: "exiting" in relay.log)


def exit_while_connecting(relay, send):
    def send_until_cut():
        with suppress(clients.httpx2.TransportError):
            send()

    client = threading.Thread(target=send_until_cut)
    client.start()
    relay.until(lambda: "connecting" in relay.log)
    begin_exit(relay)
    client.join()


def post(relay):
    clients.http(relay.url).post("/v1/responses", json={"input": "a", "store": True})


def test_a_request_that_waits_for_its_connection_at_exit_is_not_sent(slow_relay, upstream):
    relay = slow_relay(held=1)
    exit_while_connecting(relay, lambda: post(relay))
    assert upstream.calls == []


def test_a_request_that_comes_during_exit_is_not_sent(slow_relay, upstream):
    relay = slow_relay()
    begin_exit(relay)
    with suppress(clients.httpx2.TransportError):
        post(relay)
    assert upstream.calls == []


def test_a_sockets_turn_that_comes_during_exit_is_not_sent(slow_relay, upstream):
    relay = slow_relay()
    with clients.socket(relay.url) as connection:
        talk = clients.SocketConversation(connection, store=True)
        talk.say("a")
        begin_exit(relay)
        with suppress(WebSocketException):
            talk.say("b")
    assert len(upstream.calls) == 1


def test_a_resend_that_waits_for_its_socket_at_exit_is_no_fault(slow_relay, upstream):
    relay = slow_relay(held=3, relay_bridge=True)  # The bridge asks before each attempt.
    talk = Conversation(clients.http(relay.url))
    talk.say("a")
    upstream.refuse = "400"
    exit_while_connecting(relay, lambda: talk.say("b"))
    assert len(upstream.calls) == 2
    assert "internal fault" not in relay.log
