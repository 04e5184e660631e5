"""Long requests are parsed only where they are new, and large ones are matched in a thread."""

import asyncio
import json
import random
import threading

import pytest

from responses_relay.api import jsontext
from responses_relay.recording.body_parser import BodyParser
from responses_relay.recording.recorder import Recorder
from responses_relay.replay.normalised_request import Normaliser
from responses_relay.replay.player import Player
from responses_relay.support.pacing import LARGE
from tests.harness.replaying import as_response
from tests.harness.upstream import user
from tests.replay.test_replay import asking, exchange, post

OPENING = b'{"model":"m","input":[%b,{"n":1}' % json.dumps(user("é" * 4000)).encode()
LONG = user("tide " * (LARGE // 4))


@pytest.mark.parametrize(
    "rest",
    [
        b"]}",
        b',{"role":"user"}],"stream":true}',
        b"2]}",
        b".5]}",
        b" , 1e400 ] } ",
        b'],"input":"other"}',
        b'],"input":[3]}',
        b'],"model":"n","messages":[4]}',
        b'],"tools":[{"input":[{}]}]}',
        b",]}",
        b"]} more",
        b',"\xff"]}',
        b"",
    ],
)
def test_a_body_that_begins_as_the_last_did_is_read_as_if_alone(rest):
    parser = BodyParser()
    for data in (OPENING + b"]}", OPENING + rest, OPENING + rest, OPENING + b",{}]}"):
        assert parser.load_object(data) == jsontext.load_object(data)


@pytest.mark.parametrize("key", ["input", "messages"])
@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_history_that_grows_and_is_cut_is_read_as_it_is(key, indent, mark):
    chance, parser, items = random.Random(1), BodyParser(), []
    for turn in range(40):
        items = [*items[: chance.choice([99, 99, 99, 3])], user(f"{turn} 雪" * 2000)]
        body = {"model": "mé", key: items, "turn": turn}
        text = mark + json.dumps(body, indent=indent, ensure_ascii=False)
        assert parser.load_object(text.encode()) == body


def test_items_that_are_sent_again_are_not_parsed_again():
    parser = BodyParser()
    bodies = [parser.load_object(OPENING + b",{}" * turn + b"]}") for turn in range(3)]
    assert bodies[2]["input"][0] is bodies[0]["input"][0]


def test_two_forks_share_the_items_that_they_began_with():
    parser = BodyParser()
    rests = (b"]}", b',{"fork":1}]}', b',{"fork":2}]}')
    _, one, other = [parser.load_object(OPENING + rest)["input"] for rest in rests]
    assert (one[0] is other[0], one[2:], other[2:]) == (True, [{"fork": 1}], [{"fork": 2}])


@pytest.fixture
def open_player(tmp_path, stack):
    def open_player(*recorded, **how):
        recorder = Recorder(tmp_path / "a.flows")
        for body, name in recorded:
            recorder.add(exchange(body, name), 10**8)
        recorder.close()
        player = Player(recorder.path, **how)
        stack.callback(player.close)
        return player

    return open_player


async def ask(player, body):
    sent = post(body)
    reply = as_response(await player.reply_to(sent, sent.content))
    return getattr(reply, "message", None) or reply.json()["id"]


async def test_other_work_goes_on_while_a_large_request_is_matched(open_player, monkeypatch):
    player = open_player((asking(LONG), "large"), (asking(user("Hi.")), "small"))
    normalise, has_begun, goes_on = Normaliser.normalise, threading.Event(), threading.Event()

    def slowly(*arguments):
        has_begun.set()
        assert goes_on.wait(20)
        return normalise(*arguments)

    monkeypatch.setattr(Normaliser, "normalise", slowly)
    replies = asyncio.gather(ask(player, asking(LONG)), ask(player, asking(user("Hi."))))
    assert await asyncio.to_thread(has_begun.wait, 20)
    goes_on.set()
    assert await replies == ["large", "small"]
    assert player.unused() is None


@pytest.mark.parametrize("opening", [user("Hi."), user("tide " * 8000)], ids=["short", "long"])
async def test_true_is_not_taken_for_the_1_of_the_request_before(open_player, opening):
    def result(value):
        return asking(opening, {"type": "function_call_output", "output": {"found": value}})

    player = open_player((result(1), "one"), (result(True), "true"))
    assert [await ask(player, result(value)) for value in (True, 1)] == ["true", "one"]
    assert "is 2, recorded as 1" in await ask(player, result(2))


async def test_large_requests_that_are_alike_get_their_replies_in_order(open_player):
    player = open_player(*[(asking(LONG), name) for name in "abc"])
    assert await asyncio.gather(*[ask(player, asking(LONG)) for _ in "abc"]) == list("abc")


@pytest.mark.parametrize("how", [{"match": "order"}, {"until": 2}])
async def test_no_request_overtakes_a_large_one_where_replies_go_by_place(open_player, how):
    player = open_player((asking(user("1")), "first"), (asking(user("2")), "second"), **how)
    replies = await asyncio.gather(ask(player, asking(LONG)), ask(player, asking(user("Hi."))))
    assert replies == ["first", "second"]


async def test_a_miss_names_its_difference_from_a_large_request(open_player):
    player = open_player((asking(LONG, user("Go.")), "a"))
    why = await ask(player, asking(LONG, user("Stop.")))
    assert "flow 1 (POST /v1/responses)" in why
    assert '"Stop.", recorded as "Go."' in why
