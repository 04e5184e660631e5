"""One episode's relay, upstream and clock, and the pause at which conversations interleave."""

import json
import types
from collections import Counter
from collections.abc import Generator
from functools import cache
from random import Random

from responses_relay.api.caller import Caller
from responses_relay.api.prefixes import Prefixes
from responses_relay.config.delta_hosts import DeltaHost
from responses_relay.config.values import Config, Policy
from responses_relay.dialects.chat.histories import Histories
from responses_relay.exchange.services import Services, raise_fault
from responses_relay.storage.local import Conversations
from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.interface import Retention
from responses_relay.storage.state.memory import MemoryState
from responses_relay.usage.conversations import Tracker
from tests.simulation.reading import Item
from tests.simulation.referee import Referee
from tests.simulation.server import Memory, Server
from tests.simulation.turns import RETRY_SECONDS, Route, Turn, Wire

# Some callers differ only in a gateway's header, or in a cookie.
KEYS = {
    "ann": [("authorization", "Bearer sk-ann")],
    "bob": [("authorization", "Bearer sk-shared"), ("x-api-token", "bob")],
    "cat": [("authorization", "Bearer sk-shared"), ("x-api-token", "cat")],
    "dan": [("cookie", "session=dan")],
}
OTHER_CALLER = "other"
_LONG_WAIT = 100
_ENCODE = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def encode(value: Item) -> bytes:
    return _ENCODE(value).encode()


@types.coroutine
def pause() -> Generator[None]:
    """Let any other conversation take a step."""
    yield


@cache
def config_for(route: Route, listed: bool) -> Config:
    petals = None
    if route.dialect == "Petals":
        petals = "http://127.0.0.1/api/v1/generate"
    return Config(
        Policy(route.policy),
        delta_hosts=(DeltaHost("upstream" if listed else "another"),),
        cache_key=route.cache_key,
        bridge=route.wire is Wire.BRIDGE,
        bridge_stored=not route.as_run,
        chat=route.dialect is not None,
        petals=petals,
        retry=RETRY_SECONDS if route.retries else None,
    )


class _Services(Services):
    """A reply's name follows from the seed, and so does each wait."""

    world: "World"

    async def sleep(self, seconds: float) -> None:
        self.world.let_pass(seconds)
        await pause()

    def jitter(self) -> float:
        return self.world.random.random()

    def new_reply_stamp(self) -> tuple[str, int]:
        return self.world.random.randbytes(12).hex(), int(self.clock())


class World:
    def __init__(self, seed: int, counts: Counter[str]) -> None:
        self.random = Random(seed)
        self.counts = counts
        self.now = 0.0
        self.breaks: Counter[str | None] = Counter()
        """Events after which no delta is due: each caller's deletes, and long waits under None."""
        self.turns: dict[str, Turn] = {}
        self.server = Server(self.random, counts, self.clock)
        self.referee = Referee(self.server, counts, self.clock)
        guard = Guard(MemoryState(self.clock))
        self.local = Conversations(guard, Retention(365 * 86400, 1024**3))
        self.services = _Services(self.clock, guard, self.local)
        self.services.world = self
        self.tracker = Tracker(raise_fault)
        if self.random.random() < 0.3:  # Otherwise these requests are too short for the fast paths.
            self.services.prefixes = Prefixes(opening=64, block=512)
            self.services.histories = Histories(shortest=64, block=512)
        self._callers: dict[str, Caller] = {}

    def clock(self) -> float:
        return self.now

    def let_pass(self, seconds: float) -> None:
        """Many short waits add up to a long one, after which no delta is due."""
        self.breaks[None] += (self.now + seconds) // _LONG_WAIT != self.now // _LONG_WAIT
        self.now += seconds

    def caller(self, key: str) -> Caller:
        if key not in self._callers:
            headers = KEYS.get(key, [("authorization", f"Bearer sk-{key}")])
            self._callers[key] = Caller.of("https://upstream:443", "/v1/responses", headers)
        return self._callers[key]

    def turn_of(self, body: Item) -> Turn:
        return self.turns[body["metadata"]["turn"]]

    def bridge_gave_up(self, warning: str) -> None:
        """For a while, a caller's turns use HTTP."""
        self.counts["pauses of the bridge"] += 1
        self.breaks[None] += 1

    def upstream(self, data: bytes, socket: Memory | None) -> list[Item]:
        body = json.loads(data)
        turn = self.turn_of(body)
        self.referee.see_request(turn, body, socket is not None)
        return self.server.answer(turn, body, socket)
