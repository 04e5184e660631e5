"""One episode: a new relay and upstream, and a few conversations that take steps in any order."""

from collections import Counter
from dataclasses import replace
from random import Random

from tests.simulation.clients import Client
from tests.simulation.over_http import Http
from tests.simulation.over_socket import Connection
from tests.simulation.referee import MOST_CONVERSATIONS
from tests.simulation.turns import Route, Wire
from tests.simulation.world import KEYS, World

_POLICIES = ("client", "client", "always", "never", "local", "local")
_LONG_WAITS = 0.001
_WAITS = (200, 700, 3000, 2 * 86400)


def _route(random: Random) -> Route:
    return replace(_way(random), retries=random.random() < 0.4)


def _way(random: Random) -> Route:
    policy = random.choice(_POLICIES)
    draw = random.random()
    if draw < 0.03:
        return Route(Wire.HTTP, policy, "Petals")
    if draw < 0.1:
        return Route(Wire.HTTP, policy, "chat")
    return Route(random.choice(list(Wire)), policy, cache_key=draw > 0.9, as_run=draw < 0.3)


def play(seed: int, counts: Counter[str]) -> None:
    """Raises `Finding`. All that happens follows from the seed."""
    world = World(seed, counts)
    random = world.random
    http = Http(world)
    sockets: dict[str, Connection] = {}
    counts.update(("episodes", f"episodes with a server that {world.server.habit}"))
    counts["episodes with an unlisted server"] += not world.server.listed
    keys = random.sample(list(KEYS), 2)
    route = _route(random)
    talks = []
    for name in "abcdefgh"[: random.randint(1, MOST_CONVERSATIONS)]:
        if random.random() < 0.5:
            route = _route(random)
        client = Client(http, sockets, name, random.choice(keys), route)
        talks.append(client.talk(random.randint(2, 10)))
    try:
        while talks:
            talk = random.choice(talks)
            world.now += 0.001
            if random.random() < _LONG_WAITS:
                world.now += random.choice(_WAITS)
                world.breaks[None] += 1
            try:
                talk.send(None)
            except StopIteration:
                talks.remove(talk)
    finally:
        for talk in talks:
            talk.close()
