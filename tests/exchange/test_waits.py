"""The pauses of `relay_retry` and its keepalives, on a clock of the test's own."""

import itertools
import json
import math
from dataclasses import replace

import pytest

from responses_relay.api.caller import Caller
from responses_relay.config import parsers
from responses_relay.exchange import keep_alive
from tests.harness.busy import BusyUpstream, failure, status
from tests.harness.long_job import TRIGGER
from tests.harness.rig import Rig, output_of, response_of
from tests.harness.upstream import user

BODY = {"model": "m", "input": [user("Hi")]}


def busy_rig(schedule, jitter=0.0, **config):
    async def sleep(seconds):
        rig.now += seconds

    rig = Rig(**config)
    rig.upstream = BusyUpstream(schedule)
    rig.services.sleep = sleep
    rig.services.jitter = lambda: jitter
    return rig


def test_the_pauses_double_up_to_a_limit_and_the_last_try_comes_as_the_time_is_up():
    rig = busy_rig(itertools.repeat(status(503)), retry=100)
    record, _, shown = rig.play(BODY)
    assert record.waits == (0.5, 1, 2, 4, 8, 16, 30, 30, 8.5)
    assert (rig.now, len(record.attempts), record.added) == (100, 10, ())
    assert record.turned_away
    assert json.loads(shown)["error"]["code"] == "server_is_overloaded"


def test_jitter_shortens_a_pause_but_never_one_that_was_asked_for():
    schedule = [status(503), status(429, headers={"retry-after": "5"})]
    record, _, _ = busy_rig(schedule, jitter=1, retry=100).play(BODY)
    assert record.waits == (0.375, 5.5)
    assert record.outcome.answered


def test_a_server_that_keeps_asking_for_no_wait_is_not_flooded():
    rig = busy_rig(itertools.repeat(status(429, headers={"retry-after": "0"})), retry=60)
    assert len(rig.play(BODY)[0].attempts) < 20


def test_the_log_line_and_the_metadata_count_the_waits():
    report, _ = busy_rig([status(429), failure()], retry=60).send(BODY)
    assert "2 waits (1.5 s), completed" in report.line
    assert (report.waits, report.waited_seconds, report.added_attempts) == (2, 1.5, [])


def test_a_delta_that_is_turned_away_does_not_pause_deltas():
    rig = busy_rig([None, *[status(503), None] * 4], retry=60)
    items = []
    for _ in range(6):
        items.append(user("Go on."))
        report, shown = rig.send(BODY | {"input": items})
        items += output_of(shown)
    assert (report.decision, rig.upstream.turned_away) == ("delta", 4)


@pytest.mark.parametrize("chunk", [1, 10**9])
def test_a_summary_is_written_into_a_stream_whose_head_has_gone(chunk):
    refusal = status(400, {"message": "Unknown item type compaction_trigger."})
    wait = status(429, headers={"retry-after": "5"})
    rig = busy_rig([wait, refusal, failure(), wait], retry=60)
    record, _, shown = rig.play(
        BODY | {"input": [user("Hi"), TRIGGER], "stream": True}, chunk=chunk
    )
    assert len(record.waits) == 3
    assert shown.count(b"event: response.created") == 1
    assert [item["type"] for item in response_of(shown)["output"]] == ["compaction"]


@pytest.mark.parametrize(
    ("events", "fields", "turned_away"),
    [
        (status(429), {}, True),
        (failure(), {}, True),
        (failure({"type": "response.output_text.delta", "delta": "Half"}), {}, False),
        (status(503), {"tools": [{"type": "mcp"}]}, False),
        (status(429, {"code": "insufficient_quota"}), {}, False),
    ],
)
def test_without_the_option_the_record_says_whether_it_would_have_waited(
    events, fields, turned_away
):
    record, _, _ = busy_rig([events]).play(BODY | fields | {"stream": True})
    assert (record.turned_away, record.waits, len(record.attempts)) == (turned_away, (), 1)


@pytest.mark.parametrize(
    ("headers", "head_after", "gets_event"),
    [
        ({"originator": "codex_exec"}, math.inf, True),
        ({"originator": "an_editor", "x-codex-window-id": "1"}, math.inf, True),
        ({"originator": "opencode"}, 1, False),
        ({"originator": "codex_cli_rs", "x-stainless-lang": "python"}, 1, False),
        ({"x-stainless-read-timeout": "10.0"}, 5, False),
        ({"x-stainless-timeout": "600"}, 45, False),
        ({"x-stainless-read-timeout": "NOT_GIVEN"}, 1, False),
    ],
)
def test_each_client_is_kept_alive_in_the_way_that_it_takes(headers, head_after, gets_event):
    caller = Caller.of("http://upstream:80", "/responses", list(headers.items()))
    exchange = replace(Rig(retry=60).exchange(BODY | {"stream": True}), caller=caller)
    assert keep_alive.head_is_due(exchange) == head_after
    assert keep_alive.in_stream(exchange).startswith(b"event: keepalive") == gets_event


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), (" 90 ", 90), ("1.5", 1.5), ("30s", 30), ("10 min", 600), ("24H", 86400)],
)
def test_a_time_is_read_as_people_type_it(text, seconds):
    assert parsers.seconds(text) == seconds
