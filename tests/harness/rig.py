"""Exchanges driven with no proxy: the core, an engine with state in memory, and the stand-in."""

import json
from dataclasses import replace

from responses_relay.api.caller import Caller
from responses_relay.api.coding import Body
from responses_relay.api.config import Config, Transport
from responses_relay.api.events import Head
from responses_relay.exchange.commands import Deliver, Hold, Resend
from responses_relay.exchange.engine import Engine
from responses_relay.exchange.exchange import Exchange
from responses_relay.exchange.stream import Stream, read_whole
from responses_relay.storage.local import Conversations
from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.interface import Retention
from responses_relay.storage.state.memory import MemoryState
from responses_relay.usage.build import report_of
from tests.harness.clients import events_in
from tests.harness.server import Request
from tests.harness.upstream import Upstream


def at_once(coroutine):
    """With state in memory, nothing ever waits."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("it waited")


def response_of(shown):
    return (
        json.loads(shown) if shown.startswith(b"{") else events_in(shown.decode())[-1]["response"]
    )


def output_of(shown):
    return response_of(shown)["output"]


class Rig:
    def __init__(self, **config):
        self.now = 0.0
        self.config = replace(Config(), **config)
        self.upstream = Upstream()
        state = Guard(MemoryState(self.clock))
        self.engine = Engine(self.clock, state, Conversations(state, Retention(10**6, 10**9)))

    def clock(self):
        return self.now

    def _exchange(self, body, key):
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        caller = Caller.of("http://upstream", "/responses", [("authorization", key)])
        return Exchange(self.engine.context, caller, self.config, Body.read(raw, "", 10**9))

    def exchange(self, body):
        """One that is ready to start."""
        exchange = self._exchange(body, "key")
        assert at_once(self.engine.admit(exchange)) is None
        return exchange

    def send(self, body, key="key", chunk=10**9):
        """Returns the exchange's report, and the reply's bytes as the client gets them."""
        exchange = self._exchange(body, key)
        if error := at_once(self.engine.admit(exchange)):
            return report_of(exchange), error.body()
        shown = self._attempt(exchange, exchange.start(Transport.HTTP), key, chunk)
        if shown is None:
            shown = self._attempt(exchange, exchange.resend(Transport.HTTP), key, chunk)
        return report_of(exchange), shown

    def _attempt(self, exchange, send, key, chunk):
        """What the client gets, or None for a resend."""
        reply = self.upstream.respond(
            Request("POST", "/responses", {"authorization": key}, send.body, "")
        )
        data, streamed = b"".join(reply.parts), "json" not in reply.headers["content-type"]

        def commands():
            yield from exchange.receive(Head(reply.status, streamed))
            if not streamed:
                yield from read_whole(exchange, reply.status, Body.read(data, "", 10**9), False)
                return
            stream = Stream(exchange, "")
            for start in range(0, len(data), chunk):
                yield from stream.feed(data[start : start + chunk])
            yield from stream.end()

        taken = []
        at_once(self.engine.run(commands(), taken.append))
        kinds = [type(command) for command in taken]
        if Resend in kinds:
            assert Deliver not in kinds[: kinds.index(Resend)]
            return None
        return b"".join(command.data for command in taken if type(command) in (Deliver, Hold))
