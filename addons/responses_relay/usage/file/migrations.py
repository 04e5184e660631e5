"""The steps that make the usage file's tables. Its version is the number that it has had.

To change a table, add a step, and a file of the new version to tests/fixtures. Never edit a step.
"""

import sqlite3

APPLICATION_ID = int.from_bytes(b"RRus")


def _make_tables(db: sqlite3.Connection) -> None:
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(
        """CREATE TABLE turns (
        started REAL NOT NULL, seconds REAL NOT NULL, project TEXT NOT NULL, run TEXT NOT NULL,
        caller TEXT NOT NULL, conversation TEXT NOT NULL, turn INTEGER NOT NULL,
        model TEXT NOT NULL, outcome TEXT NOT NULL, input_tokens INTEGER NOT NULL,
        cached_tokens INTEGER NOT NULL, cache_write_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL, reasoning_tokens INTEGER NOT NULL,
        priced_cost REAL NOT NULL, unpriced INTEGER NOT NULL)"""
    )
    db.execute(
        """CREATE TABLE findings (
        started REAL NOT NULL, project TEXT NOT NULL, run TEXT NOT NULL, caller TEXT NOT NULL,
        conversation TEXT NOT NULL, turn INTEGER NOT NULL, model TEXT NOT NULL,
        kind TEXT NOT NULL, cost REAL,
        PRIMARY KEY (run, caller, conversation, kind, turn)) WITHOUT ROWID"""
    )


def _keep_daily_sums(db: sqlite3.Connection) -> None:
    """For each grouping, the sums of each UTC day, so that a query need not sort every turn.

    Triggers keep them, so they also stay right for a user who deletes or edits turns.
    """
    db.execute(
        """CREATE TABLE daily_sums (
        day INTEGER NOT NULL, grouping TEXT NOT NULL, key NOT NULL, turns INTEGER NOT NULL,
        input_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL,
        cache_write_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
        reasoning_tokens INTEGER NOT NULL, priced_cost REAL NOT NULL, unpriced INTEGER NOT NULL,
        PRIMARY KEY (day, grouping, key)) WITHOUT ROWID"""
    )
    columns = [f"{kind}_tokens" for kind in ("input", "cached", "cache_write", "output")]
    columns += ["reasoning_tokens", "priced_cost", "unpriced"]
    additions = ", ".join(f"{name} = {name} + excluded.{name}" for name in ["turns", *columns])

    def change(sign: str, row: str, source: str = "") -> str:
        seconds = f"CAST({row}.started AS INTEGER)"
        keys = {name: f"{row}.{name}" for name in ("project", "model", "caller", "run")}
        keys["day"] = f"{seconds} / 900"
        figures = ", ".join(f"{sign}{row}.{name}" for name in columns)
        return "".join(
            f"""INSERT INTO daily_sums SELECT {seconds} / 86400, '{grouping}', {key}, {sign}1,
            {figures} {source} WHERE true
            ON CONFLICT (day, grouping, key) DO UPDATE SET {additions};"""
            for grouping, key in keys.items()
        )

    for event, body in (
        ("INSERT", change("+", "NEW")),
        ("DELETE", change("-", "OLD")),
        ("UPDATE", change("-", "OLD") + change("+", "NEW")),
    ):
        db.execute(f"CREATE TRIGGER sums_after_{event} AFTER {event} ON turns BEGIN {body} END")
    for statement in change("+", "turns", "FROM turns").split(";"):
        db.execute(statement)


def _keep_causes(db: sqlite3.Connection) -> None:
    """What explains a run. A relay that has the file open may still add turns without it."""
    for column in (
        *(f"{name} TEXT NOT NULL DEFAULT ''" for name in ("parent", "served_by", "left_out")),
        *(f"{name} TEXT" for name in ("why", "error_code")),
        "long_write_tokens INTEGER NOT NULL DEFAULT 0",
        "estimated_replies INTEGER NOT NULL DEFAULT 0",
        "estimated_input INTEGER NOT NULL DEFAULT 0",
        "estimated_cached INTEGER NOT NULL DEFAULT 0",
        "estimated_output INTEGER NOT NULL DEFAULT 0",
        "estimated_cost REAL NOT NULL DEFAULT 0",
        "output_cost REAL NOT NULL DEFAULT 0",
        "fees REAL NOT NULL DEFAULT 0",
    ):
        db.execute(f"ALTER TABLE turns ADD COLUMN {column}")
    db.execute("CREATE INDEX turns_of_runs ON turns (run, project, started)")
    db.execute("ALTER TABLE findings ADD COLUMN reason TEXT")
    db.execute("ALTER TABLE findings ADD COLUMN has_estimate INTEGER NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE findings ADD COLUMN unpriced TEXT NOT NULL DEFAULT ''")
    db.execute(
        """CREATE TABLE runs (
        run TEXT PRIMARY KEY, started REAL NOT NULL, program TEXT, log TEXT) WITHOUT ROWID"""
    )
    db.execute(
        """CREATE TABLE cache_breaks (
        run TEXT NOT NULL, caller TEXT NOT NULL, conversation TEXT NOT NULL, turn INTEGER NOT NULL,
        started REAL NOT NULL, project TEXT NOT NULL, model TEXT NOT NULL, cause TEXT NOT NULL,
        item INTEGER, reason TEXT NOT NULL, lost_tokens INTEGER NOT NULL, cost REAL,
        unpriced TEXT NOT NULL)"""
    )
    db.execute("CREATE INDEX cache_breaks_of_runs ON cache_breaks (run)")
    db.execute(
        """CREATE TABLE sources (
        run TEXT NOT NULL, caller TEXT NOT NULL, conversation TEXT NOT NULL, kind TEXT NOT NULL,
        name TEXT NOT NULL, output TEXT NOT NULL, model TEXT NOT NULL, served_by TEXT NOT NULL,
        turn INTEGER NOT NULL, item INTEGER, first_tokens REAL NOT NULL, input_tokens REAL NOT NULL,
        cached_tokens REAL NOT NULL, cache_write_tokens REAL NOT NULL,
        long_write_tokens REAL NOT NULL, cost REAL,
        PRIMARY KEY (run, caller, conversation, kind, name, output, model, served_by))
        WITHOUT ROWID"""
    )


def _sum_by_what_is_left_out(db: sqlite3.Connection) -> None:
    """The daily sums anew: also by conversation, and apart for turns that may be priced later.

    The view `billed_turns` gives each turn as the sums take it. Where an earlier release noted only
    that a cost lacks something, its `left_out` is the bare word `no_price` or `no_counts`.
    """
    for event in ("INSERT", "DELETE", "UPDATE"):
        db.execute(f"DROP TRIGGER sums_after_{event}")
    db.execute("DROP TABLE daily_sums")
    counts = [f"{kind}_tokens" for kind in ("input", "cached", "cache_write", "output")]
    counts += ["reasoning_tokens", "long_write_tokens"]
    counts += [f"estimated_{kind}" for kind in ("replies", "input", "cached", "output")]
    costs = ["priced_cost", "estimated_cost", "output_cost", "fees"]
    figures = ["turns", *counts, *costs]
    names = "unpriced_model, unpriced_served_by, left_out"
    db.execute(
        f"""CREATE VIEW billed_turns AS SELECT rowid AS id, started, project, run, caller,
        conversation, parent, model, CAST(started AS INTEGER) / 900 AS day,
        CASE WHEN unpriced THEN model ELSE '' END AS unpriced_model,
        CASE WHEN unpriced THEN served_by ELSE '' END AS unpriced_served_by,
        CASE WHEN NOT unpriced THEN '' WHEN left_out != '' THEN left_out
            WHEN priced_cost = 0 AND input_tokens + output_tokens > 0 THEN 'no_price'
            ELSE 'no_counts' END AS left_out,
        1 AS turns, {", ".join([*counts, *costs])} FROM turns"""
    )
    db.execute(
        f"""CREATE TABLE daily_sums (
        day INTEGER NOT NULL, grouping TEXT NOT NULL, key NOT NULL, unpriced_model TEXT NOT NULL,
        unpriced_served_by TEXT NOT NULL, left_out TEXT NOT NULL,
        {", ".join(f"{name} INTEGER NOT NULL" for name in ["turns", *counts])},
        {", ".join(f"{name} REAL NOT NULL" for name in costs)},
        PRIMARY KEY (day, grouping, key, {names})) WITHOUT ROWID"""
    )
    additions = ", ".join(f"{name} = {name} + excluded.{name}" for name in figures)

    def changes(sign: str, which: str) -> list[str]:
        return [
            f"""INSERT INTO daily_sums SELECT day / 96, '{grouping}', {grouping}, {names},
            {", ".join(sign + name for name in figures)} FROM billed_turns WHERE {which}
            ON CONFLICT (day, grouping, key, {names}) DO UPDATE SET {additions};"""
            for grouping in ("day", "project", "model", "caller", "run", "conversation")
        ]

    for when, body in (
        ("AFTER INSERT", changes("+", "id = NEW.rowid")),
        ("BEFORE DELETE", changes("-", "id = OLD.rowid")),
        ("BEFORE UPDATE", changes("-", "id = OLD.rowid")),
        ("AFTER UPDATE", changes("+", "id = NEW.rowid")),
    ):
        name = f"sums_{when.lower().replace(' ', '_')}"
        db.execute(f"CREATE TRIGGER {name} {when} ON turns BEGIN {''.join(body)} END")
    for statement in changes("+", "true"):
        db.execute(statement)


def _explain_runs(db: sqlite3.Connection) -> None:
    _keep_causes(db)
    _sum_by_what_is_left_out(db)


STEPS = [_make_tables, _keep_daily_sums, _explain_runs]
