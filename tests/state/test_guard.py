import asyncio
import time

from responses_relay.core.notes import Note
from responses_relay.state.guard import Guard
from responses_relay.state.memory import MemoryState


class Freezable(MemoryState):
    def __init__(self):
        super().__init__(time.monotonic)
        self.thawed, self.reads = asyncio.Event(), 0

    async def get(self, keys):
        self.reads += 1
        await self.thawed.wait()
        return await super().get(keys)

    async def put(self, notes):
        await self.thawed.wait()
        await super().put(notes)


async def test_a_hanging_state_is_waited_for_once_and_picked_up_again(caplog):
    state = Freezable()
    guard = Guard(state, "a test")
    assert [await guard.get([b"a"]) for _ in range(5)] == [None] * 5
    assert (state.reads, caplog.text.count("unavailable")) == (1, 1)
    state.thawed.set()
    while guard.down:
        await asyncio.sleep(0.02)
    await guard.put([Note(b"a", b"1", 60)])
    assert await guard.get([b"a"]) == {b"a": b"1"}
