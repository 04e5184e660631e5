"""HTTP and the bridge: what `proxy/http` and `proxy/bridge` do, less mitmproxy and the sockets."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from benchmarks.simulate import translated
from benchmarks.simulate.reading import Item
from benchmarks.simulate.server import Memory, error
from benchmarks.simulate.turns import Finding, Turn
from benchmarks.simulate.world import World, config_for, encode, pause
from responses_relay.api.coding import Body
from responses_relay.api.config import Api, Transport
from responses_relay.api.events import Ended, Head, Lost
from responses_relay.api.outcome import Cut
from responses_relay.delta.plan import Socket
from responses_relay.delta.pool import Pool, PooledSocket
from responses_relay.dialects.base import Reply, Stack
from responses_relay.dialects.choice import dialects_for
from responses_relay.exchange.commands import Command, Commands, Deliver, End, Hold, Resend, Send
from responses_relay.exchange.exchange import Exchange
from responses_relay.exchange.socket_reply import Part, ReplyHead, SocketLost, SocketReply
from responses_relay.exchange.stream import LateError, Stream, read_whole
from responses_relay.storage.notes import Notes

_SSE, _JSON = {"content-type": "text/event-stream"}, {"content-type": "application/json"}
_HANG_UPS, _KEEPALIVES = 0.005, 0.1
RATE_LIMITS = {"type": "codex.rate_limits", "rate_limits": {"primary": {"used_percent": 1}}}


@dataclass
class _Link:
    key: str
    memory: Memory = field(default_factory=dict)


class Http:
    """The relay's side of every HTTP request in an episode."""

    def __init__(self, world: World) -> None:
        self.links: dict[PooledSocket, _Link] = {}
        self.world, self.pool = world, Pool(world.clock, self.links.__delitem__)

    async def post(self, turn: Turn, api: Api = Api.RESPONSES) -> list[Item]:
        """The events that the client gets. A JSON reply stands as one."""
        world, config = self.world, config_for(turn.route)
        body, caller = Body.read(encode(turn.body), "", config.max_request), world.caller(turn.key)
        read = partial(world.engine.context.histories.read, caller.digest)
        dialects = dialects_for(api, config, world.dice.randbytes(12).hex(), int(world.now), read)
        stack = Stack(dialects) if dialects else None
        exchange = Exchange(world.engine.context, caller, config, body, api, dialects=stack)
        if refusal := await world.engine.admit(exchange, "/v1/responses"):
            return [json.loads(refusal.body())]
        return await _Driver(self, turn, exchange).drive()


class _Driver:
    def __init__(self, http: Http, turn: Turn, exchange: Exchange) -> None:
        self._http, self._world, self._turn, self._exchange = http, http.world, turn, exchange
        self._place: PooledSocket | None = None
        self._got = self._held = b""
        self._in_stream = self._resend = False

    async def drive(self) -> list[Item]:
        exchange, send = self._exchange, await self._start()
        while True:
            await pause()
            try:
                await self._read(self._bridged(send) if self._place else self._posted(send))
            except SocketLost:
                await self._run(exchange.receive(Lost()))
            self._release({})
            if not self._resend:
                break
            self._resend, self._held = False, b""
            if exchange.transport is Transport.BRIDGE and len(exchange.sent) == 1:
                self._open()
            send = exchange.resend(Transport.BRIDGE if self._place else Transport.HTTP)
        if not self._in_stream:
            return [{"response": json.loads(self._got)}] if self._got else []
        blocks = (block.partition(b"data: ")[2] for block in self._got.split(b"\n\n")[:-1])
        return list(json.loads(b"[%b]" % b",".join(filter(None, blocks))))

    async def _start(self) -> Send:
        exchange = self._exchange
        if checkpoints := exchange.checkpoints_for_bridge:
            self._place = self._http.pool.claim(checkpoints) or self._open()
        if not self._place:
            return exchange.start(Transport.HTTP)
        socket = Socket(checkpoints=self._place.checkpoints)
        await self._world.engine.await_evidence(exchange, socket)
        return exchange.start(Transport.BRIDGE, socket)

    def _open(self) -> PooledSocket | None:
        if place := self._http.pool.add(self._exchange.is_first_turn):
            self._place, self._http.links[place] = place, _Link(self._turn.key)
        return place

    def _release(self, checkpoints: Notes) -> None:
        if place := self._place:
            self._place = None
            self._http.pool.release(place, checkpoints)

    # The upstream's side. Parts that do not end in None were cut.

    def _bridged(self, send: Send) -> Iterator[Part]:
        assert self._place
        link, exchange = self._http.links[self._place], self._exchange
        if link.key != self._turn.key:
            raise Finding("crossing between callers", self._turn)
        reply = SocketReply(exchange.streamed, exchange.config.max_request, {})
        events = self._world.upstream(send.body, link.memory)
        if not events:  # The relay is to make up for a socket that was lost this early.
            self._turn.excuse = None
        if self._world.dice.random() < _KEEPALIVES:
            yield from reply.feed(encode(RATE_LIMITS), waited=self._world.dice.choice((0, 2)))
        for event in events:
            yield from reply.feed(encode(event))
        yield from reply.lost()

    def _posted(self, send: Send) -> Iterator[Part]:
        world, turn, streamed = self._world, self._turn, self._exchange.streamed
        if self._exchange.api is Api.COMPACT:
            events = [world.server.compact(turn, json.loads(send.body))]
        elif not turn.route.dialect:
            events = world.upstream(send.body, None)
        elif fault := world.server.fault(turn, ("HTTP 429", "HTTP 500")):
            turn.excuse, events = fault, [error(int(fault[-3:]), "busy")]
        elif turn.route.dialect == "Petals":
            events, streamed = [translated.petals(turn, send.body)], False
        else:
            events = translated.chat(turn, send.body, world.dice)
        if not events:
            return
        if streamed and "status" not in events[0]:
            yield from self._streamed(events)
        elif (last := events[-1]).get("type") == "error":
            del turn.runs[len(turn.runs) - (len(events) > 1) :]  # An error status accepts nothing.
            yield from (ReplyHead(last.get("status", 400), _JSON), encode(last), None)
        elif _is_whole(events):
            done = [event["item"] for event in events if "item" in event]
            whole = last.get("response", last)
            whole = whole | {"output": whole["output"] or done} if done else whole
            yield from (ReplyHead(200, _JSON), encode(whole), None)

    def _streamed(self, events: list[Item]) -> Iterator[Part]:
        dice = self._world.dice
        yield ReplyHead(200, _SSE)
        if dice.random() < _KEEPALIVES:
            yield b": keepalive\n\n"
        data = b"".join([b"data: %b\n\n" % encode(event) for event in events])
        data += b"data: [DONE]\n\n" if self._turn.route.dialect else b""
        cut = dice.randrange(1, len(data))
        yield from (data[:cut], data[cut:], None) if _is_whole(events) else (data[:cut],)

    # The relay's side.

    async def _read(self, parts: Iterator[Part]) -> None:
        exchange, dialects = self._exchange, self._exchange.dialects
        if not isinstance(head := next(parts, None), ReplyHead):
            await self._run(exchange.receive(Ended(Cut.NO_REPLY)))
            return
        streamed = "event-stream" in head.headers["content-type"]
        await self._run(exchange.receive(Head(head.status, streamed, head.begun)))
        if self._resend:
            return
        if streamed:
            translator = dialects.stream() if dialects else None
            await self._stream(Stream(exchange, "", translator, self._in_stream), parts)
        elif self._in_stream:
            await self._stream(LateError(exchange, head.status, ""), parts)
        else:
            data = next(parts)
            assert isinstance(data, bytes)
            await pause()
            reply = (
                dialects.reply(Reply(head.status, data)) if dialects else Reply(head.status, data)
            )
            body = Body.read(reply.body or b"", "", exchange.config.max_request)
            await self._run(read_whole(exchange, reply.status, body, reply.streamed))
            self._in_stream = reply.streamed

    async def _stream(self, stream: Stream | LateError, parts: Iterator[Part]) -> None:
        dice = self._world.dice
        for part in parts:
            if not isinstance(part, bytes):
                await self._run(stream.end())
                break
            await self._run(stream.feed(part))
            if self._resend:
                return
            if self._held and dice.random() < 0.5:  # The first event is late.
                self._take(Deliver(b""))
            self._in_stream |= bool(self._got)
            if dice.random() < _HANG_UPS:
                self._turn.excuse = "the client hung up"
                self._world.counts["fault: hang-up"] += 1
                await self._run(stream.end(Cut.CLIENT_LEFT, clean=False))
                break
            await pause()
        else:
            await self._run(stream.end(clean=False))
        self._in_stream |= bool(self._got)

    async def _run(self, commands: Commands) -> None:
        await self._world.engine.run(self._until_resend(commands), self._take)

    def _until_resend(self, commands: Commands) -> Commands:
        for command in commands:
            yield command
            if self._resend:
                return

    def _take(self, command: Command) -> None:
        match command:
            case Deliver(data):
                self._got, self._held = self._got + self._held + data, b""
            case Hold(data):
                self._held += data
            case Resend():
                self._resend = True
            case End(checkpoints) if checkpoints:
                self._release(checkpoints)


def _is_whole(events: list[Item]) -> bool:
    last = events[-1].get("type", "")
    return last not in ("response.created", "response.output_item.done") and "delta" not in last
