import asyncio
import time

import pytest

from responses_relay.storage.state.guard import Guard
from responses_relay.storage.state.interface import Note, StateError
from responses_relay.storage.state.memory import MemoryState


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


async def test_a_state_that_is_making_progress_is_not_down():
    state = Freezable()
    guard = Guard(state, "a test")
    reading = asyncio.create_task(guard.run(state.get([b"a"]), patience=0.02))
    for _ in range(20):
        state.progress += 1
        await asyncio.sleep(0.005)
    assert not reading.done()
    with pytest.raises(StateError, match="no answer"):
        await reading
    await guard.close()


async def test_others_wait_behind_a_large_save_only_for_as_long_as_its_size_warrants(monkeypatch):
    monkeypatch.setattr("responses_relay.storage.state.guard.TURN_PATIENCE", 0)
    state = Freezable()
    guard = Guard(state, "a test")
    saving = asyncio.create_task(guard.run(state.put([]), patience=0.01, size=3 * 1024**2))
    reading = asyncio.create_task(guard.run(state.get([b"a"]), patience=0.01))
    await asyncio.sleep(0.1)
    assert not (saving.done() or reading.done() or guard.down)
    ended = await asyncio.gather(saving, reading, return_exceptions=True)
    assert ([*map(type, ended)], guard.down) == ([StateError] * 2, True)
    await guard.close()
