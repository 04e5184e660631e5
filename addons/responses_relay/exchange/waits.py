"""`relay_retry`: the pauses of one exchange whose server is busy, and the time that is left."""

from dataclasses import dataclass

from responses_relay.api.errors import ApiError
from responses_relay.exchange.services import Services
from responses_relay.exchange.sources import STREAM_HEAD, ReplyPart, WaitOver

STOPPING = ApiError(503, "The relay is stopping. Try again.", "relay_stopping", "server_error")
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30
_SHORTEST_PAUSE = 0.01
_STEP = 1.0
"""A wait sleeps for no more seconds at a time, so that it ends soon once it is not needed."""


class Waits:
    """The pauses of one exchange. They double, and the time counts from the client's request."""

    def __init__(self, services: Services, started: float, seconds: float) -> None:
        self.taken: list[float] = []
        self.now = services.clock
        self._services = services
        self._ends = started + seconds

    @property
    def left(self) -> float:
        return max(0, self._ends - self.now())

    def next_pause(self, asked: float | None) -> float | None:
        """The seconds to wait, or None if the time would be up before the server wants a try.

        Jitter keeps clients that were turned away together from coming back together. It never
        shortens the wait that was `asked` for.
        """
        left = self.left
        if left < max(asked or 0, _SHORTEST_PAUSE):
            return None
        jitter = self._services.jitter()
        grown = min(_FIRST_PAUSE * 2.0 ** min(len(self.taken), 16), _LONGEST_PAUSE)
        pause = grown * (1 - jitter / 4)
        if asked is not None:  # A server that asks for no wait again and again must still get one.
            pause = max(asked + min(asked / 10, 1) * jitter, pause / 4)
        return min(pause, left)

    def begin(self, seconds: float) -> "BusyWait":
        self.taken.append(seconds)
        return BusyWait(self._services, self.now() + seconds)


@dataclass
class BusyWait:
    """One pause. As a source it has no reply, but may open a stream that a reply will continue."""

    services: Services
    until: float
    opens_stream_at: float = float("inf")
    is_given_up: bool = False

    @property
    def is_over(self) -> bool:
        services = self.services
        return self.is_given_up or services.is_stopping or services.clock() >= self.until

    async def step(self) -> None:
        """Sleep until it is over, or for a second."""
        due = min(self.until, self.opens_stream_at)
        await self.services.sleep(min(max(0, due - self.services.clock()), _STEP))

    async def next_parts(self) -> list[ReplyPart]:
        while not self.is_over:
            if self.services.clock() >= self.opens_stream_at:
                self.opens_stream_at = float("inf")
                return [STREAM_HEAD]
            await self.step()
        return [] if self.is_given_up else [WaitOver()]
