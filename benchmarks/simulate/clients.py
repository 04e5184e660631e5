"""Conversations that fork, edit, retry, delete and compact, each in one client's spelling."""

from dataclasses import dataclass, field, replace

from benchmarks.simulate import spellings
from benchmarks.simulate.over_http import Http
from benchmarks.simulate.over_socket import Connection
from benchmarks.simulate.reading import Item
from benchmarks.simulate.turns import Finding, Route, Turn, Wire
from benchmarks.simulate.world import THIEF
from responses_relay.api.config import Api
from responses_relay.api.endpoints import StoredResponse

# So few that different conversations often start alike.
_TEXTS = ("Go on.", "Überprüfe die Gezeiten 🌊.")
_FUNCTION: Item = {"type": "function", "name": "look", "parameters": {"type": "object"}}
_MCP: Item = {"type": "mcp", "server_label": "files"}
_TOOLS: list[list[Item]] = [[], [_FUNCTION], [_FUNCTION], [_FUNCTION, _MCP]]
_FORKS, _EDITS, _NEW_SETTINGS, _RARELY = 0.1, 0.15, 0.03, 0.015


@dataclass
class Point:
    """A place from which a conversation can go on."""

    items: list[Item] = field(default_factory=list)
    """As the client would send them."""
    held: list[Item] = field(default_factory=list)
    """What `response_id` stands for."""
    response_id: str | None = None
    call_id: str | None = None
    checkpoint: tuple[object, ...] | None = None
    """The circumstances in which a turn from here is due to go as a delta."""


class Client:
    def __init__(
        self, http: Http, sockets: dict[str, Connection], name: str, key: str, route: Route
    ) -> None:
        self._http, self._sockets, self._world = http, sockets, http.world
        self._name, self._key, self._route = name, key, route
        dice = self._dice = http.world.dice
        self._settings: Item = {"model": dice.choice("aab"), "instructions": "Be brief."}
        if route.dialect != "Petals":
            self._settings["tools"] = dice.choice(_TOOLS)
        if (store := dice.choice((None, None, True, False))) is not None:
            self._settings["store"] = store
        self._lane = name if route.wire is Wire.SOCKET and dice.random() < 0.4 else None
        self._shares_socket = bool(self._lane) or dice.random() < 0.3
        keeps = route.policy != "never" and store is not False
        self._kept = keeps and (route.policy == "local" or not route.dialect)
        names = [n for n in spellings.SPELLINGS if self._kept or n not in spellings.NEED_STORAGE]
        self._spelling = dice.choice(names[:2] if route.dialect else names)
        can_chain = self._kept or route.wire is Wire.SOCKET
        self._chains = dice.choice((0, 0, 0.5, 1)) if can_chain else 0
        self._world.on_sockets[key] += route.wire is not Wire.HTTP
        self._points, self._turns = [Point()], 0
        # After any of these, an id that it holds may name nothing.
        self._edited = self._deleted = self._unkept = False

    async def talk(self, length: int) -> None:
        dice, points = self._dice, self._points
        for _ in range(length):
            point = dice.choice(points) if dice.random() < _FORKS else points[-1]
            if dice.random() < _NEW_SETTINGS:
                self._settings = self._settings | {"instructions": f"Rule {self._turns}."}
            if point.response_id and dice.random() < 4 * _RARELY:
                aside = dice.choice((self._delete, self._steal, self._slip_past, self._compact))
                reached = await aside(point)
            else:
                reached = await self._go_on(point, dice.random() < self._chains)
                reached = reached or await self._go_on(point, chained=False)
            points += [reached] if reached else []

    def _turn(self, point: Point, chained: bool, **fields: object) -> Turn:
        dice, text = self._dice, self._dice.choice(_TEXTS)
        new: Item = {"role": "user", "content": text}
        if point.call_id:
            new = {"type": "function_call_output", "call_id": point.call_id, "output": text}
        elif self._spelling == "ids dropped":
            new |= {"type": "message", "content": [{"type": "input_text", "text": text}]}
        context = [*(point.held if chained else point.items), new]
        self._turns += 1
        body = self._settings | {"input": context, "metadata": {"turn": self._turn_name}}
        if chained:
            body |= {"input": [new], "previous_response_id": point.response_id}
        elif not point.items and dice.random() < 0.3:
            body["input"] = text
        if self._route.wire is not Wire.SOCKET:
            body["stream"] = dice.random() < 0.6
        elif self._lane:
            body["stream_id"] = self._lane
        # Under `local`, a socket still has a latest response that the relay does not keep.
        unkept = self._route.wire is Wire.SOCKET and (self._deleted or not self._kept)
        passes = chained and (self._route.policy != "local" or unkept)
        own_parent = point.response_id if passes else None
        return Turn(self._key, self._route, body | fields, context, own_parent)

    @property
    def _turn_name(self) -> str:
        return f"{self._name}{self._turns}"

    async def _go_on(self, point: Point, chained: bool) -> Point | None:
        dice, counts, route = self._dice, self._world.counts, self._route
        chained = chained and point.response_id is not None
        if point.items and not (chained or route.dialect) and dice.random() < _EDITS:
            point.checkpoint = None
            point = replace(point, items=spellings.edit(point.items, dice))
            self._edited = True
            counts["with an edited history"] += 1
        due = point.checkpoint == self._circumstances(chained)
        turn = self._turn(point, chained)
        if route.wire is Wire.SOCKET and dice.random() < _RARELY:
            turn.body["generate"] = False
        turn.delta_due, before = due, self._circumstances(chained)
        counts[f"spelt with {'a chained id' if chained else self._spelling}"] += 1
        response = await self._send(turn)
        if not response and turn.excuse == "terminal failure":
            turn = replace(turn, delta_due=False, excuse="a retry", parents=[], runs=[])
            response = await self._send(turn)
            counts["retries stopped"] += not turn.parents
        point.checkpoint = point.checkpoint if route.wire is Wire.HTTP else None
        if not response:
            return None
        # The relay does not keep a turn that lost its history, and says so.
        self._unkept |= response["id"] is None and not response.get("store")
        output, whole = response["output"], response["status"] == "completed"
        echo = [*map(spellings.SPELLINGS[self._spelling], output)]
        items = [*point.items, turn.context[-1], *echo]
        reached = Point(items, turn.context + output, response["id"])
        reached.call_id = output[-1].get("call_id") if output else None
        compacted = bool(output) and output[0]["type"] == "compaction"
        if compacted and dice.random() < 0.5:
            reached.items = echo
        on_its_wire = turn.runs[-1].on_socket == (route.wire is not Wire.HTTP)
        distinct = output and "'OK.'" not in str(output[0])
        if whole and distinct and on_its_wire and not compacted and self._takes_deltas(chained):
            reached.checkpoint = before
        return reached

    def _circumstances(self, chained: bool) -> tuple[object, ...]:
        """A native socket remembers only its latest turn."""
        breaks, native = self._world.breaks, self._route.wire is Wire.SOCKET
        latest = (self._connection(), self._turns) if native else None
        return self._settings, breaks[None], breaks[self._key], chained, latest

    def _takes_deltas(self, chained: bool) -> bool:
        route = self._route
        if route.dialect or (chained and route.policy != "local"):
            return False
        if route.wire is Wire.HTTP:
            return route.policy == "always" or (route.policy == "client" and self._kept)
        if route.wire is Wire.SOCKET and self._shares_socket and not self._lane:
            return False
        return (self._kept and not self._deleted) or not chained

    def _connection(self) -> Connection:
        name = self._key if self._shares_socket else self._name
        if name not in self._sockets or not self._sockets[name].open:
            self._sockets[name] = Connection(self._world, self._key)
        return self._sockets[name]

    async def _send(self, turn: Turn, api: Api = Api.RESPONSES) -> Item | None:
        world = self._world
        world.turns[turn.name], turn.started = turn, world.now
        turn.alone = world.on_sockets[self._key] < 2
        if turn.route.wire is Wire.SOCKET:
            events = await self._connection().post(turn)
        else:
            events = await self._http.post(turn, api)
        doubtful = self._edited or self._deleted or self._unkept or not self._kept
        if turn.route.policy == "local" and doubtful and not turn.parents:
            turn.excuse = turn.excuse or "an id that is not kept"
        if api is Api.COMPACT and turn.runs:
            events[-1]["response"]["status"] = "completed"
        if turn.route.dialect:
            world.counts[f"translated for {turn.route.dialect}"] += 1
        response = world.referee.judge(turn, events)
        for point in self._points if turn.excuse or len(turn.parents) > 1 else ():
            if point.response_id in (*turn.parents[:1], None):  # A delta that fails drops it.
                point.checkpoint = None
        done = [event["item"] for event in events if event.get("type", "").endswith("item.done")]
        if response and done and (self._spelling != "whole items" or not response["output"]):
            return response | {"output": done}
        return response

    # What a client does now and then, over HTTP.

    def _aside(self, point: Point, chained: bool, **fields: object) -> Turn:
        turn = self._turn(point, chained, **fields)
        turn.body.pop("stream_id", None)
        turn.route = replace(turn.route, wire=Wire.HTTP)
        return turn

    async def _delete(self, point: Point) -> None:
        world, name, caller = self._world, point.response_id or "", self._world.caller(self._key)
        world.counts["deletes"] += 1
        world.breaks[self._key] += 1
        self._deleted = True
        await world.services.forget(caller.digest)
        world.server.stored.pop(name, None)
        if self._route.policy == "local":
            await world.local.serve(caller, "DELETE", StoredResponse("", name, False), {})
            await self._expect_refusal(self._aside(point, True), "wrong context: it was deleted")

    async def _steal(self, point: Point) -> None:
        if self._route.policy == "local" and point.held and "id" in point.held[-1]:
            reference = {"type": "item_reference", "id": point.held[-1]["id"]}
            by_id = self._dice.random() < 0.5
            turn = (
                self._aside(point, True) if by_id else self._aside(point, False, input=[reference])
            )
            await self._expect_refusal(replace(turn, key=THIEF), "crossing between callers")

    async def _slip_past(self, point: Point) -> None:
        if self._route.private:
            ways: list[Item] = [{"conversation": "conv_1"}, {"background": True}]
            ways += [{"previous_response_id": "resp_0"}]
            turn = self._aside(point, False, **self._dice.choice(ways))
            await self._expect_refusal(turn, "escape from never")

    async def _expect_refusal(self, turn: Turn, finding: str) -> None:
        turn.excuse = "it must be refused"
        try:
            await self._send(turn)
        finally:
            if turn.parents:
                raise Finding(finding, turn)
        self._world.counts["requests that must be refused"] += 1

    async def _compact(self, point: Point) -> Point | None:
        if self._route.dialect:
            return None
        self._world.counts["compactions"] += 1
        turn = self._aside(point, self._kept and self._dice.random() < 0.5, stream=False)
        response = await self._send(turn, Api.COMPACT)
        return Point(response["output"]) if response else None
