"""A client's own socket: the relay's own session, between model clients and a model server.

Conversations that share one each have a lane, or queue their turns on the unnamed lane.
"""

import json
from collections import defaultdict, deque
from collections.abc import Iterable

from responses_relay.api.outcome import Cut
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.commands import Deliver, Postpone, Send
from responses_relay.exchange.lane import Answer, Step
from responses_relay.exchange.session import Session
from tests.simulation.reading import Item
from tests.simulation.server import KEEPALIVES, RATE_LIMITS, Memory
from tests.simulation.turns import Finding, Turn
from tests.simulation.world import World, config_for, encode, pause

type Lane = str | None

_FINAL = ("response.completed", "response.incomplete", "response.failed", "error")
_HANG_UPS = 0.002


class Connection:
    def __init__(self, world: World, key: str) -> None:
        self.open = True
        self._world = world
        self._session = Session(world.services, world.caller(key))
        self._memories: dict[Lane, Memory] = defaultdict(dict)
        self._coming: dict[Lane, deque[Item | None]] = defaultdict(deque)  # None is the close.
        self._asked: dict[Lane, deque[list[Item]]] = defaultdict(deque)
        self._errored: dict[Lane, str | None] = {}
        self._waits: dict[Exchange, Postpone] = {}
        self._busy = False  # mitmproxy gives the relay one message of a socket at a time.

    async def post(self, turn: Turn) -> list[Item]:
        """The events that the client takes for this turn's."""
        got: list[Item] = []
        while self._busy:
            await pause()
        if self.open:
            self._asked[turn.body.get("stream_id")].append(got)
            self._busy = True
            message = encode({"type": "response.create"} | turn.body)
            config = config_for(turn.route, self._world.server.listed)
            exchange = await self._session.read(message, config)
            assert exchange
            cache_key = self._world.tracker.place(exchange).conversation.cache_key
            self._run(await self._session.start(exchange, cache_key))
            self._busy = False
        while not (got and got[-1]["type"] in _FINAL):
            if not self.open:
                turn.expected_error = "the socket closed"
                break
            if not self._busy:
                await self._step(turn)
            await pause()
        return got

    async def _step(self, turn: Turn) -> None:
        random = self._world.random
        queues = [queue for queue in self._coming.values() if queue]
        if not (queues or self._waits):
            raise Finding("a hang", turn)
        if random.random() < _HANG_UPS:
            self._world.counts["fault: hang-up"] += 1
            await self.close(Cut.CLIENT_LEFT)
            return
        if random.random() < KEEPALIVES:
            self._run(await self._session.keep_alive())
        if self._waits and (not queues or random.random() < 0.3):
            await self._wait(random.choice(list(self._waits)))
            return
        event = random.choice(queues).popleft()
        if event:
            self._run(await self._session.from_server(encode(event)))
        else:
            await self.close(Cut.BETWEEN_EVENTS)

    async def _wait(self, exchange: Exchange) -> None:
        wait = self._waits[exchange].wait
        if not wait.is_over:
            await wait.step()
        elif not self._coming[exchange.lane]:  # A refusal's events come at once, and a wait later.
            del self._waits[exchange]
            self._run(await self._session.resume(exchange))

    async def close(self, cut: Cut) -> None:
        self.open = False
        self._run(await self._session.interrupt(cut))

    def _run(self, steps: Iterable[Step]) -> None:
        for exchange, command in steps:
            match command:
                case Send(data):
                    self._to_upstream(data)
                case Deliver(data) | Answer(data):
                    self._to_client(json.loads(data))
                case Postpone() if exchange:
                    self._waits[exchange] = command

    def _to_upstream(self, data: bytes) -> None:
        lane = json.loads(data).get("stream_id")
        events = self._world.upstream(data, self._memories[lane])
        if self._world.random.random() < KEEPALIVES:
            events.insert(0, RATE_LIMITS)
        if lane:
            events = [event | {"stream_id": lane} for event in events]
        self._coming[lane] += events
        if not events or events[-1]["type"] not in _FINAL:
            self._coming[lane].append(None)

    def _to_client(self, event: Item) -> None:
        lane = event.get("stream_id")
        kind = event["type"]
        asked = self._asked[lane]
        if kind == "response.failed" and event["response"]["id"] == self._errored.get(lane):
            return  # This only details the error that ended the turn before.
        if kind not in (RATE_LIMITS["type"], "keepalive"):
            asked[0].append(event)
        if kind == "error" and "response" in asked[0][0]:
            self._errored[lane] = asked[0][0]["response"]["id"]
        if kind in _FINAL:
            asked.popleft()
