"""One episode: a new relay and upstream, and a few conversations that take steps in any order."""

from collections import Counter
from random import Random

from benchmarks.simulate.clients import Client
from benchmarks.simulate.over_http import Http
from benchmarks.simulate.over_socket import Connection
from benchmarks.simulate.referee import MOST_CONVERSATIONS
from benchmarks.simulate.turns import Route, Wire
from benchmarks.simulate.world import KEYS, World

_POLICIES = ("client", "client", "always", "never", "local", "local")
_LONG_WAITS, _WAITS = 0.001, (200, 700, 3000, 2 * 86400)


def _route(dice: Random) -> Route:
    policy, roll = dice.choice(_POLICIES), dice.random()
    if roll < 0.1:
        return Route(Wire.HTTP, policy, "Petals" if roll < 0.03 else "chat")
    return Route(dice.choice(list(Wire)), policy, cache_key=roll > 0.9)


def play(seed: int, counts: Counter[str]) -> None:
    """Raises `Finding`. All that happens follows from the seed."""
    world = World(seed, counts)
    dice, http, sockets = world.dice, Http(world), dict[str, Connection]()
    counts.update(("episodes", f"episodes with a server that {world.server.habit}"))
    keys, route, talks = dice.sample(list(KEYS), 2), _route(dice), []
    for name in "abcdefgh"[: dice.randint(1, MOST_CONVERSATIONS)]:
        route = _route(dice) if dice.random() < 0.5 else route
        client = Client(http, sockets, name, dice.choice(keys), route)
        talks.append(client.talk(dice.randint(2, 10)))
    try:
        while talks:
            talk, world.now = dice.choice(talks), world.now + 0.001
            if dice.random() < _LONG_WAITS:
                world.now += dice.choice(_WAITS)
                world.breaks[None] += 1
            try:
                talk.send(None)
            except StopIteration:
                talks.remove(talk)
    finally:
        for talk in talks:
            talk.close()
