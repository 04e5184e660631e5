"""Exchanges driven with no proxy: the core, an engine with state in memory, and the stand-in."""

import json
from dataclasses import replace

from responses_relay.core.caller import Caller
from responses_relay.core.config import Config, Transport
from responses_relay.core.exchange import Exchange
from responses_relay.core.reply.stream import Stream
from responses_relay.core.wire.coding import Body
from responses_relay.engine.engine import Engine
from responses_relay.state.guard import Guard
from responses_relay.state.memory import MemoryState
from tests.harness.server import Request
from tests.harness.upstream import Upstream


def at_once(coroutine):
    """With state in memory, nothing ever waits."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("it waited")


class Rig:
    def __init__(self, **config):
        self.now = 0.0
        self.config = replace(Config(), **config)
        self.upstream = Upstream()
        self.engine = Engine(self.clock, Guard(MemoryState(self.clock)), None)

    def clock(self):
        return self.now

    def send(self, body, key="key", chunk=10**9):
        """Returns the exchange's report, and the reply's bytes as the client gets them."""
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        caller = Caller.of("http://upstream", "/responses", [("authorization", key)])
        exchange = Exchange(self.engine.context, caller, self.config, Body.read(raw, "", 10**9))
        if error := at_once(self.engine.admit(exchange)):
            return exchange.report(), error.body()
        exchange.plan()
        shown = self._attempt(exchange, key, chunk)
        if exchange.refused:
            at_once(self.engine.save(exchange))
            exchange.restart(Transport.HTTP)
            shown = self._attempt(exchange, key, chunk)
        at_once(self.engine.save(exchange))
        return exchange.report(), shown

    def _attempt(self, exchange, key, chunk):
        request = Request("POST", "/responses", {"authorization": key}, exchange.outgoing(), "")
        reply = self.upstream.respond(request)
        data, shown = b"".join(reply.parts), b""
        exchange.see_status(reply.status)
        if exchange.refused:
            return b""
        if "json" in reply.headers["content-type"]:
            return exchange.show_reply(data, exchange.see_reply(reply.status, data))
        stream = Stream(exchange, "")
        for start in range(0, len(data), chunk):
            shown += stream.feed(data[start : start + chunk])
            while exchange.unsaved:
                at_once(self.engine.save(exchange))
                shown += stream.resume()
            if exchange.refused:
                assert shown == b""
                return shown
        return shown + stream.end()
