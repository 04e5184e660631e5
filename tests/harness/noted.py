"""Making usage files, and reading them as a user does."""

import contextlib
import io
import json
import time

from responses_relay import cli
from responses_relay.usage.file.rows import RowBatch, TurnRow
from responses_relay.usage.file.writer import UsageWriter

PRICE = {"input_mtok": 10, "cache_read_mtok": 1, "output_mtok": 100}


def row(**fields):
    names = ("/srv/tides", "20260331T090000-0a0b0c", "c00000001", "0" * 32, 1, "gpt-5.5")
    usual = TurnRow(time.time(), 1.5, *names, "completed", 1000, 600, 0, 50, 10, 0.25, False)
    return usual._replace(**fields)


def write(file, turns, findings=(), **others):
    with contextlib.closing(UsageWriter(file)) as writer:
        writer.write(RowBatch(turns, findings, **others))


def printed(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert cli.main(["usage", *map(str, words)]) == 0
    return out.getvalue()


def rows_of(file, *words):
    found = json.loads(printed("--file", file, "--json", *words))
    return {one["key"]: one for one in found["rows"]}


def total_of(file, *words):
    return json.loads(printed("--file", file, "--json", *words))["total"]


def run_of(file, run, *words):
    return json.loads(printed("--file", file, "--json", run, *words))


def price_file(folder, prices):
    file = folder / "prices.json"
    file.write_text(json.dumps(prices))
    return file
