"""`responses-relay usage`."""

import csv
import json
import re
import sys
import time
from dataclasses import astuple, replace
from datetime import date, datetime, timedelta

import pytest

from responses_relay import cli
from responses_relay.usage.file.rows import BreakRow, FindingRow, RunRow
from responses_relay.usage.file.sums import GROUPINGS
from tests.harness.noted import printed, row, rows_of, run_of, total_of, write


@pytest.fixture
def file(tmp_path):
    return tmp_path / "usage.sqlite"


@pytest.fixture
def zone(monkeypatch):
    def use(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield use
    monkeypatch.undo()
    time.tzset()


def midnight(days_ago):
    return datetime.fromisoformat(str(date.today() - timedelta(days_ago))).timestamp()


@pytest.mark.parametrize("by", ["project", "model", "caller", "run", "conversation"])
def test_rows_add_up_to_the_total(file, by):
    turns = [
        row(**{by: "b"}),
        row(**{by: "a"}, started=1e9),
        row(**{by: "a"}, priced_cost=0, unpriced=True),
    ]
    write(file, [*turns, row(**{by: "b"})])
    rows = rows_of(file, "--by", by)
    assert list(rows) == (["a", "b"] if by == "run" else ["b", "a"])
    names = ("turns", "input_tokens", "cached_tokens", "output_tokens", "priced_cost")
    assert [rows["a"][name] for name in names] == [2, 2000, 1200, 100, 0.25]
    assert (rows["a"]["unpriced_turns"], rows["b"]["unpriced_turns"]) == (1, 0)
    total = total_of(file, "--by", by)
    assert [total[name] for name in names] == [4, 4000, 2400, 200, 0.75]


@pytest.mark.parametrize("name", ["UTC0", "NPT-5:45", "CET-1CEST,M3.5.0,M10.5.0/3"])
def test_a_day_is_the_local_one(file, zone, name):
    zone(name)
    times = ["2026-03-28 23:59:59.9", "2026-03-29 00:00", "2026-03-29 23:59:59", "2026-03-30 00:00"]
    write(file, [row(started=datetime.fromisoformat(one).timestamp()) for one in times])
    turns = {day: one["turns"] for day, one in rows_of(file).items()}
    assert turns == {"2026-03-28": 1, "2026-03-29": 2, "2026-03-30": 1}
    for by in GROUPINGS:
        assert total_of(file, "--since", "2026-03-29", "--by", by)["turns"] == 3
        assert total_of(file, "--until", "2026-03-29", "--by", by)["turns"] == 3
        assert total_of(file, "--since=2026-03-29", "--until=2026-03-29", "--by", by)["turns"] == 2


@pytest.mark.parametrize(
    ("since", "turns"),
    [("today", 1), (" Yesterday", 2), ("1d", 2), ("7d", 4), ("7 days", 4), ("2001-01-01", 5)],
)
def test_since_counts_from_midnight(file, since, turns):
    times = [midnight(0), midnight(1), midnight(1) - 1, midnight(7), midnight(7) - 1]
    write(file, [row(started=started) for started in times])
    assert total_of(file, "--since", since)["turns"] == turns


@pytest.mark.parametrize(
    ("until", "turns"),
    [("today", 3), ("yesterday", 2), ("2d", 1), ("2001-01-01", 0), ("{today} 00:00", 2)],
)
def test_until_takes_in_its_day(file, until, turns):
    write(file, [row(started=one) for one in (midnight(0), midnight(0) - 1, midnight(1) - 1)])
    assert total_of(file, "--until", until.format(today=date.today()))["turns"] == turns


def test_hours_of_one_day_count_each_turn_once(file, zone):
    zone("UTC0")
    hours = [datetime(2026, 3, 29, hour).timestamp() for hour in (1, 2, 3)]
    found = [FindingRow(one, "p", "r", "c", "v", int(one), "gpt-5.5", "loop", 1.0) for one in hours]
    write(file, [row(started=one) for one in hours], found)
    total = total_of(file, "--since", "2026-03-29 02:00", "--until", "2026-03-29 03:00")
    assert (total["turns"], total["findings"][0]["count"]) == (1, 1)


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("--since today --until yesterday", 2, "--until is before --since"),
        ("last --by run", 2, "--by is for the table"),
        ("last --csv", 2, "--csv is for the table"),
        ("--prices missing.json", 1, "cannot read the prices in missing.json"),
        ("2027", 1, "no run's id starts with '2027'"),
        ("%", 1, "no run's id starts with '%'"),
        ("2026", 1, "2 runs have an id that starts with '2026': 2026T2, 2026T1"),
    ],
)
def test_a_mistake_is_named(file, capsys, words, status, cause):
    write(file, [row(run="2026T1"), row(run="2026T2")])
    with pytest.raises(SystemExit, match=str(status)):
        sys.exit(cli.main(["usage", "--file", str(file), *words.split()]))
    out, error = capsys.readouterr()
    assert (out, cause in error) == ("", True), error


@pytest.mark.parametrize(
    ("typed", "run"), [("last", "1T-a"), ("1T-ff", "1T-ff"), (" 1t-F ", "1T-ff"), ("1T-a", "1T-a")]
)
def test_a_run_is_found_by_its_id_or_a_start_or_as_the_last_to_start(file, typed, run):
    starts = {"1T-a": 30, "1T-ab": 20, "1T-ff": 10}
    write(file, [row(run=name, started=started) for name, started in starts.items()])
    assert run_of(file, typed)["id"] == run


def test_runs_have_their_start_project_program_and_findings(file, zone):
    zone("UTC0")
    turns = [row(run="a"), row(run="b"), row(run="b", project="/other")]
    found = FindingRow(time.time(), "p", "a", "c", "v", 3, "gpt-5.5", "loop", 1.0)
    broken = BreakRow(*astuple(found)[:7], "item", 2, 20_947, 0.125, "item 2 changed", "")
    runs = [RunRow("a", 60, "=codex", None), RunRow("b", 120, None, None)]
    write(file, turns, [found], breaks=[broken], runs=runs)
    lines = printed("--file", file, "--by", "run").splitlines()
    assert [re.split(r"  +", line.replace("$", " $"))[:4] for line in lines[:3]] == [
        ["run", "started", "project", "program"],
        ["a", "1970-01-01 00:01", "/srv/tides", "=codex"],
        ["b", "1970-01-01 00:02", "several", "2"],
    ]
    assert lines[1].endswith("loop, 1 cache break lost 20,947 tokens")
    assert "Cache breaks: 1, 20,947 tokens lost, cost $0.1250." in lines
    rows = rows_of(file, "--by", "run").values()
    facts = [(one["started"], one["project"], one["program"], one["lost_tokens"]) for one in rows]
    assert facts == [(60, "/srv/tides", "=codex", 20_947), (120, None, None, 0)]
    first, _ = csv.DictReader(printed("--file", file, "--by", "run", "--csv").splitlines())
    assert (first["started"], first["program"]) == ("1970-01-01 00:01", "'=codex")


@pytest.mark.parametrize("since", ["", "7", "-1d", "03/04/2026", "2026-02-30", "999999999d"])
def test_a_bad_time_is_refused_with_the_forms(since, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["usage", f"--since={since}"])
    assert "days such as 7d" in capsys.readouterr().err


def test_the_table_has_bars_and_says_what_it_leaves_out(file):
    unpriced = {"priced_cost": 0, "unpriced": True}
    turns = [row(priced_cost=2), row(model="模型"), row(model="模型", **unpriced)]
    found = FindingRow(time.time(), "p", "r", "c", "v", 3, "gpt-5.5", "loop", 1.0)
    write(file, [*turns, row(model="a\x1b[2J", **unpriced)], [found, replace(found, cost=1.5)])
    assert printed("--file", file, "--by", "model").splitlines() == [
        "model     turns  input  cached  output     cost",
        "gpt-5.5       1  1,000     60%      50    $2.00  ####################",
        "模型          2  2,000     60%     100  $0.2500+ ##",
        "a\\x1b[2J      1  1,000     60%      50  unknown",
        "total         4  4,000     60%     200    $2.25+",
        "",
        "Costs are estimates, at the prices of their day.",
        "Turns with no price or no counts, which the cost leaves out: 2 of 4.",
        "Left out: 1 reply of a\\x1b[2J (no price), 1 reply of 模型 (no price).",
        "Findings of loop: 1, cost $1.50.",
    ]


def test_with_no_cost_the_bars_show_tokens(file):
    write(file, [row(priced_cost=0, model=name) for name in "aab"])
    lines = printed("--file", file, "--by", "model").splitlines()
    assert [line.count("#") for line in lines[1:3]] == [20, 10]
    assert "The bars show tokens." in lines


@pytest.mark.parametrize(
    ("model", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+a", "-a", "@SUM(A1)", " =A1", "\uff1dA1")),
        *((text, f"'{text}") for text in ("007", "3.5", "1e5", "4-5", "TRUE", "'a")),
        ("\t=A1\r\n", "\\t=A1\\r\\n"),
        ('a,"b";=A1', 'a,"b";=A1'),
        ("météo-3.5", "météo-3.5"),
    ],
)
def test_text_stays_text_in_a_spreadsheet(file, model, cell):
    write(file, [row(model=model)])
    (found,) = csv.DictReader(printed("--file", file, "--csv", "--by", "model").splitlines())
    assert (found["key"], found["input_tokens"], found["priced_cost"]) == (cell, "1000", "0.25")


def test_before_any_run_there_are_no_rows_and_no_file_is_made(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr("sys.argv", ["responses-relay", "usage"])
    assert cli.main() == 0
    assert "No turns yet" in capsys.readouterr().out
    found = json.loads(printed("--json"))
    assert (found["rows"], found["total"]["turns"]) == ([], 0)
    assert printed("--csv").startswith("key,turns,input_tokens,")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing", "No such file"), ("notes", "not a database"), (".", "not a regular file")],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, capsys, name, cause):
    (tmp_path / "notes").write_text("Mine.")
    assert cli.main(["usage", "--file", str(tmp_path / name)]) == 1
    out, error = capsys.readouterr()
    assert (out, str(tmp_path) in error, cause in error) == ("", True, True)
