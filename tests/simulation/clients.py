"""Conversations that fork, edit, retry, delete and compact, each in one client's spelling."""

from dataclasses import dataclass, field, replace

from responses_relay.api.endpoints import Api, StoredResponse
from tests.simulation import spellings
from tests.simulation.over_http import Http
from tests.simulation.over_socket import Connection
from tests.simulation.reading import Item
from tests.simulation.turns import Finding, Route, Turn, Wire
from tests.simulation.world import OTHER_CALLER

# So few that different conversations often start alike.
_TEXTS = ("Go on.", "Überprüfe die Gezeiten 🌊.")
_FUNCTION: Item = {"type": "function", "name": "look", "parameters": {"type": "object"}}
_MCP: Item = {"type": "mcp", "server_label": "files"}
_TOOLS: list[list[Item]] = [[], [_FUNCTION], [_FUNCTION], [_FUNCTION, _MCP]]
# The share of turns in which a client does each of these.
_FORKS = 0.1
_EDITS = 0.15
_NEW_SETTINGS = 0.03
_OTHER_REQUESTS = 0.06
_WARM_UPS = 0.015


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


def _leaves_checkpoint(turn: Turn, response: Item) -> bool:
    output = response["output"]
    if response["status"] != "completed" or not output or output[0]["type"] == "compaction":
        return False
    on_its_wire = turn.runs[-1].on_socket == (turn.route.wire is not Wire.HTTP)
    distinct = "'OK.'" not in str(output[0])
    return on_its_wire and distinct


class Client:
    def __init__(
        self, http: Http, sockets: dict[str, Connection], name: str, key: str, route: Route
    ) -> None:
        self._http = http
        self._sockets = sockets
        self._world = http.world
        self._name = name
        self._key = key
        self._route = route
        self._random = http.world.random
        random = self._random
        self._settings: Item = {"model": random.choice("aab"), "instructions": "Be brief."}
        if route.dialect != "Petals":
            tools = random.choice(_TOOLS)
            self._settings["tools"] = tools[:1] if route.dialect else tools  # Chat refuses MCP.
        store = random.choice((None, None, True, False))
        if store is not None:
            self._settings["store"] = store
        self._lane = None
        if route.wire is Wire.SOCKET and random.random() < 0.4:
            self._lane = name
        self._shares_socket = bool(self._lane) or random.random() < 0.3
        keeps = route.policy != "never" and store is not False
        self._kept = keeps and (route.policy == "local" or not route.dialect)
        names = spellings.usable(with_storage=self._kept)
        if route.dialect:
            names = names[:2]
        self._spelling = random.choice(names)
        self._chains = 0.0
        if self._kept or route.wire is Wire.SOCKET:
            self._chains = random.choice((0, 0, 0.5, 1))
        self._points = [Point()]
        self._turns = 0
        # After any of these, an id that it holds may name nothing.
        self._edited = False
        self._deleted = False
        self._unkept = False

    async def talk(self, length: int) -> None:
        random = self._random
        others = (self._delete, self._go_on_as_another_caller, self._ask_for_storage, self._compact)
        for _ in range(length):
            point = self._points[-1]
            if random.random() < _FORKS:
                point = random.choice(self._points)
            if random.random() < _NEW_SETTINGS:
                self._settings = self._settings | {"instructions": f"Rule {self._turns}."}
            if point.response_id and random.random() < _OTHER_REQUESTS:
                reached = await random.choice(others)(point)
            else:
                reached = await self._go_on(point, chained=random.random() < self._chains)
                if not reached:
                    reached = await self._go_on(point, chained=False)
            if reached:
                self._points.append(reached)

    def _turn(self, point: Point, chained: bool, **fields: object) -> Turn:
        random = self._random
        text = random.choice(_TEXTS)
        new: Item = {"role": "user", "content": text}
        if point.call_id:
            new = {"type": "function_call_output", "call_id": point.call_id, "output": text}
        elif self._spelling == "ids dropped":
            new |= {"type": "message", "content": [{"type": "input_text", "text": text}]}
        context = [*point.items, new]
        self._turns += 1
        name = f"{self._name}{self._turns}"
        body = self._settings | {"input": context, "metadata": {"turn": name}}
        if chained:
            context = [*point.held, new]
            body |= {"input": [new], "previous_response_id": point.response_id}
        elif not point.items and random.random() < 0.3:
            body["input"] = text
        if self._route.wire is not Wire.SOCKET:
            body["stream"] = random.random() < 0.6
        elif self._lane:
            body["stream_id"] = self._lane
        # Under `local`, a socket still has a latest response that the relay does not keep.
        unkept = self._route.wire is Wire.SOCKET and (self._deleted or not self._kept)
        turn = Turn(self._key, self._route, body | fields, context)
        if chained and (self._route.policy != "local" or unkept):
            turn.own_parent = point.response_id
        return turn

    async def _go_on(self, point: Point, chained: bool) -> Point | None:
        random = self._random
        counts = self._world.counts
        route = self._route
        chained = chained and point.response_id is not None
        if point.items and not chained and not route.dialect and random.random() < _EDITS:
            point.checkpoint = None
            point = replace(point, items=spellings.edit(point.items, random))
            self._edited = True
            counts["with an edited history"] += 1
        due = point.checkpoint == self._circumstances(chained)
        turn = self._turn(point, chained)
        turn.delta_due = due
        if route.wire is Wire.SOCKET and random.random() < _WARM_UPS:
            turn.body["generate"] = False
        circumstances = self._circumstances(chained)
        if chained:
            counts["spelt with a chained id"] += 1
        else:
            counts[f"spelt with {self._spelling}"] += 1
        response = await self._send(turn)
        if not response and turn.expected_error == "terminal failure":
            turn = Turn(turn.key, route, turn.body, turn.context, turn.own_parent)
            turn.expected_error = "a retry"
            response = await self._send(turn)
            counts["retries stopped"] += not turn.parents
        if route.wire is not Wire.HTTP:
            point.checkpoint = None
        if not response:
            return None
        # The relay does not keep a turn that lost its history, and says so.
        if response["id"] is None and not response.get("store"):
            self._unkept = True
        reached = self._point_after(point, turn, response)
        if _leaves_checkpoint(turn, response) and self._takes_deltas(chained):
            reached.checkpoint = circumstances
        return reached

    def _point_after(self, point: Point, turn: Turn, response: Item) -> Point:
        output = response["output"]
        echo = [spellings.SPELLINGS[self._spelling](item) for item in output]
        items = [*point.items, turn.context[-1], *echo]
        reached = Point(items, turn.context + output, response["id"])
        if output:
            reached.call_id = output[-1].get("call_id")
            if output[0]["type"] == "compaction" and self._random.random() < 0.5:
                reached.items = echo
        return reached

    def _circumstances(self, chained: bool) -> tuple[object, ...]:
        breaks = self._world.breaks
        latest = None
        if self._route.wire is Wire.SOCKET:  # It remembers only its latest turn.
            latest = (self._connection(), self._turns)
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
        name = self._name
        if self._shares_socket:
            name = self._key
        if name not in self._sockets or not self._sockets[name].open:
            self._sockets[name] = Connection(self._world, self._key)
        return self._sockets[name]

    async def _send(self, turn: Turn, api: Api = Api.RESPONSES) -> Item | None:
        world = self._world
        world.turns[turn.name] = turn
        turn.sent_at = world.now
        if turn.route.wire is Wire.SOCKET:
            events = await self._connection().post(turn)
        else:
            events = await self._http.post(turn, api)
        doubtful = self._edited or self._deleted or self._unkept or not self._kept
        if turn.route.policy == "local" and doubtful and not turn.parents:
            turn.expected_error = turn.expected_error or "an id that is not kept"
        if api is Api.COMPACT and turn.runs:
            events[-1]["response"]["status"] = "completed"
        if turn.route.dialect:
            world.counts[f"translated for {turn.route.dialect}"] += 1
        response = world.referee.judge(turn, events)
        # A delta that fails drops its checkpoint.
        if turn.expected_error or turn.turned_away or len(turn.parents) > 1:
            for point in self._points:
                if point.response_id in (*turn.parents[:1], None):
                    point.checkpoint = None
        done = [event["item"] for event in events if event.get("type", "").endswith("item.done")]
        if response and done and (self._spelling != "whole items" or not response["output"]):
            return response | {"output": done}
        return response

    def _http_turn(self, point: Point, chained: bool, **fields: object) -> Turn:
        """A request that goes over HTTP, whichever wire the conversation uses."""
        turn = self._turn(point, chained, **fields)
        turn.body.pop("stream_id", None)
        turn.route = replace(turn.route, wire=Wire.HTTP)
        return turn

    async def _delete(self, point: Point) -> None:
        world = self._world
        name = point.response_id or ""
        caller = world.caller(self._key)
        world.counts["deletes"] += 1
        world.breaks[self._key] += 1
        self._deleted = True
        await world.services.forget(caller.digest)
        world.server.stored.pop(name, None)
        if self._route.policy == "local":
            await world.local.serve(caller, "DELETE", StoredResponse("", name, False), {})
            turn = self._http_turn(point, chained=True)
            await self._expect_refusal(turn, "wrong context: it was deleted")

    async def _go_on_as_another_caller(self, point: Point) -> None:
        if self._route.policy == "local" and point.held and "id" in point.held[-1]:
            if self._random.random() < 0.5:
                turn = self._http_turn(point, chained=True)
            else:
                reference = {"type": "item_reference", "id": point.held[-1]["id"]}
                turn = self._http_turn(point, chained=False, input=[reference])
            await self._expect_refusal(replace(turn, key=OTHER_CALLER), "crossing between callers")

    async def _ask_for_storage(self, point: Point) -> None:
        if self._route.private:
            ways: list[Item] = [
                {"conversation": "conv_1"},
                {"background": True},
                {"previous_response_id": "resp_0"},
            ]
            turn = self._http_turn(point, chained=False, **self._random.choice(ways))
            await self._expect_refusal(turn, "escape from never")

    async def _expect_refusal(self, turn: Turn, finding: str) -> None:
        turn.expected_error = "it must be refused"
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
        chained = self._kept and self._random.random() < 0.5
        turn = self._http_turn(point, chained, stream=False)
        response = await self._send(turn, Api.COMPACT)
        if not response:
            return None
        return Point(response["output"])
