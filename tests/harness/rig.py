"""Exchanges taken through the driver with no proxy: state in memory, and the stand-in."""

import json
from dataclasses import replace

from responses_relay.api.caller import Caller
from responses_relay.api.coding import Body
from responses_relay.config.delta_hosts import DeltaHost
from responses_relay.config.values import Config
from responses_relay.exchange import admission
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.driver import Driver
from responses_relay.exchange.offline import OfflineRequest
from responses_relay.exchange.services import Services, raise_fault
from responses_relay.exchange.sources import ReplyEnd, ReplyHead, ScriptedReply
from responses_relay.storage.local import Conversations
from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.interface import Retention
from responses_relay.storage.state.memory import MemoryState
from responses_relay.usage.conversations import Tracker
from responses_relay.usage.exchange_report import report_of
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
    if shown.startswith(b"{"):
        return json.loads(shown)
    return events_in(shown.decode())[-1]["response"]


def output_of(shown):
    return response_of(shown)["output"]


class StandInRequest(OfflineRequest):
    def __init__(self, driver, upstream, key, chunk):
        super().__init__(driver)
        self.upstream, self.key, self.chunk = upstream, key, chunk

    def post(self, send):
        assert not self.shown, "the client had something of an attempt that was given up"
        request = Request("POST", "/responses", {"authorization": self.key}, send.body, "")
        reply = self.upstream.respond(request)
        data = b"".join(reply.parts)
        chunks = [data[start : start + self.chunk] for start in range(0, len(data), self.chunk)]
        return ScriptedReply([ReplyHead(reply.status, reply.headers), *chunks, ReplyEnd()])


class Rig:
    def __init__(self, **config):
        self.now = 0.0
        self.config = replace(Config(delta_hosts=(DeltaHost("upstream"),)), **config)
        self.upstream = Upstream()
        self.tracker = Tracker(raise_fault)
        state = Guard(MemoryState(self.clock))
        self.services = Services(self.clock, state, Conversations(state, Retention(10**6, 10**9)))

    def clock(self):
        return self.now

    def exchange(self, body, key="key"):
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        caller = Caller.of("http://upstream:80", "/responses", [("authorization", key)])
        arrived = Exchange(caller, self.config, Body.read(raw, "", 10**9))
        return at_once(admission.read(self.services, arrived))

    def admitted(self, body):
        admitted = at_once(admission.admit(self.services, self.exchange(body)))
        assert admitted.refusal is None
        return admitted

    def play(self, body, key="key", chunk=10**9):
        """Returns the exchange's record, its counted turn, and the bytes that the client gets."""
        exchange = self.exchange(body, key)
        place = self.tracker.place(exchange)
        driver = Driver(self.services, exchange)
        request = StandInRequest(driver, self.upstream, key, chunk)
        record = at_once(request.play(at_once(driver.start(place.conversation.cache_key))))
        return record, self.tracker.count(place, record), request.shown

    def send(self, body, key="key", chunk=10**9):
        """Returns the exchange's report, and the reply's bytes as the client gets them."""
        record, turn, shown = self.play(body, key, chunk)
        return report_of(record, turn.place, turn), shown
