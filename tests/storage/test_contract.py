"""What memory, SQLite and Redis must all do."""

import asyncio
from dataclasses import replace

import pytest

from responses_relay.storage.kept import KeptTurn, is_whole
from responses_relay.storage.state.interface import Note, Retention, Saved
from responses_relay.storage.state.memory import MemoryState
from responses_relay.storage.state.redis import RedisState
from responses_relay.storage.state.sqlite import SqliteState

ROOMY = Retention(seconds=100, size=10**6)


class Clock:
    now = 1_000_000.0

    def __call__(self):
        self.now += 0.001
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["memory", "sqlite", pytest.param("redis", marks=pytest.mark.redis)])
async def state(request, clock, tmp_path):
    if request.param == "redis":
        state = RedisState(request.getfixturevalue("redis").url, clock)
    else:
        state = (
            SqliteState(tmp_path / "s", clock) if request.param == "sqlite" else MemoryState(clock)
        )
    yield state
    await state.close()


def turn(key, parent=None):
    return KeptTurn(key, parent, b'["\xff\0%b"]' % key, b"[]", b"{}")


async def kept(state, keys, retention=ROOMY):
    return b"".join(
        [bytes([key]) for key in keys if await state.load(bytes([key]), retention, False)]
    )


async def test_notes_are_read_replaced_and_expired(state, clock):
    await state.put([Note(b"\0a", b"1", 60), Note(b"b", b"2", 0.02)])
    await state.put([Note(b"\0a", b"\xff", 60)])
    clock.now += 1
    await asyncio.sleep(0.05)
    assert await state.get([b"\0a", b"b", *(b"%d" % n for n in range(1200))]) == {b"\0a": b"\xff"}
    assert not await state.take(b"b")


async def test_a_note_is_taken_exactly_once(state):
    await state.put([Note(b"a", b"1", 60)])
    assert sum(await asyncio.gather(*(state.take(b"a") for _ in range(20)))) == 1


async def test_a_line_of_turns_is_loaded_newest_first(state):
    line = [turn(b"a"), turn(b"b", b"a"), turn(b"c", b"b")]
    for one in [*line, turn(b"d", b"a")]:
        assert await state.save(one, [], ROOMY) is Saved.YES
    ancestors = [replace(one, response=b"") for one in line[1::-1]]
    assert await state.load(b"c", ROOMY, True) == [line[2], *ancestors]
    assert await state.load(b"c", ROOMY, False) == [line[2]]
    assert await state.load(b"x", ROOMY, True) == []


async def test_a_turn_that_cannot_be_kept_changes_nothing(state):
    two = Retention(100, 2 * turn(b"a").size([]))
    await state.save(turn(b"a"), [], two)
    await state.save(turn(b"b", b"a"), [], two)
    assert await state.save(replace(turn(b"a"), input=b"[1]"), [], two) is Saved.KEY_TAKEN
    assert await state.save(turn(b"c", b"x"), [], two) is Saved.PARENT_GONE
    assert await state.save(turn(b"c", b"b"), [], two) is Saved.TOO_LARGE
    assert await kept(state, b"abc") == b"ab"
    assert await state.load(b"a", two, True) == [turn(b"a")]


async def test_names_find_their_latest_turn_while_it_is_kept(state):
    await state.save(turn(b"a"), [b"one", b"both"], ROOMY)
    await state.save(turn(b"b"), [b"both"], ROOMY)
    assert await state.find([b"one", b"both", b"none"]) == {b"one": b"a", b"both": b"b"}
    assert [await state.delete(b"a"), await state.delete(b"a")] == [True, False]
    assert await state.find([b"one", b"both"]) == {b"both": b"b"}


async def test_deleting_a_turn_breaks_its_descendants_lines_for_good(state):
    for one in (turn(b"a"), turn(b"b", b"a"), turn(b"c", b"b")):
        await state.save(one, [], ROOMY)
    await state.delete(b"b")
    await state.save(turn(b"b"), [], ROOMY)
    assert not is_whole(await state.load(b"c", ROOMY, True))
    assert is_whole(await state.load(b"a", ROOMY, True))


async def test_turns_expire_after_their_last_use_but_not_before_their_descendants(state, clock):
    for one in (turn(b"a"), turn(b"b", b"a"), turn(b"c", b"a"), turn(b"d")):
        await state.save(one, [], ROOMY)
    for _ in range(3):
        clock.now += 60
        assert is_whole(await state.load(b"b", ROOMY, True))
    assert await kept(state, b"abcd") == b"ab"
    clock.now += 101
    assert await kept(state, b"ab") == b""


async def test_the_size_cap_evicts_the_least_used_and_never_an_ancestor(state):
    four = Retention(100, 4 * turn(b"a").size([]))
    for one in (turn(b"a"), turn(b"x"), turn(b"y", b"x"), turn(b"b", b"a"), turn(b"c", b"b")):
        await state.save(one, [], four)
    assert await kept(state, b"xyabc", four) == b"xabc"
    await state.save(turn(b"d", b"c"), [], four)
    assert await kept(state, b"xyabcd", four) == b"abcd"
