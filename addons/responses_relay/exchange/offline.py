"""Taking an exchange through its driver with no proxy: for dry runs, tests and the simulation."""

from abc import ABC, abstractmethod

from responses_relay.api.coding import Body
from responses_relay.api.events import Lost
from responses_relay.api.outcome import Cut
from responses_relay.exchange.commands import (
    Commands,
    Dispatch,
    Edit,
    Play,
    Postpone,
    Refuse,
    Send,
    StartOver,
    Supply,
    Translate,
    Wait,
    Write,
)
from responses_relay.exchange.driver import Driver
from responses_relay.exchange.record import Record
from responses_relay.exchange.sources import (
    BrokenOff,
    ReplyEnd,
    ReplyHead,
    ReplyPart,
    ScriptedReply,
    Source,
    WaitOver,
)

_JSON = {"content-type": "application/json"}


class OfflineRequest(ABC):
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.shown = b""
        """The body that the client has got."""
        self.is_stream = False
        self._head: ReplyHead | None = None
        self._buffer: list[bytes] | None = None
        self._start_over: StartOver | None = None

    @abstractmethod
    def post(self, send: Send) -> Source:
        """The upstream's reply over HTTP."""

    def supplied(self, supply: Supply) -> Source:
        return supply.source

    async def after_chunk(self) -> Cut | None:
        """Why the reply is cut here, if it is."""
        return None

    async def play(self, dispatch: Dispatch) -> Record:
        """`dispatch` is what the driver's `start` gave."""
        await self._attempt(dispatch)
        while self._start_over:
            start_over = self._start_over
            self._start_over = None
            await self._attempt(await start_over.dispatch())
        return self.driver.finish()

    async def _attempt(self, dispatch: Dispatch) -> None:
        self._head = None
        match dispatch:
            case Refuse(error):
                await self._see_body(ReplyHead(error.status, _JSON), error.body())
                return
            case Send():
                source = self.post(dispatch)
            case Supply():
                source = self.supplied(dispatch)
            case Play(script):
                source = ScriptedReply(script)
            case Postpone(wait):
                source = wait
        while True:
            for part in await source.next_parts() or [BrokenOff("There is no more.")]:
                goes_on = await self._see(part)
                if self._start_over or not goes_on:
                    return

    async def _see(self, part: ReplyPart) -> bool:
        """Whether more is to come."""
        driver = self.driver
        match part:
            case ReplyHead():
                await self._see_head(part)
                return True
            case bytes() if self._buffer is not None:
                self._buffer.append(part)
                return True
            case bytes():
                return await self._see_chunk(part)
            case ReplyEnd() if self._head and self._buffer is not None:
                await self._see_body(self._head, b"".join(self._buffer))
            case ReplyEnd():
                await self.carry_out(driver.see_end())
            case BrokenOff():
                await self.carry_out(driver.see_end(part.cut, clean=False))
            case Lost():
                await self.carry_out(driver.see_lost_socket())
            case WaitOver():
                await self.carry_out(driver.see_wait_over(driver.start))
        return False

    async def _see_head(self, head: ReplyHead) -> None:
        self._head = head
        self._buffer = None
        await self.carry_out(self.driver.see_head(head))
        if not self._start_over and self.driver.open(head) is None:
            self._buffer = []

    async def _see_chunk(self, chunk: bytes) -> bool:
        if self.driver.skips(chunk):
            self.shown += chunk
        else:
            await self.carry_out(self.driver.see_chunk(chunk))
        if self._start_over:
            return False
        cut = await self.after_chunk()
        if cut:
            await self.carry_out(self.driver.see_end(cut, clean=False))
        return cut is None

    async def _see_body(self, head: ReplyHead, raw: bytes) -> None:
        body = Body.read(raw, head.coding, self.driver.exchange.config.max_request)
        before = self.shown
        if not self.driver.has_sent_head:
            self.shown = raw
        await self.carry_out(self.driver.see_body(head, body))
        if self._start_over:
            self.shown = before

    async def carry_out(self, commands: Commands) -> None:
        for command in commands:
            match command:
                case Wait(work):
                    await work()
                case Write(data):
                    self.shown += data
                    self.is_stream = True
                case Edit(body):
                    self.shown = body
                case Translate(reply):
                    self.shown = reply.body or b""
                    self.is_stream = reply.streamed
                case StartOver():
                    self._start_over = command
