"""Two loopback forwarders: a slow line, and a stopwatch for what a client waits."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Thread

ROUND_TRIP = 0.040
BYTES_UP_EACH_SECOND = 20_000_000 / 8
_PIECE = 16 * 1024


@dataclass(frozen=True, eq=False)
class Connection:
    opened: float


class Forwarder:
    """Carries each connection on to a port. A subclass says when each piece arrives."""

    def __init__(self, target: int) -> None:
        self._target = target
        self.port = 0

    def arrival(self, connection: Connection, size: int, upward: bool) -> float:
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
        connection = Connection(time.monotonic())
        far, onward = await asyncio.open_connection("127.0.0.1", self._target)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._one_way(connection, near, onward, upward=True),
                self._one_way(connection, far, back, upward=False),
            )

    async def _one_way(
        self,
        connection: Connection,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        upward: bool,
    ) -> None:
        on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        delivery = asyncio.create_task(_deliver(on_the_way, writer))
        with suppress(OSError):
            while piece := await reader.read(_PIECE):
                on_the_way.put_nowait((self.arrival(connection, len(piece), upward), piece))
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

    def __init__(self, target: int) -> None:
        super().__init__(target)
        self._busy_until = 0.0
        self._connected_at: dict[Connection, float] = {}

    def arrival(self, connection: Connection, size: int, upward: bool) -> float:
        now = time.monotonic()
        if not upward:
            return now + ROUND_TRIP / 2
        # Loopback connects at once. The round trip is counted from the first byte, or it would
        # hide whatever the client does between connecting and sending, such as setting up TLS.
        connected_at = self._connected_at.setdefault(connection, now + ROUND_TRIP)
        begun = max(now, connected_at, self._busy_until)
        self._busy_until = begun + size / BYTES_UP_EACH_SECOND
        return self._busy_until + ROUND_TRIP / 2


@dataclass
class _Wait:
    begun: float
    ended: float = 0.0
    is_turn: bool = False


class Stopwatch(Forwarder):
    """Times each turn from its connection's opening, or else its first byte, to its reply's end.

    It cannot read TLS, so it must be told of each turn. Whatever else a client sends, such as a
    request for `/models` or the alert that closes TLS, is not timed.
    """

    def __init__(self, target: int) -> None:
        super().__init__(target)
        self._waits: dict[Connection, _Wait] = {}
        self._latest = _Wait(0.0)
        self._turns: list[_Wait] = []

    @property
    def waits(self) -> list[float]:
        """The seconds of each turn."""
        return [turn.ended - turn.begun for turn in self._turns]

    def note_turn(self) -> None:
        """What the client sent last has reached the model."""
        assert not self._latest.is_turn, "the model ran twice for one request"
        self._latest.is_turn = True
        self._turns.append(self._latest)

    def arrival(self, connection: Connection, size: int, upward: bool) -> float:
        now = time.monotonic()
        wait = self._waits.setdefault(connection, _Wait(connection.opened))
        if upward:
            if wait.is_turn:
                self._waits[connection] = _Wait(now)
            self._latest = self._waits[connection]
        else:
            wait.ended = now
        return now
