"""The soak's clients: conversations in several spellings that fork, edit, retry and hang up."""

import asyncio
import json
import random
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

from benchmarks.simulate import spellings
from benchmarks.soak.referee import SILENT, Referee, Turn
from tests.harness.upstream import result, user

# The first part of a path chooses the route. "open" has none, so the live options apply.
ROUTES = {
    "never": "store=never",
    "bridge": "store=never,bridge=true",
    "local": "store=local",
    "local-bridge": "store=local,bridge=true",
}
KINDS = [
    *((route, wire) for route in ("open", "open", *ROUTES) for wire in ("http/1.1", "h2")),
    *((route, "socket") for route in ("open", "never", "local")),
]
KEYS = 5
# So few that the conversations of different callers often start alike. One is long enough for
# the relay's fast path.
TEXTS = ("Go on.", "Überprüfe die Gezeiten 🌊. " * 150)
HANG_UPS, FORKS, SIDE_BY_SIDE, FOREIGN_IDS, EDITS = 0.04, 0.1, 0.08, 0.1, 0.08
_FINAL = ("response.completed", "response.failed", "error")


@dataclass(frozen=True)
class Point:
    """A place from which a conversation can go on."""

    items: list[Any] = field(default_factory=list)
    response_id: str | None = None


@dataclass(frozen=True)
class Stage:
    referee: Referee
    port: int
    trust: ssl.SSLContext
    patience: float


def _headers(turn: Turn) -> dict[str, str]:
    """As behind a gateway, callers differ only in a header of the gateway's."""
    return {"authorization": "Bearer sk-soak-shared", "x-api-token": turn.key}


class Talker:
    def __init__(self, stage: Stage, number: int, seed: str) -> None:
        self._stage, self._referee, self._name = stage, stage.referee, seed
        self._dice, self._turns = random.Random(seed), 0
        self._route, self._wire = KINDS[number % len(KINDS)]
        self._key = f"sk-soak-{self._dice.randrange(KEYS)}"
        self._by_id = self._route.startswith("local") and self._dice.random() < 0.7
        unfit = () if self._route.startswith("local") else spellings.NEED_STORAGE
        names = [name for name in spellings.SPELLINGS if name not in unfit]
        self._spell = spellings.SPELLINGS[names[0] if self._by_id else self._dice.choice(names)]
        self._model = SILENT if self._dice.random() < 0.25 else "m"
        self._http: httpx2.AsyncClient | None = None
        self._socket: ClientConnection | None = None

    async def talk(self, stop: asyncio.Event) -> None:
        dice, points = self._dice, [Point()]
        while not stop.is_set():
            point = dice.choice(points) if dice.random() < FORKS else points[-1]
            roll = dice.random()
            if roll < HANG_UPS:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._turn(point), dice.expovariate(5))
                self._referee.counts["hang-ups"] += 1
                await self._hang_up()
            elif roll < HANG_UPS + FOREIGN_IDS and self._by_id and point.response_id:
                await self._turn(point, stolen=True)
            else:
                count = 2 if roll > 1 - SIDE_BY_SIDE and self._wire != "socket" else 1
                reached = await asyncio.gather(*(self._turn(point) for _ in range(count)))
                points += filter(None, reached)
            if len(points) > 15:
                del points[1:]
        await self._hang_up()

    async def _turn(self, point: Point, stolen: bool = False) -> Point | None:
        """None if the turn did not complete. `stolen` sends its parent's id with another key."""
        self._turns += 1
        items, said = point.items, self._dice.choice(TEXTS)
        message = result(items[-1], said) if items and "call_id" in items[-1] else user(said)
        if items and not self._by_id and self._dice.random() < EDITS:
            items = spellings.edit(items, self._dice)
            self._referee.counts["edited histories"] += 1
        key = "sk-thief" if stolen else self._key
        context, private = [*items, message], self._route != "open"
        turn = Turn(f"{self._name}/{self._turns}", key, context, private)
        self._referee.turns[turn.name] = turn
        body: dict[str, Any] = {"model": self._model, "input": context}
        body["metadata"] = {"turn": turn.name}
        if self._by_id:
            body |= {"input": [message], "previous_response_id": point.response_id}
        if stolen:
            await self._hang_up()  # A socket has one key.
            if "previous_response_not_found" not in await self._send(turn, body):
                self._referee.find("crossing between callers", turn)
            await self._hang_up()
            return None
        for _ in range(2):
            last_fault, turn.fault = turn.fault, None
            text = await self._send(turn, body)
            if response := self._judge(turn, text, last_fault, items is not point.items):
                return Point([*context, *map(self._spell, response["output"])], response["id"])
        return None

    def _judge(self, turn: Turn, text: str, last_fault: str | None, edited: bool) -> Any:
        """The completed response, if the client got one."""
        referee = self._referee
        referee.counts["turns"] += 1
        if set(re.findall(r'"(?:text|delta)": ?"(\w{16})"', text)) - turn.answers:
            referee.find("wrong context", turn)
        if text.count('"response.created"') > 1:
            referee.find("run twice after being accepted", turn)
        if self._route in ("never", "bridge") and re.search(r'"store": ?true', text):
            referee.find("store: true under never", turn)
        with suppress(ValueError):
            last = json.loads(text.strip().rpartition("\n")[2].removeprefix("data: "))
            if (response := last.get("response", last)).get("status") == "completed":
                if turn.sends == 1 and turn.unechoed and turn.runs > 1:
                    referee.see_extra_call(turn, self._route)
                return response
        if last_fault == "terminal failures" and "upstream_terminal_error" in text:
            referee.counts["retries stopped"] += 1
        elif not (turn.fault or (edited and "Item with id" in text)):
            referee.find(f"an error that no fault explains ({text[-200:]!r})", turn)
        return None

    async def _send(self, turn: Turn, body: dict[str, Any]) -> str:
        """All that the client got, even if it was cut."""
        turn.sends += 1
        got = bytearray()
        send = self._over_socket if self._wire == "socket" else self._over_http
        try:
            await asyncio.wait_for(send(turn, body, got), self._stage.patience)
        except TimeoutError:
            self._referee.find("a hang", turn)
        except httpx2.TransportError:
            pass
        except ConnectionClosed:
            await self._hang_up()
        return got.decode(errors="replace")

    async def _over_http(self, turn: Turn, body: dict[str, Any], got: bytearray) -> None:
        http2 = self._wire == "h2"
        self._http = self._http or httpx2.AsyncClient(
            verify=self._stage.trust, http2=http2, trust_env=False, timeout=None
        )
        body.setdefault("stream", self._dice.random() < 0.7)
        url = f"{'https' if http2 else 'http'}://127.0.0.1:{self._stage.port}/{self._route}"
        async with self._http.stream(
            "POST", f"{url}/responses", json=body, headers=_headers(turn)
        ) as reply:
            async for chunk in reply.aiter_bytes():
                got += chunk

    async def _over_socket(self, turn: Turn, body: dict[str, Any], got: bytearray) -> None:
        url = f"ws://127.0.0.1:{self._stage.port}/{self._route}/responses"
        self._socket = self._socket or await connect(
            url, additional_headers=_headers(turn), proxy=None, open_timeout=None, close_timeout=0
        )
        await self._socket.send(json.dumps({"type": "response.create", **body}, ensure_ascii=False))
        kind = None
        while kind not in _FINAL:
            message = await self._socket.recv(decode=False)
            got += message + b"\n"
            kind = json.loads(message)["type"]

    async def _hang_up(self) -> None:
        http, socket, self._http, self._socket = self._http, self._socket, None, None
        if http:
            await http.aclose()
        if socket:
            await socket.close()
