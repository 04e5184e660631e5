"""Several relays with one state."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import clients
from tests.harness.clients import Conversation
from tests.harness.processes import wait_for
from tests.harness.upstream import failing


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def state(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/state.sqlite"
    return request.getfixturevalue("redis").url


def test_two_relays_take_alternate_turns(start, upstream, state):
    routes = "|~u /kept/|store=local"
    pair = [clients.http(start(relay_state=state, relay_route=routes).url) for _ in range(2)]
    talk = Conversation(None, stream=True)
    for turn in range(8):
        talk.client = pair[turn % 2]
        talk.say(str(turn))
    assert upstream.deltas == 7

    parent = None
    for client in pair * 2:
        parent = client.post(
            "/kept/responses", json={"input": "a", "previous_response_id": parent}
        ).json()["id"]
    assert len(upstream.calls[-1].context) == 7

    upstream.tamper = failing()
    talk.post("doomed")
    upstream.tamper = lambda call, events: events
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(
            lambda client: client.post("/v1/responses", json=talk.body("doomed")), pair * 4
        )
        assert sorted(reply.status_code for reply in replies) == [200] * 7 + [400]


@pytest.mark.redis
def test_no_request_fails_while_redis_is_frozen_stopped_and_restarted(start, upstream, redis):
    relay, finished = start(relay_state=redis.url, flow_detail=0), threading.Event()

    def converse(number):
        client = clients.http(relay.url)
        for _ in range(500):
            talk = Conversation(client, stream=number % 2 == 0)
            for text in "abcd":
                talk.say(text)
            if finished.wait(0.05):
                return

    def until_more(text):
        count = relay.log.count(text)
        wait_for(lambda: relay.log.count(text) >= count + 5)

    with ThreadPoolExecutor(4) as pool:
        work = [pool.submit(converse, number) for number in range(4)]
        try:
            until_more("relay: delta")
            redis.server.process.send_signal(signal.SIGSTOP)
            until_more("whole (state unavailable)")
            assert clients.http(relay.url).get("/_relay/health").json()["state"] == "unavailable"
            redis.server.process.send_signal(signal.SIGCONT)
            until_more("relay: delta")
            redis.server.stop()
            until_more("whole (state unavailable)")
            redis.start()
            until_more("relay: delta")
        finally:
            finished.set()
    for one in work:
        one.result()
    assert relay.log.count("is unavailable") == relay.log.count("is back") >= 2
    assert "open-sesame" not in relay.log


@pytest.mark.redis
def test_under_local_a_store_that_is_down_loses_nothing_silently(start, upstream, redis):
    relay = start(relay_state=redis.url, relay_store="local")
    client = clients.http(relay.url)
    chained = {
        "input": "b",
        "previous_response_id": client.post("/v1/responses", json={"input": "a"}).json()["id"],
    }
    redis.server.stop()
    assert client.post("/v1/responses", json=chained).status_code == 503
    assert client.post("/v1/responses", json={"input": "c"}).json()["store"] is False
    events = clients.events_in(
        client.post("/v1/responses", json={"input": "c", "stream": True}).text
    )
    assert {event["response"]["store"] for event in events if "response" in event} == {False}
    assert relay.log.count("is unavailable") == 1
    redis.start()
    assert client.post("/v1/responses", json=chained).json()["store"] is True
    assert len(upstream.calls[-1].context) == 3
