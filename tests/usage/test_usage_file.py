"""The usage file: its versions, several writers, and files that cannot be used."""

import contextlib
import ctypes
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from responses_relay.usage.file import places, schema
from responses_relay.usage.file.rows import RowBatch
from responses_relay.usage.file.sums import GROUPINGS
from responses_relay.usage.file.writer import UsageWriter
from tests.cli import PROGRAM
from tests.harness.noted import PRICE, price_file, printed, row, rows_of, run_of, total_of, write
from tests.harness.processes import ROOT

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "usage ?#%.sqlite"


def execute(file, statement):
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@pytest.mark.parametrize("version", range(1, len(schema.STEPS) + 1))
def test_a_file_of_each_version_opens_whole_and_takes_more(file, version):
    shutil.copy(FIXTURES / f"usage-{version}.db", file)
    rows = rows_of(file, "--by", "model")
    assert rows["gpt-5.5"] == {
        "key": "gpt-5.5",
        "turns": 2,
        "input_tokens": 2000,
        "cached_tokens": 1200,
        "cache_write_tokens": 100,
        "output_tokens": 100,
        "reasoning_tokens": 20,
        "priced_cost": 0.5,
        "unpriced_turns": 0,
        "findings": [{"kind": "loop", "count": 1, "cost": 0.25}],
        **dict.fromkeys(("estimated_cost", "estimated_replies", "fees"), 0),
        "cache_breaks": int(version >= 3),
        "lost_tokens": 400 * (version >= 3),
        "left_out": [],
    }
    assert rows["météo"]["unpriced_turns"] == 1
    write(file, [row()])
    assert total_of(file)["turns"] == 4


@pytest.mark.parametrize("version", range(1, len(schema.STEPS) + 1))
def test_a_file_of_each_version_takes_late_prices_and_explains_its_runs(file, tmp_path, version):
    shutil.copy(FIXTURES / f"usage-{version}.db", file)
    prices = price_file(tmp_path, {"météo": PRICE, "gpt-5.5": PRICE})
    rows = rows_of(file, "--by", "model", "--prices", prices)
    assert {key: one["priced_cost"] for key, one in rows.items()} == pytest.approx(
        {"gpt-5.5": 0.5, "météo": (400 * 10 + 600 * 1 + 50 * 100) / 1e6}
    )
    assert total_of(file, "--prices", prices)["unpriced_turns"] == 0
    runs = rows_of(file, "--by", "run")
    explained = [run_of(file, run)["total"] for run in runs]
    assert [one["turns"] for one in explained] == [one["turns"] for one in runs.values()]
    assert sum(one["priced_cost"] for one in explained) == 0.5


def test_a_file_of_version_3_keeps_its_causes(file):
    shutil.copy(FIXTURES / "usage-3.db", file)
    found = run_of(file, "202603")
    (conversation,) = found["conversations"]
    assert (found["program"], found["log_is_gone"]) == ("codex", True)
    sources = [(one["name"], one["input_tokens"], one["cost"]) for one in found["sources"]]
    assert sources == [(None, 1400, 0.25), ("exec_command", 600, 0.15)]
    assert [one["tokens"] for one in conversation["large_outputs"]] == [600]
    assert [one["reason"] for one in conversation["breaks"]] == ["item 1 changed"]
    assert conversation["findings"][0]["reason"].startswith("the same call to exec_command")


def test_a_run_of_an_earlier_release_claims_no_causes(file):
    shutil.copy(FIXTURES / "usage-2.db", file)
    found = run_of(file, "last")
    assert (found["sources"], found["program"]) == ([], None)
    assert (found["total"]["cache_breaks"], found["total"]["output_cost"]) == (None, None)
    assert "An earlier release noted this run" in printed("--file", file, "last")


def add_as_version_2(db):
    db.execute(
        """INSERT INTO turns (started, seconds, project, run, caller, conversation, turn, model,
        outcome, input_tokens, cached_tokens, cache_write_tokens, output_tokens, reasoning_tokens,
        priced_cost, unpriced) VALUES (2e9, 1, 'p', 'old', 'c', 'v', 1, 'm', 'completed',
        7, 0, 0, 1, 0, 0, 1)"""
    )


@pytest.fixture
def old_relay(file):
    """The connection of a relay of the last release, with a turn that is still in the log."""
    shutil.copy(FIXTURES / "usage-2.db", file)
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        add_as_version_2(db)
        yield db


def test_an_older_relay_that_has_the_file_open_loses_no_turn(file, old_relay):
    write(file, [row()])
    add_as_version_2(old_relay)
    for by in GROUPINGS:
        assert total_of(file, "--by", by)["turns"] == 6
    lacking = run_of(file, "old")["total"]["left_out"]
    assert lacking == [{"why": "no_price", "model": "m", "service_tier": None, "replies": 2}]


def obey_modes():
    """Take from root its right to write whatever it likes."""
    drop_capability, override_modes = 24, 1
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(drop_capability, override_modes, 0, 0, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it drops a capability")
@pytest.mark.parametrize(
    ("version", "beside"), [(2, []), (2, ["-wal"]), (2, ["-wal", "-shm"]), (3, [])]
)
def test_a_file_in_a_read_only_folder_is_read_whole(file, old_relay, version, beside):
    if not beside:
        old_relay.close()
    if version == 3:
        write(file, [])
    folder = file.with_name("read-only")
    folder.mkdir()
    for ending in ("", *beside):
        Path(shutil.copy(f"{file}{ending}", folder)).chmod(0o444)
    folder.chmod(0o555)
    before = {one: one.read_bytes() for one in folder.iterdir()}
    command = [*PROGRAM, "usage", "--json", "--file", folder / file.name]
    output = subprocess.check_output(command, preexec_fn=obey_modes)
    folder.chmod(0o755)
    assert json.loads(output)["total"]["turns"] == 4
    assert {one: one.read_bytes() for one in folder.iterdir()} == before


def test_later_steps_run_in_order_once_and_all_or_not_at_all(file, monkeypatch):
    shutil.copy(FIXTURES / "usage-1.db", file)
    known = len(schema.STEPS)

    def add(db):
        db.execute("ALTER TABLE turns ADD COLUMN a")

    def rename(db):
        db.execute("ALTER TABLE turns RENAME COLUMN a TO b")

    monkeypatch.setattr(schema, "STEPS", [*schema.STEPS, add, add])
    with pytest.raises(schema.UsageFileError, match="duplicate column"):
        write(file, [row()])
    assert execute(file, "PRAGMA user_version") == [(1,)]
    schema.STEPS[-1] = rename
    write(file, [row()])
    write(file, [row()])
    assert execute(file, "PRAGMA user_version") == [(known + 2,)]
    assert execute(file, "SELECT count(*), count(b) FROM turns") == [(5, 0)]


@pytest.mark.parametrize("by", GROUPINGS)
def test_sums_follow_turns_that_a_user_deletes_or_edits(file, tmp_path, by):
    other = row(started=1e9, project="p", run="r", caller="c", model="m", priced_cost=4)
    usual = row()
    write(file, [usual, other, other._replace(started=2e9, model="gone")])
    execute(file, "DELETE FROM turns WHERE model = 'gone'")
    execute(file, "UPDATE turns SET started = 1.5e9, project = 'q' WHERE project = 'p'")
    write(tmp_path / "afresh", [usual, other._replace(started=1.5e9, project="q")])
    assert rows_of(file, "--by", by) == rows_of(tmp_path / "afresh", "--by", by)


def newer(file):
    write(file, [row()])
    execute(file, "PRAGMA user_version = 99")


def torn(file):
    write(file, [row()] * 500)
    file.write_bytes(file.read_bytes()[:10_000])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda file: file.write_text("My notes.\n" * 100), "corrupt or not a database"),
        (lambda file: file.write_text("\n"), "corrupt or not a database"),
        (lambda file: execute(file, "CREATE TABLE turns (a)"), "of another kind"),
        (lambda file: shutil.copy(FIXTURES / "sqlite-1.db", file), "of another kind"),
        (newer, "version 99 is newer"),
        (torn, "corrupt"),
    ],
)
def test_a_file_that_cannot_be_used_is_left_as_it_is(file, make, cause):
    make(file)
    before = file.read_bytes()
    with pytest.raises(schema.UsageFileError, match=cause):
        write(file, [row()])
    assert file.read_bytes() == before


def test_writers_that_start_together_lose_nothing(file):
    def relay(number):
        with contextlib.closing(UsageWriter(file)) as writer:
            written = 0
            while written < 20:
                with contextlib.suppress(schema.UsageFileBusy):
                    writer.write(RowBatch([row(run=str(number))]))
                    written += 1

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(relay, range(6)))
    assert [one["turns"] for one in rows_of(file, "--by", "run").values()] == [20] * 6


def test_a_deleted_file_is_made_again_and_is_private(tmp_path):
    file = tmp_path / "new" / "usage.sqlite"
    with contextlib.closing(UsageWriter(file)) as writer:
        writer.write(RowBatch([row(), row()]))
        file.unlink()
        writer.write(RowBatch([row()]))
        assert total_of(file)["turns"] == 1
        assert {one.stat().st_mode & 0o777 for one in file.parent.iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("platform", "variable", "folder"),
    [
        ("linux", "/state", "/state"),
        ("linux", "", "/home/me/.local/state"),
        ("linux", "relative", "/home/me/.local/state"),
        ("darwin", "", "/home/me/Library/Application Support"),
    ],
)
def test_the_file_lies_in_the_state_folder(monkeypatch, platform, variable, folder):
    monkeypatch.setattr("sys.platform", platform)
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("XDG_STATE_HOME", variable)
    assert places.default_file() == f"{folder}/responses-relay/usage.sqlite"


def test_the_project_is_the_nearest_git_root_or_the_directory(tmp_path):
    for folder in ("repo/.git", "repo/src/.git", "repo/module/src", "plain\udcff"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "repo/.git/HEAD").write_text("ref: refs/heads/main")
    (tmp_path / ".git").touch()
    (tmp_path / "repo/module/.git").write_text("gitdir: ../.git/modules/module")
    (tmp_path / "link").symlink_to("repo/src")
    assert places.project_at(f"{tmp_path}/link") == f"{tmp_path}/repo"
    assert places.project_at(f"{tmp_path}/repo/module/src") == f"{tmp_path}/repo/module"
    assert places.project_at(f"{tmp_path}/plain\udcff") == f"{tmp_path}/plain\\udcff"
