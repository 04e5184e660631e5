"""The soak's clients: conversations in several spellings that fork, edit, retry and hang up."""

import asyncio
import json
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from random import Random
from typing import Any

import httpx2
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

from tests.harness.upstream import result, user
from tests.simulation import spellings
from tests.soak.referee import SILENT, Referee, Turn

# The first part of a path chooses the route. "open" has none, so the live options apply.
ROUTES = {
    "never": "store=never",
    "bridge": "store=never,bridge=true",
    "local": "store=local",
    "local-bridge": "store=local,bridge=true",
}
KINDS = [
    *product(("open", "open", *ROUTES), ("http/1.1", "h2")),
    *product(("open", "never", "local"), ("socket",)),
]
"""The route and wire of each client, in turn."""
KEYS = 5
# So few that the conversations of different callers often start alike. One is long enough for
# the relay's fast path.
TEXTS = ("Go on.", "Überprüfe die Gezeiten 🌊. " * 150)
# The share of turns in which a client does each of these.
HANG_UPS = 0.04
FORKS = 0.1
SIDE_BY_SIDE = 0.08
FOREIGN_IDS = 0.1
EDITS = 0.08
_FINAL = ("response.completed", "response.failed", "error")


@dataclass(frozen=True)
class Point:
    """A place from which a conversation can go on."""

    items: list[Any] = field(default_factory=list)
    response_id: str | None = None


@dataclass(frozen=True)
class Setup:
    """What every client shares."""

    referee: Referee
    port: int
    trust: ssl.SSLContext
    patience: float


def _headers(turn: Turn) -> dict[str, str]:
    """As behind a gateway, callers differ only in a header of the gateway's."""
    return {"authorization": "Bearer sk-soak-shared", "x-api-token": turn.key}


def _completed_response(text: str) -> Any:
    """From a JSON reply, a stream or a socket's messages. None if there is none."""
    last_line = text.strip().rpartition("\n")[2]
    try:
        last = json.loads(last_line.removeprefix("data: "))
    except ValueError:
        return None
    response = last.get("response", last)
    if response.get("status") != "completed":
        return None
    return response


class Client:
    def __init__(self, setup: Setup, number: int, seed: str) -> None:
        self._setup = setup
        self._referee = setup.referee
        self._name = seed
        self._random = Random(seed)
        self._turns = 0
        self._route, self._wire = KINDS[number % len(KINDS)]
        self._key = f"sk-soak-{self._random.randrange(KEYS)}"
        self._is_local = self._route.startswith("local")
        self._by_id = self._is_local and self._random.random() < 0.7
        self._spell = spellings.SPELLINGS[self._choose_spelling()]
        self._model = "m"
        if self._random.random() < 0.25:
            self._model = SILENT
        self._http: httpx2.AsyncClient | None = None
        self._socket: ClientConnection | None = None

    def _choose_spelling(self) -> str:
        if self._by_id:
            return "whole items"
        return self._random.choice(spellings.usable(with_storage=self._is_local))

    async def talk(self, stop: asyncio.Event) -> None:
        points = [Point()]
        while not stop.is_set():
            point = points[-1]
            if self._random.random() < FORKS:
                point = self._random.choice(points)
            points += await self._act(point)
            if len(points) > 15:
                del points[1:]
        await self._hang_up()

    async def _act(self, point: Point) -> list[Point]:
        """Returns the new places from which the conversation can go on."""
        draw = self._random.random()
        if draw < HANG_UPS:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._go_on(point), self._random.expovariate(5))
            self._referee.counts["hang-ups"] += 1
            await self._hang_up()
            return []
        if draw < HANG_UPS + FOREIGN_IDS and self._by_id and point.response_id:
            await self._go_on_as_another_caller(point)
            return []
        turns = [self._go_on(point)]
        if draw > 1 - SIDE_BY_SIDE and self._wire != "socket":
            turns.append(self._go_on(point))
        return [reached for reached in await asyncio.gather(*turns) if reached]

    def _new_turn(self, point: Point, key: str) -> tuple[Turn, dict[str, Any]]:
        """The turn, which the referee now expects, and its request's body."""
        self._turns += 1
        items = point.items
        text = self._random.choice(TEXTS)
        message = user(text)
        if items and "call_id" in items[-1]:
            message = result(items[-1], text)
        edited = bool(items) and not self._by_id and self._random.random() < EDITS
        if edited:
            items = spellings.edit(items, self._random)
            self._referee.counts["edited histories"] += 1
        name = f"{self._name}/{self._turns}"
        turn = Turn(name, key, [*items, message], private=self._route != "open", edited=edited)
        self._referee.turns[name] = turn
        body = {"model": self._model, "input": turn.context, "metadata": {"turn": name}}
        if self._by_id:
            return turn, body | {"input": [message], "previous_response_id": point.response_id}
        return turn, body

    async def _go_on(self, point: Point) -> Point | None:
        """None if the turn did not complete, even when sent again."""
        turn, body = self._new_turn(point, self._key)
        for _ in range(2):
            last_fault = turn.fault
            turn.fault = None
            text = await self._send(turn, body)
            response = self._judge(turn, text, last_fault)
            if response:
                return Point([*turn.context, *map(self._spell, response["output"])], response["id"])
        return None

    async def _go_on_as_another_caller(self, point: Point) -> None:
        turn, body = self._new_turn(point, "sk-other")
        await self._hang_up()  # A socket has one key.
        if "previous_response_not_found" not in await self._send(turn, body):
            self._referee.find("crossing between callers", turn)
        await self._hang_up()

    def _judge(self, turn: Turn, text: str, last_fault: str | None) -> Any:
        """The completed response, if the client got one."""
        referee = self._referee
        referee.counts["turns"] += 1
        if set(re.findall(r'"(?:text|delta)": ?"(\w{16})"', text)) - turn.answers:
            referee.find("wrong context", turn)
        if text.count('"response.created"') > 1:
            referee.find("run twice after being accepted", turn)
        if self._route in ("never", "bridge") and re.search(r'"store": ?true', text):
            referee.find("store: true under never", turn)
        response = _completed_response(text)
        if response:
            if turn.sends == 1 and turn.unechoed and turn.runs > 1:
                referee.see_extra_call(turn, self._route)
            return response
        names_no_item = turn.edited and "Item with id" in text
        if last_fault == "terminal failures" and "upstream_terminal_error" in text:
            referee.counts["retries stopped"] += 1
        elif not turn.fault and not names_no_item:
            referee.find(f"an error that no fault explains ({text[-200:]!r})", turn)
        return None

    async def _send(self, turn: Turn, body: dict[str, Any]) -> str:
        """All that the client got, even if it was cut."""
        turn.sends += 1
        got = bytearray()
        send = self._over_http
        if self._wire == "socket":
            send = self._over_socket
        try:
            await asyncio.wait_for(send(turn, body, got), self._setup.patience)
        except TimeoutError:
            self._referee.find("a hang", turn)
        except httpx2.TransportError:
            pass
        except ConnectionClosed:
            await self._hang_up()
        return got.decode(errors="replace")

    async def _over_http(self, turn: Turn, body: dict[str, Any], got: bytearray) -> None:
        http2 = self._wire == "h2"
        if not self._http:
            self._http = httpx2.AsyncClient(
                verify=self._setup.trust, http2=http2, trust_env=False, timeout=None
            )
        body.setdefault("stream", self._random.random() < 0.7)
        scheme = "http"
        if http2:
            scheme = "https"
        url = f"{scheme}://127.0.0.1:{self._setup.port}/{self._route}/responses"
        async with self._http.stream("POST", url, json=body, headers=_headers(turn)) as reply:
            async for chunk in reply.aiter_bytes():
                got += chunk

    async def _over_socket(self, turn: Turn, body: dict[str, Any], got: bytearray) -> None:
        url = f"ws://127.0.0.1:{self._setup.port}/{self._route}/responses"
        if not self._socket:
            self._socket = await connect(
                url,
                additional_headers=_headers(turn),
                proxy=None,
                open_timeout=None,
                close_timeout=0,
            )
        await self._socket.send(json.dumps({"type": "response.create", **body}, ensure_ascii=False))
        kind = None
        while kind not in _FINAL:
            message = await self._socket.recv(decode=False)
            got += message + b"\n"
            kind = json.loads(message)["type"]

    async def _hang_up(self) -> None:
        # A turn that runs beside this one must not take a connection that is closing.
        http = self._http
        socket = self._socket
        self._http = None
        self._socket = None
        if http:
            await http.aclose()
        if socket:
            await socket.close()
