import sqlite3
import time

import pytest

from responses_relay.storage.kept import KeptTurn
from responses_relay.storage.state.interface import Retention, StateError
from responses_relay.storage.state.sqlite import SqliteState


async def damaged(path):
    state = SqliteState(path, time.time)
    await state.save(KeptTurn(b"a", None, bytes(50_000), b"[]", b"{}"), [], Retention(9, 10**6))
    await state.close()
    data = path.read_bytes()
    path.write_bytes(data[:8192] + b"\xff" * (len(data) - 8192))


async def foreign(path):
    database = sqlite3.connect(path)
    database.execute("CREATE TABLE theirs (x)")
    database.close()


async def text(path):
    path.write_text("Not a database. " * 50)


@pytest.mark.parametrize(
    ("make", "cause"),
    [(damaged, "corrupt"), (foreign, "another program's"), (text, "not a database")],
)
async def test_a_file_that_is_not_a_sound_store_is_left_untouched(tmp_path, make, cause):
    path = tmp_path / "state"
    await make(path)
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(StateError, match=cause):
        SqliteState(path, time.time)
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(tmp_path.iterdir()) == [path]
