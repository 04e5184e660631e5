"""Two loopback forwarders: a slow line, and a stopwatch for what a client waits."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

ROUND_TRIP = 0.040
BYTES_UP_EACH_SECOND = 20_000_000 / 8
_PIECE = 16 * 1024


class Forwarder:
    """Carries each connection on to a port. A subclass says when each piece arrives."""

    def __init__(self, target: int) -> None:
        self._target = target
        self.port = 0

    def arrival(self, size: int, upward: bool, opened: float) -> float:
        raise NotImplementedError

    @contextmanager
    def running(self) -> Iterator[None]:
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._carry, "127.0.0.1", 0))
        self.port = server.sockets[0].getsockname()[1]
        stopped: asyncio.Future[None] = loop.create_future()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(asyncio.wait_for(stopped, None))
                server.close()

        thread = Thread(target=serve)
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(stopped.set_result, None)
            thread.join()

    async def _carry(self, near: asyncio.StreamReader, back: asyncio.StreamWriter) -> None:
        opened = time.monotonic()
        far, onward = await asyncio.open_connection("127.0.0.1", self._target)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._one_way(near, onward, True, opened), self._one_way(far, back, False, opened)
            )

    async def _one_way(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        upward: bool,
        opened: float,
    ) -> None:
        on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        delivery = asyncio.create_task(_deliver(on_the_way, writer))
        with suppress(OSError):
            while piece := await reader.read(_PIECE):
                on_the_way.put_nowait((self.arrival(len(piece), upward, opened), piece))
        on_the_way.put_nowait((0, b""))
        await delivery


async def _deliver(pieces: asyncio.Queue[tuple[float, bytes]], to: asyncio.StreamWriter) -> None:
    while True:
        due, piece = await pieces.get()
        if not piece or to.is_closing():
            to.close()
            return
        await asyncio.sleep(due - time.monotonic())
        to.write(piece)


class HomeLine(Forwarder):
    """Connecting takes a round trip, and all uploads share one rate. Nothing is lost."""

    _busy_until = 0.0

    def arrival(self, size: int, upward: bool, opened: float) -> float:
        sent = time.monotonic()
        if upward:
            begun = max(sent, opened + ROUND_TRIP, self._busy_until)
            sent = begun + size / BYTES_UP_EACH_SECOND
            self._busy_until = sent
        return sent + ROUND_TRIP / 2


class Stopwatch(Forwarder):
    """A wait runs from a client's first byte to the last that it gets before it speaks again."""

    waited = 0.0
    _counted_until = 0.0
    _client_spoke_last = False

    def arrival(self, size: int, upward: bool, opened: float) -> float:
        now = time.monotonic()
        if not upward:
            self.waited += now - self._counted_until
            self._counted_until = now
        elif not self._client_spoke_last:
            self._counted_until = now
        self._client_spoke_last = upward
        return now
