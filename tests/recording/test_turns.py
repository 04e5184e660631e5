"""Every use of a recording gives a socket's messages to the same turns."""

import json

import pytest
from mitmproxy import contentviews
from mitmproxy.io import FlowWriter
from mitmproxy.test import tflow
from mitmproxy.websocket import WebSocketData, WebSocketMessage

from responses_relay import cli
from responses_relay.recording import turns
from responses_relay.replay.player import Player
from responses_relay.views.contentviews import ResponsesView
from tests.harness.hooks import request
from tests.harness.recorded import Recording
from tests.harness.replaying import played
from tests.harness.upstream import said, user

URL = "https://upstream.example/v1/responses"


def message(kind, dropped=False, **fields):
    if kind != "error" and "." not in kind:
        kind = f"response.{kind}"
    data = json.dumps({"type": kind, **fields}).encode()
    return WebSocketMessage(1, kind == "response.create", data, dropped=dropped)


def socket(messages):
    flow = tflow.tflow(req=request("GET", URL, upgrade="websocket"), resp=True, live=False)
    flow.websocket = WebSocketData(messages)
    return flow


def asking(text):
    return {"model": "m", "input": [user(text)]}


@pytest.fixture
def pipelined():
    """Two turns are sent at once, and the first fails."""
    error = {"code": "server_error", "message": "It broke."}
    return socket(
        [
            message("create", **asking("One?")),
            message("create", **asking("Two?")),
            message("created", response={"id": "r1"}),
            message("error", error=error),
            message("failed", response={"id": "r1", "status": "failed", "error": error}),
            message("created", response={"id": "r2"}),
            message("completed", response={"id": "r2", "output": [said("Second answer.")]}),
        ]
    )


@pytest.fixture
def file(pipelined, tmp_path):
    path = tmp_path / "a.flows"
    with path.open("wb") as opened:
        FlowWriter(opened).add(pipelined)
    return path


def assert_only_the_first_failed(first, second):
    assert "It broke." in first
    assert "completed" not in first
    assert "Second answer." in second
    assert "failed" not in second


def test_show_gives_a_pipelined_failure_to_its_own_turn(file, capsys):
    assert cli.main(["show", str(file)]) == 0
    assert_only_the_first_failed(*capsys.readouterr().out.split("Two?"))


def test_replay_gives_a_pipelined_failure_to_its_own_turn(file, stack):
    player = Player(file)
    stack.callback(player.close)
    replies = []
    for text in ("One?", "Two?"):
        asked = request("POST", URL, json.dumps(asking(text) | {"stream": True}))
        replies.append(played(player, asked).text)
    assert_only_the_first_failed(*replies)
    assert "response.failed" in replies[0]


def test_report_gives_a_pipelined_failure_to_its_own_turn(file):
    conversations = Recording(file).conversations()
    outcomes = [turn["outcome"] for one in conversations for turn in one["turns"]]
    assert outcomes == ["failed", "completed"]


def test_the_view_gives_a_pipelined_failure_to_its_own_turn(pipelined):
    shown = ResponsesView().prettify(b"", contentviews.Metadata(flow=pipelined))
    assert_only_the_first_failed(*shown.split("Two?"))


def test_each_reply_goes_with_its_own_request_whatever_the_order():
    messages = [
        message("create"),
        message("create", stream_id="b"),
        message("create"),
        message("error", dropped=True),  # A refused delta.
        message("created"),
        message("completed", stream_id="b"),
        message("error"),
        message("failed"),
        message("created"),
    ]
    found = turns.sorted_messages(socket(messages))
    assert [turn.request for turn in found] == messages[:3]
    replies = [[messages.index(reply) for reply in turn.replies] for turn in found]
    assert replies == [[4, 6, 7], [5], [8]]
    assert [turn.ended for turn in found] == [True, True, False]


CREATE = message("create")
BEGUN = message("created", response={"id": "r1"})
CUT_FINAL = WebSocketMessage(1, False, b'{"type": "response.completed", "respo')


@pytest.mark.parametrize(
    ("replies", "counts"),
    [
        pytest.param([message("error"), message("failed")], [2, 0], id="details of an error"),
        pytest.param([message("error", status=400), message("failed")], [1, 1], id="a status"),
        pytest.param(
            [BEGUN, message("error"), message("failed", response={"id": "r2"})],
            [2, 1],
            id="another response fails",
        ),
        pytest.param(
            [message("error"), message("codex.rate_limits"), message("failed")],
            [2, 1],
            id="an aside in between",
        ),
        pytest.param([BEGUN, message("created", response={"id": "r2"})], [1, 1], id="no end"),
        pytest.param([CUT_FINAL, message("error")], [1, 1], id="an unreadable end"),
    ],
)
def test_pipelined_replies_are_parted_as_a_live_session_parts_them(replies, counts):
    found = turns.sorted_messages(socket([CREATE, CREATE, *replies]))
    assert [len(turn.replies) for turn in found] == counts


def test_messages_come_in_recorded_order_with_their_turns(pipelined):
    messages = pipelined.websocket.messages
    messages += [message("codex.rate_limits"), message("error", dropped=True)]
    pairs = list(turns.messages_in(pipelined))
    assert [id(one) for one, _ in pairs] == [id(one) for one in messages[:-1]]
    first, second, *rest = [turn for _, turn in pairs]
    assert rest == [first, first, first, second, second, None]
    assert first.reply.outcome.failure.message == "It broke."
    assert second.reply.output[0]["content"][0]["text"] == "Second answer."
