"""HTTP and the bridge: the relay's own driver, between a model client and a model server."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

from responses_relay.api.coding import Body
from responses_relay.api.endpoints import Api
from responses_relay.api.outcome import Cut
from responses_relay.exchange import admission
from responses_relay.exchange.admission import Exchange
from responses_relay.exchange.bridge import Bridge, SocketClosed
from responses_relay.exchange.commands import Send
from responses_relay.exchange.driver import Driver
from responses_relay.exchange.offline import OfflineRequest
from responses_relay.exchange.sources import ReplyEnd, ReplyHead, ReplyPart, Source
from tests.simulation import translated
from tests.simulation.reading import Item
from tests.simulation.server import BUSY_STATUSES, KEEPALIVES, RATE_LIMITS, Memory, error
from tests.simulation.turns import Finding, Turn
from tests.simulation.world import World, config_for, encode, pause

_SSE = {"content-type": "text/event-stream"}
_JSON = {"content-type": "application/json"}
_HANG_UPS = 0.005


class Http:
    """Every HTTP request in an episode."""

    def __init__(self, world: World) -> None:
        self.world = world
        self._bridge = Bridge(world.services, world.bridge_gave_up)

    async def post(self, turn: Turn, api: Api = Api.RESPONSES) -> list[Item]:
        """The events that the client gets. A JSON reply stands as one."""
        world = self.world
        config = config_for(turn.route, world.server.listed)
        body = Body.read(encode(turn.body), "", config.max_request)
        arrived = Exchange(world.caller(turn.key), config, body, api, "/v1/responses")
        exchange = await admission.read(world.services, arrived)
        place = world.tracker.place(exchange)
        driver = Driver(world.services, exchange)
        bridge = (self._bridge, _Dialer(world, turn.key))
        request = _Request(driver, world, turn)
        record = await request.play(await driver.start(place.conversation.cache_key, bridge))
        world.tracker.count(place, record)
        return request.events()


class _Dialer:
    def __init__(self, world: World, key: str) -> None:
        self._world = world
        self._key = key

    async def is_allowed(self) -> bool:
        return True

    async def dial(self, largest_event: int, within: float, late: object) -> "_Link":
        return _Link(self._world, self._key)


class _Link:
    def __init__(self, world: World, key: str) -> None:
        self.waited = 0.0
        self._world = world
        self._key = key
        self._memory: Memory = {}
        self._coming: deque[Item] = deque()

    def headers(self) -> Mapping[str, str]:
        return {}

    def cookies_set(self) -> set[str]:
        return set()

    async def send(self, message: bytes) -> None:
        await pause()
        turn = self._world.turn_of(json.loads(message))
        if turn.key != self._key:
            raise Finding("crossing between callers", turn)
        self._coming = deque(self._world.upstream(message, self._memory))
        if not self._coming:  # The relay is to make up for a socket that was lost this early.
            turn.expected_error = None
        self.waited = self._world.random.choice((0, 2))
        if self._world.random.random() < KEEPALIVES:
            self._coming.appendleft(RATE_LIMITS)

    async def receive(self, within: float | None) -> bytes:
        if not self._coming:
            raise SocketClosed
        return encode(self._coming.popleft())

    def rest(self, seconds: float, ended: Callable[[], None]) -> None:
        pass

    async def wake(self) -> bool:
        return True

    def close(self) -> None:
        pass


class _HttpReply:
    """Parts that do not end in a `ReplyEnd` were cut."""

    def __init__(self, parts: Iterator[ReplyPart]) -> None:
        self._parts = parts

    async def next_parts(self) -> Sequence[ReplyPart]:
        await pause()
        part = next(self._parts, None)
        if part is None:
            return []
        return [part]


class _Request(OfflineRequest):
    def __init__(self, driver: Driver, world: World, turn: Turn) -> None:
        super().__init__(driver)
        self._world = world
        self._turn = turn

    def events(self) -> list[Item]:
        if not self.is_stream:
            if not self.shown:
                return []
            return [{"response": json.loads(self.shown)}]
        blocks = (block.partition(b"data: ")[2] for block in self.shown.split(b"\n\n")[:-1])
        return [json.loads(data) for data in blocks if data]

    async def after_chunk(self) -> Cut | None:
        random = self._world.random
        if random.random() < 0.5:  # If the head is held, the first event is late.
            await self.carry_out(self.driver.stop_holding())
            await self.carry_out(self.driver.keep_alive())
        if random.random() < _HANG_UPS:
            self._turn.expected_error = "the client hung up"
            self._world.counts["fault: hang-up"] += 1
            return Cut.CLIENT_LEFT
        await pause()
        return None

    def post(self, send: Send) -> Source:
        return _HttpReply(self._parts(send))

    def _parts(self, send: Send) -> Iterator[ReplyPart]:
        turn = self._turn
        events = self._answer(send)
        if not events:
            return
        last = events[-1]
        streamed = self.driver.exchange.streamed and turn.route.dialect != "Petals"
        if streamed and "status" not in events[0]:
            yield from self._streamed(events)
        elif last.get("type") == "error":
            if len(events) > 1:  # An error status accepts nothing.
                turn.runs.pop()
            head = ReplyHead(last.get("status", 400), _JSON | last.get("headers", {}))
            yield from (head, encode(last), ReplyEnd())
        elif _is_whole(events):
            done = [event["item"] for event in events if "item" in event]
            whole = last.get("response", last)
            if done:
                whole = whole | {"output": whole["output"] or done}
            yield from (ReplyHead(200, _JSON), encode(whole), ReplyEnd())

    def _answer(self, send: Send) -> list[Item]:
        world = self._world
        turn = self._turn
        if self.driver.exchange.api is Api.COMPACT:
            return [world.server.compact(turn, json.loads(send.body))]
        if not turn.route.dialect:
            return world.upstream(send.body, None)
        if turn.route.dialect == "chat":
            busy = world.server.turn_away(turn, BUSY_STATUSES, None)
            if busy:
                return busy
        fault = world.server.fault(("HTTP 500",))
        if fault:
            turn.expected_error = fault
            return [error(500, "server_error")]
        if turn.route.dialect == "Petals":
            return [translated.petals(turn, send.body)]
        return translated.chat(turn, send.body, world.random)

    def _streamed(self, events: list[Item]) -> Iterator[ReplyPart]:
        random = self._world.random
        yield ReplyHead(200, _SSE)
        if random.random() < KEEPALIVES:
            yield b": keepalive\n\n"
        data = b"".join([b"data: %b\n\n" % encode(event) for event in events])
        if self._turn.route.dialect:
            data += b"data: [DONE]\n\n"
        cut = random.randrange(1, len(data))
        yield data[:cut]
        if _is_whole(events):
            yield from (data[cut:], ReplyEnd())


def _is_whole(events: list[Item]) -> bool:
    last = events[-1].get("type", "")
    return last not in ("response.created", "response.output_item.done") and "delta" not in last
