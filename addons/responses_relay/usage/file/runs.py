"""The runs in a usage file, and finding one by what a user types."""

import sqlite3
from typing import NamedTuple

from responses_relay.support.text import clip, some_of

_MOST_NAMED = 3
# It leaps from run to run in the index. GROUP BY would read every turn.
_RUNS = """
    WITH RECURSIVE ids (id) AS (
        SELECT min(run) FROM turns
        UNION ALL SELECT (SELECT min(run) FROM turns WHERE run > id) FROM ids WHERE id IS NOT NULL)
    SELECT id, coalesce(started, (SELECT min(started) FROM turns WHERE run = id)),
        (SELECT min(project) FROM turns WHERE run = id),
        (SELECT max(project) FROM turns WHERE run = id), program, log, run IS NOT NULL
    FROM ids LEFT JOIN runs ON run = id WHERE id IS NOT NULL ORDER BY 2, 1
"""


class NoSuchRun(Exception):
    pass


class NotedRun(NamedTuple):
    id: str
    started: float
    project: str | None
    """None if its turns are of several, as a standing relay's may be."""
    program: str | None
    log: str | None
    has_causes: bool
    """False if an earlier release noted it, which kept only counts, costs and findings."""


def runs_in(db: sqlite3.Connection) -> dict[str, NotedRun]:
    """By id, in the order in which they started."""
    return {
        run: NotedRun(run, started, first_project if first_project == last_project else None, *rest)
        for run, started, first_project, last_project, *rest in db.execute(_RUNS)
    }


def find_run(db: sqlite3.Connection, typed: str) -> NotedRun:
    """The run with this id or this start of one, or the `last` to start. Raises `NoSuchRun`."""
    runs = list(runs_in(db).values())
    if not runs:
        raise NoSuchRun("no run has been noted yet")
    wanted = typed.strip().lower()
    if wanted == "last":
        return runs[-1]
    found = [run for run in runs if run.id.lower() == wanted]
    found = found or [run for run in runs if wanted and run.id.lower().startswith(wanted)]
    if not found:
        raise NoSuchRun(
            f"no run's id starts with {clip(typed, 100)!r}. A run is noted from its first turn "
            "that is not replayed, and `usage --by run` lists them."
        )
    if len(found) > 1:
        ids = some_of([run.id for run in reversed(found)], _MOST_NAMED)
        raise NoSuchRun(f"{len(found):,} runs have an id that starts with {typed!r}: {ids}")
    return found[0]
