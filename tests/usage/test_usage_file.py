"""The usage file: its versions, several writers, and files that cannot be used."""

import contextlib
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from responses_relay.usage.file import places, schema
from responses_relay.usage.file.rows import RowBatch
from responses_relay.usage.file.sums import GROUPINGS
from responses_relay.usage.file.writer import UsageWriter
from tests.harness.noted import row, rows_of, total_of, write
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
    }
    assert rows["météo"]["unpriced_turns"] == 1
    write(file, [row()])
    assert total_of(file)["turns"] == 4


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
    write(file, [row(), other, other._replace(started=2e9, model="gone")])
    execute(file, "DELETE FROM turns WHERE model = 'gone'")
    execute(file, "UPDATE turns SET started = 1.5e9, project = 'q' WHERE project = 'p'")
    write(tmp_path / "afresh", [row(), other._replace(started=1.5e9, project="q")])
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
